//! Input: a file for `hopd check --replay`.

use hopd::check::requests;

/// Checks that no input panics, and that every request is counted.
pub fn run(data: &[u8]) {
    let mut count = 0;
    let outcome = requests::read(data, |_| {
        count += 1;
        Ok(())
    });
    if let Ok(lines) = outcome {
        assert_eq!(lines.readable, count);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "https://h/a?b#c\n/d\r\"/e\"",
        "<?xml version=\"1.0\"?><urlset><url><loc>https://h/a?b&amp;<![CDATA[c]]></loc></url></urlset>",
        r#"h:80 ::1 - - [01/Jan/2030:00:00:00 +0000] "GET /a\x22?\" HTTP/1.1" 301 0 "-" "-" scheme=http host="h""#,
        r#"<134>haproxy[7]: ::1:1 [01/Jan/2030:00:00:00.000] in~ b/s 0/-1/0/0/+0 301 9 - - LR-- 1/1/0/0/0 0/0 {h} "GET /a#22 HTTP/1.1""#,
        r#"h2 2030-01-01T00:00:00.0Z app/lb/1 [::1]:1 - -1 -1 -1 301 - 3 3 "GET https://h:443/a?\x22 HTTP/2.0" "-""#,
        "#Fields: x-edge-location cs-method cs-uri-stem sc-status cs-uri-query x-host-header\nF\tGET\t/a%2520\t301\t-\th",
        "#Fields: cs-method cs-uri-stem s-port cs-host sc-status\nGET /a+b 80 h 302",
        "::1, -, 1/1/2030, 0:00:00, W3SVC1, WEB, ::1, 1, 2, 3, 301, 0, GET, /a, b=1,",
        r#"{"method":"GET","host":"h","path":"/\u00e9","query":"a","status":302,"source":"/a","tier":"file"}"#,
        r#"{"logger":"http.log.access","request":{"method":"GET","host":"h","uri":"/a?b","tls":{}},"status":308}"#,
        r#"{"DownstreamStatus":301,"RequestHost":"h","RequestMethod":"GET","RequestPath":"/a?b"}"#,
        r#"{"request":"GET /a?b HTTP/1.1","request_uri":"/a?b","uri":"/a","args":"b","status":"301"}"#,
    ]
    .map(Vec::from)
    .into()
}
