use super::*;

#[test]
fn each_form_of_line_gives_its_request() {
    let time = "[01/Jan/2030:00:00:00 +0000]";
    for (line, expected) in [
        (format!(r#"::1 - ann {time} "GET /a\x22?b=\" HTTP/1.1" 301 0 "-" "x" "10.0.0.1""#), "GET   /a%22 b=%22 301"),
        (format!(r#"192.0.2.1, ::1 - - {time} "GET /a HTTP/1.0" 404 0"#), "GET   /a  404"),
        (format!(r#"h.example:80 ::1 - - {time} "HEAD /a HTTP/1.0" 404 0"#), "HEAD  h.example:80 /a  404"),
        (format!(r#"0.0.0.0 - - {time} "GET /a HTTP/2.0" 302 0 "-" "-" scheme=http host="h" location="/""#), "GET http h /a  302"),
        (format!(r#"::1 - - {time} "\x16\x03" 400 0 "-" "-""#), r"\x16\x03     400"),
        (r#"{"method":"GET","host":"h","path":"/\u00e9","query":"a","status":302,"tier":"file"}"#.into(), "GET  h /é a 302"),
        ("HTTPS://h?a#b".into(), " https h / a 0"),
    ] {
        let Logged { method, scheme, host, path, query, status, .. } = parse(&line).unwrap();
        assert_eq!(format!("{method} {scheme} {host} {path} {query} {status}"), expected);
    }
    assert_eq!(["URL", "{}", "[error] \"x\""].map(parse), [None, None, None]);
}

#[test]
fn the_logs_of_other_servers_give_their_requests() {
    let haproxy = "<134>Jan  1 00:00:00 haproxy[7]: ::1:4000 [01/Jan/2030:00:00:00.000]";
    let alb = "2030-01-01T00:00:00.000000Z app/lb/1 [2001:db8::1]:4000 - -1 -1 -1";
    let cloudfront = "#Version: 1.0\n#Fields: date x-edge-location cs-method cs(Host) cs-uri-stem sc-status cs-uri-query x-host-header cs-protocol";
    for (log, expected) in [
        (format!(r#"{haproxy} in~ b/s 0/-1/-1/-1/+0 301 9 - - LR-- 1/1/0/0/0 0/0 {{a b|#22}} "GET /a#22?b HTTP/1.1" 0/0/0/0/0 h/TLSv1.3/x"#), "GET https  /a%22 b 301"),
        (format!(r#"{haproxy} in b/s 0/0/0/0/0 404 9 - - ---- 1/1/0/0/0 0/0 "GET https://h/a HTTP/2.0""#), "GET https h /a  404"),
        (format!(r#"{haproxy} in in/<NOSRV> -1/-1/-1/-1/0 -1 0 - - CR-- 1/1/0/0/0 0/0 "<BADREQ>""#), "<BADREQ> http    0"),
        (r#"Jan  1 00:00:00 haproxy[7]: ::1 - - [01/Jan/2030:00:00:00 +0000] "GET /a HTTP/1.1" 301 9"#.into(), "GET   /a  301"),
        (format!(r#"h2 {alb} 301 - 34 366 "GET https://h:443/a?b=\x22 HTTP/2.0" "x [y]" - -"#), "GET https h /a b=%22 301"),
        (format!(r#"{alb} 502 200 34 366 "HEAD http://h:8080/ HTTP/1.1" "-" - -"#), "HEAD http h:8080 /  502"),
        (format!(r#"http {alb} 400 - 0 0 "- http://h:80- -" "-" - -"#), "-     400"),
        (format!("{cloudfront}\n2030-01-01\tFRA2\tGET\td1.cloudfront.net\t/a%2520b+c\t301\tq=%252F\th\thttp"), "GET http h /a%20b+c q=%2F 301"),
        (r#"{"cs-method":"GET","cs(Host)":"d1","cs-uri-stem":"/a","sc-status":"000","cs-uri-query":"-","x-host-header":"h"}"#.into(), "GET  h /a  0"),
        ("#Fields: cs-uri-stem\n#Fields: date cs-method cs-uri-stem cs-uri-query s-port cs-host sc-status\n2030-01-01 GET /a+b c+d 80 h 302".into(), "GET http h /a%20b c+d 302"),
        ("::1, -, 1/1/2030, 0:00:00, W3SVC1, WEB, ::1, 1, 2, 3, 301, 0, GET, /a, b=1,".into(), "GET   /a b=1 301"),
        (r#"{"logger":"http.log.access","request":{"method":"GET","host":"h","uri":"/a?b\u0026c","tls":{}},"status":308}"#.into(), "GET https h /a b&c 308"),
        (r#"{"DownstreamStatus":301,"OriginStatus":0,"RequestHost":"h","RequestMethod":"GET","RequestPath":"/a?b","RequestScheme":"http"}"#.into(), "GET http h /a b 301"),
        (r#"{"source":"nginx","uri":"/index.php","args":"x","request":"GET /a?b HTTP/1.1","server_name":"_","status":"301"}"#.into(), "GET   /a b 301"),
        (r#"{"path":"/a","request_query":"b","method":"GET","vhost":"h","status":301.0}"#.into(), "GET  h /a b 301"),
    ] {
        let mut found = Vec::new();
        let unreadable = read(log.as_bytes(), |Logged { method, scheme, host, path, query, status, source, .. }| {
            found.push(format!("{method} {scheme} {host} {path} {query} {status}{source}"));
            Ok(())
        });
        assert_eq!((found, unreadable.unwrap().count), (vec![expected.to_owned()], 0), "{log}");
    }
}
