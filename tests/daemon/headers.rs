//! The operator's headers, CORS, the lifetime of redirects, and the `accept` condition.

use serde_json::json;

use crate::support::{BROWSER, Daemon, Hopd, Postgres, Response, eventually};

const HSTS: &str = "Strict-Transport-Security: max-age=9";

fn values(response: &Response, name: &str) -> String {
    let named = response.headers.iter().filter(|it| it.0.eq_ignore_ascii_case(name));
    Vec::from_iter(named.map(|it| it.1.as_str())).join(" | ")
}

#[track_caller]
fn sends(daemon: &Daemon, name: &str, expected: &[(&str, &str)]) {
    for (url, value) in expected {
        assert_eq!(values(&daemon.visit(url, &[BROWSER]), name), *value, "{name} of {url}");
    }
}

#[test]
pub fn the_most_specific_header_wins_and_hsts_needs_https() {
    let links = json!([
        {"source": "plain", "target": "/1"},
        {"source": "own", "target": "/2", "headers": {"x-a": ["own", "too"], "Strict-Transport-Security": "max-age=1"}},
        {"source": "off", "target": "/3", "state": "disabled", "headers": {"X-A": "own"}},
    ]);
    let hopd =
        Hopd::new().links("links.json", links.to_string()).args(["--trusted-proxy", "127.0.0.1"]);
    let daemon = hopd.args(["--header", "X-A: general, with a comma", "--header", HSTS]).start();
    let general = "general, with a comma";
    sends(
        &daemon,
        "x-a",
        &[
            ("/own", "own | too"),
            ("/plain", general),
            ("/off", general),
            ("/none", general),
            ("/healthz", general),
        ],
    );
    sends(&daemon, "strict-transport-security", &[("/own", ""), ("/plain", ""), ("/none", "")]);
    let secure = |url| {
        values(&daemon.visit(url, &["X-Forwarded-Proto: https"]), "strict-transport-security")
    };
    assert_eq!(["/own", "/plain", "/none"].map(secure), ["max-age=1", "max-age=9", "max-age=9"]);
}

#[test]
pub fn only_a_redirect_that_is_the_same_for_all_takes_the_operators_caching() {
    let links = json!([
        {"source": "found", "target": "/1"},
        {"source": "moved", "target": "/1", "status": 301},
        {"source": "ending", "target": "/1", "status": 301, "expires_at": "2999-01-01"},
        {"source": "kept", "target": "/1", "status": 301, "expires_at": "2999-01-01", "headers": {"Cache-Control": "no-store"}},
        {"source": "ruled", "target": "/1", "status": 301, "rules": [{"when": {"os": "iOS"}, "target": "/2"}]},
    ]);
    let start =
        |args: [&str; 2]| Hopd::new().links("links.json", links.to_string()).args(args).start();
    let (custom, never) = ("public, max-age=5", "private, no-store");
    let daemon = start(["--header", "Cache-Control: public, max-age=5"]);
    sends(
        &daemon,
        "cache-control",
        &[
            ("/found", custom),
            ("/moved", custom),
            ("/ending", "max-age=3600"),
            ("/kept", "no-store"),
            ("/ruled", never),
            ("/none", "no-store"),
        ],
    );
    sends(
        &start(["--permanent-max-age", "1d"]),
        "cache-control",
        &[("/found", never), ("/moved", "max-age=86400")],
    );
    sends(&start(["--permanent-max-age", "0"]), "cache-control", &[("/moved", never)]);
}

#[test]
pub fn cors_allows_any_origin_and_answers_preflights() {
    let hopd = Hopd::new().links("links.csv", "/a,/b").file("hopd.toml", "cors = true");
    let daemon = hopd.args(["--config", "hopd.toml"]).start();
    sends(&daemon, "access-control-allow-origin", &[("/a", "*"), ("/none", "*")]);
    let preflight =
        daemon.connect().request("OPTIONS", "/a", &["Access-Control-Request-Method: GET"], "");
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-origin")),
        (204, Some("*"))
    );
    assert_eq!(daemon.connect().request("OPTIONS", "/a", &[], "").status, 405);
}

