//! A rule that hopd cannot honour never leaves its requests to a later rule's redirect.

use serde_json::json;

use crate::support::{Daemon, Hopd};

/// Each of the `refused` URLs has a rule of its own in the file, whose last rule leads all others to `/all`.
#[track_caller]
fn serve(format: &str, rules: &str, refused: &[&str]) -> Daemon {
    let flags = ["--format", format, "--map-key", "uri", "--default-status", "301"];
    let daemon = Hopd::new().links("rules", rules).args(flags).start();
    daemon.answers(&Vec::from_iter(refused.iter().map(|&url| (url, "404"))));
    daemon.answers(&[("/other", "301 https://d.example/all")]);
    let log = daemon.log();
    assert_eq!(log.matches("the rule's requests get 404").count(), refused.len(), "{log}");
    assert_eq!(daemon.metric("file_entries"), 1.0);
    daemon
}

/// More groups than an expression may have.
fn many_groups() -> String {
    "(a?)".repeat(16)
}

#[test]
fn at_netlify() {
    let rules = "/proxy/* https://api.example/:splat 200\n/page /404.html 404\n/admin /in 302 Role=admin\n\
        /two/*/a/* /b\n/out/:to https://:to/\nhttp://h.example/own /x 200\n/de /x 200 Language=de\n/q id=:id /x 200\n\
        /* https://d.example/all";
    let refused =
        ["/proxy/a", "/page", "/admin", "/two/1/a/2", "/out/x", "h.example/own", "/q?id=1"];
    let daemon = serve("netlify", &rules.replace("/de /x 200 Language=de\n", ""), &refused);
    let all = "301 https://d.example/all";
    daemon.answers(&[("/own", all), ("h.example/other", all), ("/q", all)]);

    let daemon = Hopd::new().links("_redirects", rules).start();
    assert_eq!(daemon.visit("/de", &["Accept-Language: de"]).summary(), "404");
    daemon.answers(&[("/de", all)]);

    let rules = "[[redirects]]\nfrom = '/api/*'\nto = '/.netlify/functions/:splat'\nstatus = 200\n\
        [[redirects]]\nfrom = '/*'\nto = 'https://d.example/all'";
    serve("netlify.toml", rules, &["/api/a"]);
}

#[test]
fn at_cloudflare_pages() {
    let rules =
        "/app/* /index.html 200\n/out/:to https://:to/\n/bad /x 404\n/* https://d.example/all";
    let daemon = serve("cloudflare-pages", rules, &["/app/a", "/out/x"]);
    daemon.answers(&[("/bad", "301 https://d.example/all")]);
}

#[test]
fn at_vercel() {
    let host = json!({"type": "host", "value": "h.example"});
    let rules = json!([
        {"source": "/city", "has": [host, {"type": "header", "key": "x-vercel-ip-city"}], "destination": "/x"},
        {"source": "/new", "missing": [{"type": "query", "key": "a", "value": {"near": 1}}], "destination": "/x"},
        {"source": "/group/:a((b)c)", "destination": "/x"},
        {"source": "/status", "destination": "/x", "statusCode": 200},
        {"source": "/out/:to", "destination": "https://:to/"},
        {"source": "/(.*)", "destination": "https://d.example/all"},
    ]);
    let refused = ["h.example/city", "/new", "/group/bc", "/status", "/out/x"];
    serve("vercel", &rules.to_string(), &refused)
        .answers(&[("/city", "301 https://d.example/all")]);
}

#[test]
fn at_firebase() {
    let rules = json!({"hosting": {"redirects": [
        {"source": "/docs/!(keep)", "destination": "/x"},
        {"regex": format!("^/long/{}", many_groups()), "destination": "/x"},
        {"source": "/{a,b}", "destination": "/x", "type": 200},
        {"source": "/**", "destination": "https://d.example/all"},
    ]}});
    serve("firebase", &rules.to_string(), &["/docs/old", "/long/a", "/b"]);
}

#[test]
fn in_an_nginx_map() {
    let rules = format!(
        "/plain /$cookie_x;\n~^/var /$geo;\n~^/long/{} /x;\ndefault https://d.example/all;",
        many_groups()
    );
    serve("nginx", &rules, &["/plain", "/var/a", "/long/a"]);
}

#[test]
fn at_wordpress() {
    let rules = format!(
        "source,target,regex,code,type\n/member,/unknown,0,301,url\n/Member/,/second,0,301,url\n\
        /?p=7,/x,0,0,pass\n^/me/,/[userid],1,301,url\n/me/plain,/later,0,301,url\n^/long/{},/x,1,301,url\n\
        /missing,,0,404,error\n*.html,/x,1,301,url\n^/.*,https://d.example/all,1,301,url",
        many_groups()
    );
    let refused = ["/member?a", "/?a&p=7", "/me/plain", "/long/a", "/missing/"];
    let daemon = serve("csv", &rules, &refused);
    daemon.answers(&[
        ("/members", "301 https://d.example/all"),
        ("/?p=77", "301 https://d.example/all"),
    ]);
}

#[test]
fn another_file_may_still_answer() {
    let hopd = Hopd::new().links("_redirects", "/a /1\n/* /index.html 200");
    hopd.links("l.csv", "b,/2").start().answers(&[
        ("/a", "301 /1"),
        ("/b", "302 /2"),
        ("/c", "404"),
    ]);
}

#[test]
fn explain_names_the_rule_and_the_cause() {
    let hopd =
        Hopd::call(["explain", "/a"]).links("_redirects", "/a /b 200\n/* https://d.example/");
    let said = hopd.run().stdout;
    assert!(said.contains("/a matches, but hopd cannot honour it: status 200"), "{said}");
}

#[test]
fn a_request_that_would_leave_its_target_gets_no_later_redirect() {
    let query = json!({"type": "query", "key": "n", "value": "(?<n>.*)"});
    let vercel = json!([
        {"source": "/q", "has": [query], "destination": "/:n"},
        {"source": "/h", "has": [query, {"type": "host", "value": "h.example"}], "destination": "/:n"},
        {"source": "/(.*)", "destination": "https://d.example/all"},
    ]);
    let netlify = "/to/* https://:splat.d.example/\n/* https://d.example/all";
    let apache = "RedirectMatch ^/to/(.*) https://$1.d.example/\nRedirect / https://d.example/";
    for (name, rules, urls) in [
        ("vercel.json", &*vercel.to_string(), &["/q?n=/e.example", "h.example/h?n=/e.example"][..]),
        ("_redirects", netlify, &["/to/e.example/x"]),
        (".htaccess", apache, &["/to/e.example/x"]),
    ] {
        let daemon =
            Hopd::new().links(name, rules).links("later.csv", "/*,https://d.example/later").start();
        for url in urls {
            daemon.answers(&[(url, "404")]);
        }
    }
}
