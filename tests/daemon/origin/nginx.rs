use std::fs;

use super::{configured, crowd, in_front_of};
use crate::support::{Certificates, Hopd, Peer, eventually, on_both_drivers};

#[test]
fn links_come_first_and_the_rest_is_fetched_once() {
    on_both_drivers(|hopd| {
        let large = "0123456789".repeat(30_000);
        let nginx = Peer::nginx(
            "log_format own '$connection_requests $request $http_host';
             server { listen 127.0.0.1:PORT; root DIR; access_log DIR/heard own;
               location = /old { return 301 https://d.example/$is_args$args; }
               location = /chunked.html { ssi on; default_type text/html; } }",
            &[("robots.txt", "User-agent: *\n"), ("large", &large), ("chunked.html", "<p>hi")],
        );
        let hopd = hopd
            .workers(4)
            .links("links.csv", "source,target,state\nnew,/here,\noff,/no,disabled\n");
        let daemon = configured(
            hopd,
            &format!("http://{}", nginx.address),
            "ttl = '10m'\nhost = 's.example'",
        )
        .start();
        daemon.answers(&[
            ("/new", "302 /here"),
            ("/off", "404"),
            ("/old?a=1", "301 https://d.example/?a=1"),
            ("/absent", "404"),
        ]);
        let head = daemon.connect().request("HEAD", "/robots.txt", &[], "");
        assert_eq!(
            (head.header("content-length"), head.header("content-type")),
            (Some("14"), Some("text/plain"))
        );
        assert!(
            crowd(&daemon, "/robots.txt", 56)
                .iter()
                .all(|it| it.body == "User-agent: *\n" && it.header("age").is_some())
        );
        assert!(crowd(&daemon, "/large", 20).iter().all(|it| it.body == large));
        let chunked = daemon.get("/chunked.html");
        assert_eq!(
            (
                chunked.body.as_str(),
                chunked.header("transfer-encoding"),
                chunked.header("connection")
            ),
            ("<p>hi", None, None)
        );
        assert_eq!(daemon.connect().request("POST", "/old", &[], "").status, 405);

        let expected = [
            "1 GET /old?a=1",
            "2 GET /absent",
            "3 GET /robots.txt",
            "4 GET /large",
            "5 GET /chunked.html",
        ]
        .map(|it| format!("{it} HTTP/1.1 s.example\n"));
        let heard = || fs::read_to_string(nginx.path("heard")).unwrap();
        eventually("nginx has logged the last", || heard().contains("chunked"));
        assert_eq!(heard(), expected.concat(), "five requests, on one connection");
        assert_eq!(daemon.metric("origin_fetches"), 5.0);
        assert!(daemon.metric("answers_total{outcome=\"relayed\",tier=\"origin_cache\"}") > 0.0);
        daemon.stop();
    });
}

#[test]
fn an_https_origin_must_prove_its_name() {
    let (ours, stranger) = (Certificates::new(), Certificates::new());
    let nginx = Peer::nginx(
        "server { listen 127.0.0.1:PORT ssl; ssl_certificate DIR/cert; ssl_certificate_key DIR/key; root DIR;
           location = /base/who { return 200 '$host $http_x_forwarded_host $connection_requests'; } location /base/ { alias DIR/; } }",
        &[("cert", &ours.certificate), ("key", &ours.key), ("large", &"x".repeat(200_000))],
    );
    let trusting = |host: &str, authority: &str| {
        let hopd = in_front_of(&format!("https://{host}:{}/base/", nginx.address.port()), "");
        hopd.file("roots.pem", authority).env("SSL_CERT_FILE", "roots.pem").start()
    };
    let daemon = trusting("localhost", &ours.authority);
    assert_eq!(daemon.get("/large").body.len(), 200_000);
    assert_eq!(daemon.get("tenant.example/who").body, "localhost tenant.example 2");
    for daemon in
        [trusting("localhost", &stranger.authority), trusting("127.0.0.1", &ours.authority)]
    {
        assert_eq!(daemon.get("/who").status, 502);
        daemon.comes_to_log("certificate");
    }
}

#[test]
fn a_wrong_rule_is_named_and_explain_sends_nothing() {
    for (url, rest, cause) in [
        ("127.0.0.1:9", "", "url must be"),
        ("http://127.0.0.1:9", "path = 'robots.txt'", "robots.txt"),
        ("http://127.0.0.1:9", "ttl = 600", "ttl: write a time"),
        ("http://127.0.0.1:9", "key_header = []", "key_header"),
        ("http://127.0.0.1:9", "key_headers = ['Cookie']", "never passed on"),
        ("http://127.0.0.1:9", "[[origin]]\nurl = 'http://127.0.0.1:9'", "two origins"),
        ("http://user:hunter2@127.0.0.1:9", "", "no user"),
    ] {
        let output = in_front_of(url, rest).run();
        assert!(
            output.code == 2 && output.stderr.contains(cause) && !output.stderr.contains("hunter2"),
            "{output:?}"
        );
    }
    let origin = super::Scripted::new(|_, _, _| String::new());
    let explained = configured(
        Hopd::call(["explain", "/a?lang=de&x=1", "--json"]),
        &origin.url,
        "key_query = ['lang']",
    )
    .run()
    .json();
    assert_eq!(
        (&explained["tier"], &explained["steps"][1]),
        (&"origin".into(), &"  GET /a?lang=de HTTP/1.1".into())
    );
    assert!(origin.heard().is_empty());
}