#[test]
pub fn accept_goes_by_the_visitors_preference_and_says_so() {
    let rule = |kind, target| json!({"when": {"accept": kind}, "target": target});
    let rules = [rule("text/turtle", "/ttl"), rule("application/XML", "/xml")];
    let links =
        json!([{"source": "a", "target": "/html", "rules": rules, "headers": {"Vary": "Origin"}}]);
    let daemon = Hopd::new().links("links.json", links.to_string()).start();
    for (accept, target) in [
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "/html"),
        ("*/*", "/html"),
        ("", "/html"),
        ("text/turtle;q=0.5, application/xml; charset=utf-8", "/xml"),
        ("application/xml, Text/Turtle", "/ttl"),
        ("application/pdf, text/turtle;q=0.1", "/ttl"),
        ("application/*, text/turtle;q=0", "/xml"),
    ] {
        let response = daemon.visit("/a", &[&format!("Accept: {accept}")]);
        assert_eq!(
            (response.header("location"), values(&response, "vary")),
            (Some(target), "Origin | Accept".into()),
            "{accept}"
        );
    }
}

#[test]
fn a_header_that_frames_the_response_is_refused() {
    for header in ["Location: /x", "content-length: 5", "X: a\u{1b}", "X"] {
        assert_eq!(
            Hopd::new().links("links.csv", "/a,/b").args(["--header", header]).run().code,
            2,
            "{header}"
        );
    }
}

#[test]
fn stored_links_and_domains_have_headers_too() {
    let postgres = Postgres::migrated();
    postgres
        .hopd(&[
            "domain",
            "add",
            "go.example",
            "--headers",
            r#"{"X-A": "domain", "X-B": "domain"}"#,
        ])
        .ok();
    postgres.hopd(&["domain", "verify", "go.example", "--force"]).ok();
    postgres.hopd(&["link", "add", "https://go.example/a", "/1", "--headers", "X-A: link"]).ok();
    postgres
        .hopd(&[
            "link",
            "add",
            "https://go.example/gate",
            "/1",
            "--confirm",
            "--headers",
            "X-A: link",
        ])
        .ok();
    let export = postgres.hopd(&["export"]).ok();
    postgres.sql("DELETE FROM links; UPDATE domains SET headers = NULL");
    postgres.call(&["import", "--replace", "all.jsonl"]).file("all.jsonl", export).run().ok();

    let daemon =
        postgres.replica().args(["--header", "X-B: general", "--header", "X-C: general"]).start();
    sends(
        &daemon,
        "x-a",
        &[
            ("go.example/a", "link"),
            ("go.example/gate", "domain"),
            ("www.go.example/none", "domain"),
            ("/a", ""),
        ],
    );
    sends(&daemon, "x-b", &[("go.example/a", "domain"), ("/a", "general")]);
    sends(&daemon, "x-c", &[("go.example/a", "general")]);

    postgres.sql(r#"UPDATE links SET headers = '{"X-A": "a\r\nX-Evil: 1"}'; UPDATE domains SET headers = '{"Location": "/x"}'"#);
    eventually("the invalid headers are dropped", || {
        daemon.get("go.example/a").header("x-a").is_none()
    });
    daemon.answers(&[("go.example/a", "302 /1")]);
}

#[test]
fn no_stored_header_keeps_a_redirect_for_longer_than_the_operator_allows() {
    let (postgres, year) = (Postgres::migrated(), "max-age=31536000");
    postgres.sql(&format!(
        r#"INSERT INTO domains (hostname, verified_at, headers) VALUES ('go.example', now(), '{{"Cache-Control": "{year}"}}');
           INSERT INTO links (domain_id, alias, primary_url) SELECT id, 'a', '/1' FROM domains;
           INSERT INTO links (alias, primary_url, redirect_status, confirm, headers) VALUES
               ('year', '/1', 301, false, '{{"Cache-Control": "{year}"}}'),
               ('short', '/1', 301, false, '{{"Cache-Control": "public, max-age=5"}}'),
               ('ever', '/1', 301, false, '{{"Cache-Control": "public"}}'),
               ('cdn', '/1', 301, false, '{{"CDN-Cache-Control": "{year}", "Expires": "Fri, 01 Jan 2100 00:00:00 GMT"}}')"#
    ));
    let file = json!([{"source": "file", "target": "/1", "headers": {"Cache-Control": year}}]);
    let hopd = postgres.replica().links("links.json", file.to_string());
    let daemon =
        hopd.args(["--permanent-max-age", "1m", "--header", "Cache-Control: max-age=999"]).start();
    sends(
        &daemon,
        "cache-control",
        &[
            ("/year", "max-age=60"),
            ("/short", "public, max-age=5"),
            ("/ever", "public, max-age=60"),
            ("go.example/a", "max-age=60"),
            ("/a", "max-age=999"),
            ("/file", year),
        ],
    );
    sends(&daemon, "cdn-cache-control", &[("/cdn", "max-age=60")]);
    sends(&daemon, "expires", &[("/cdn", "")]);
}
