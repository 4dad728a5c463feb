//! The redirects of Vercel and Firebase.

use serde_json::{Value, json};

use crate::support::{Hopd, shared_data};

#[test]
fn vercel_matches_paths_as_sent_and_in_order() {
    let settings = json!({"trailingSlash": false, "cleanUrls": true, "rewrites": [], "redirects": [
        {"source": "/a", "destination": "/1", "permanent": false},
        {"source": "/blog/:year(\\d{4})/:slug", "destination": "https://new.example/:slug?y=:year", "statusCode": 301},
        {"source": "/docs/:path*", "destination": "/manual/:path*"},
        {"source": "/v/:n?", "destination": "/version"},
        {"source": "/img/(.*).png", "destination": "/i/$1.webp"},
        {"source": "/m/:a/(.*)", "destination": "/m2/:a/$2?q=:a&c=$"},
        {"source": "/api/*", "destination": "/reference/*"},
        {"source": "/h", "has": [{"type": "host", "value": "a.example"}], "destination": "/host"},
        {"source": "/c", "has": [{"type": "cookie", "key": "x"}], "destination": "/cookie"},
        {"source": "/out/:to*", "destination": "/:to*"},
    ]});
    let daemon = Hopd::new().links("vercel.json", format!("{settings:#}")).start();
    daemon.answers(&[
        ("/a?x=1", "307 /1?x=1"),
        ("/A", "404"),
        ("/a/", "308 /a"),
        ("/b/index.html", "308 /b"),
        ("/blog/2030/hi", "301 https://new.example/hi?y=2030"),
        ("/blog/30/hi", "404"),
        ("/docs", "308 /manual/"),
        ("/docs/a/b%20c", "308 /manual/a/b%20c"),
        ("/v", "308 /version"),
        ("/v/1/2", "404"),
        ("/img/a/b.png", "308 /i/a/b.webp"),
        ("/m/a/b/c", "308 /m2/a/b/c?q=a&c=$"),
        ("/api/a/b", "308 /reference/a/b"),
        ("a.example/h", "308 /host"),
        ("b.example/h", "404"),
        ("/c", "404"),
        ("/out//evil.example", "404"),
        ("//evil.example/", "404"),
    ]);
    daemon.comes_to_log("not rewrites");
}

fn vercel(redirects: Value) -> Hopd {
    Hopd::new().links("VERCEL.JSON", json!({ "redirects": redirects }).to_string())
}

#[test]
fn vercel_sources_have_lookahead_and_optional_parts() {
    let daemon = vercel(json!([
        {"source": "/old{/}?", "destination": "/keep/old"},
        {"source": "/post/:id(\\d+){-:title}?", "destination": "/keep/:id"},
        {"source": "/:rest((?!keep/).*)", "destination": "https://d.example/:rest"},
    ]));
    daemon.start().answers(&[
        ("/old", "308 /keep/old"),
        ("/old/", "308 /keep/old"),
        ("/post/7-hello", "308 /keep/7"),
        ("/a/b?c", "308 https://d.example/a/b?c"),
        ("/keep/a", "404"),
    ]);
}

#[test]
fn vercel_tests_hosts_queries_headers_and_cookies() {
    let has = |kind, key, value: Value| json!({"type": kind, "key": key, "value": value});
    let daemon = vercel(json!([
        {"source": "/h/:path*", "has": [{"type": "host", "value": "(?<team>\\w+)\\.old\\.example"}], "destination": "https://:team.d.example/:path*"},
        {"source": "/q", "has": [has("query", "id", "(?<n>\\d+)".into()), has("query", "to", Value::Null)], "destination": "/:to?n=:n"},
        {"source": "/n", "has": [has("query", "v", json!({"gte": 2, "lt": 10}))], "destination": "/few"},
        {"source": "/both", "has": [{"type": "host", "value": "a.example"}, has("header", "X-Beta", "on|yes".into())], "destination": "/beta"},
        {"source": "/t", "has": [has("header", "authorization", json!({"pre": "Bearer "}))], "destination": "/token"},
        {"source": "/c", "has": [has("cookie", "lang", "(?<lang>.*)".into())], "destination": "/l?lang=:lang"},
        {"source": "/m", "missing": [has("cookie", "seen", Value::Null), has("query", "skip", "1".into())], "destination": "/welcome"},
        {"source": "/:rest*", "destination": "https://d.example/all"},
    ]))
    .start();
    let all = "308 https://d.example/all";
    for (url, header, expected) in [
        ("Docs.old.example/h/a/b", "", "308 https://docs.d.example/a/b"),
        ("a.b.old.example/h/a", "", all),
        ("/q?id=7&to=a%2Fb+c", "", "308 /a/b%20c?n=7&id=7&to=a%2Fb+c"),
        ("/q?id=7x&to=a", "", "308 https://d.example/all?id=7x&to=a"),
        ("/q?id=7&to=/evil.example", "", "404"),
        ("/n?v=2", "", "308 /few?v=2"),
        ("/n?v=10", "", "308 https://d.example/all?v=10"),
        ("a.example/both", "x-beta: yes", "308 /beta"),
        ("a.example/both", "x-beta: only", all),
        ("b.example/both", "x-beta: yes", all),
        ("/t", "Authorization: Bearer x", "308 /token"),
        ("/t", "", all),
        ("/c", "Cookie: a=1; lang=de%20&x#", "308 /l?lang=de%20%26x%23"),
        ("/c", "Cookie: slang=de", all),
        ("/m?skip=0", "", "308 /welcome?skip=0"),
        ("/m?skip=1", "", "308 https://d.example/all?skip=1"),
        ("/m", "Cookie: seen=1", all),
    ] {
        let headers = Vec::from_iter(Some(header).filter(|it| !it.is_empty()));
        assert_eq!(daemon.visit(url, &headers).summary(), expected, "{url} {header}");
    }
    let caching = ["/t", "/n"].map(|it| daemon.get(it).header("cache-control").unwrap().to_owned());
    assert_eq!(caching, ["private, no-store", "max-age=3600"]);
}

#[test]
fn vercels_country_header_is_the_visitors_location_and_not_their_word() {
    let has = json!([{"type": "header", "key": "x-vercel-ip-country", "value": "GB"}]);
    let daemon = vercel(json!([{"source": "/", "has": has, "destination": "/uk"}])).start();
    assert_eq!(daemon.visit("/", &["x-vercel-ip-country: GB"]).summary(), "404");
    daemon.comes_to_log("country rules never hold");
}

#[test]
fn vercels_bulk_redirects_come_first_and_are_reloaded() {
    let settings = |path| {
        let own = json!([{"source": "/:a(a|late)", "destination": "/own"}]);
        json!({"bulkRedirectsPath": path, "redirects": own}).to_string()
    };
    let csv = "source,destination,permanent,Status code,caseSensitive,preserveQueryParams\n\
        /a,/1,,,,\n/B,/2,t,,t,t\n/c,/3,t,302,,\nhttps://h.example/d,/4";
    let daemon = Hopd::new()
        .links("site/vercel.json", settings("bulk"))
        .file("site/bulk/1.csv", csv)
        .file("site/bulk/2.json", r#"[{"source": "/é", "destination": "/5", "permanent": true}]"#)
        .file("site/bulk/README.md", "Redirects")
        .start();
    daemon.answers(&[
        ("/A?q", "307 /1"),
        ("/a", "307 /1"),
        ("/B?q", "308 /2?q"),
        ("/b", "404"),
        ("/c", "302 /3"),
        ("h.example/d", "307 /4"),
        ("/d", "404"),
        ("/%C3%A9", "308 /5"),
        ("/late", "308 /own"),
    ]);
    let write = |name, text: &str| std::fs::write(daemon.path(name), text).unwrap();
    write("site/bulk/3.jsonl", r#"{"source": "/late", "destination": "/6"}"#);
    daemon.comes_to_answer("/late", "307 /6");
    write("site/vercel.json", &settings("one.csv"));
    daemon.comes_to_log("one.csv:1: cannot be read");
    write("site/one.csv", "source,destination\n/a,/7");
    daemon.comes_to_answer("/a", "307 /7");
    write("site/one.csv", "source,destination\n/a,/8");
    daemon.comes_to_answer("/a", "307 /8");

    let check = Hopd::call(["check", "vercel.json"]).file("vercel.json", settings("b.csv"));
    let output = check.file("b.csv", "source,destination\n/x,/y\n/y,/x").run();
    assert!(output.code == 1 && output.stdout.contains("b.csv:2: error"), "{output:?}");
}

#[test]
fn firebase_has_comments_and_negated_globs() {
    let settings = r#"// Our site
        {"hosting": { /* two
        lines */ "redirects": [
            {"source": "/a/**", "destination": "https://d.example//a"}, // kept
            {"source": "!/@(js|css)/**", "destination": "https://d.example/"},
        ],
        "rewrites": []}}"#;
    let daemon = Hopd::new().links("Firebase.json", settings).start();
    daemon.answers(&[
        ("/a/b", "301 https://d.example//a"),
        ("/b", "301 https://d.example/"),
        ("/js/app.js", "404"),
    ]);
    daemon.comes_to_log("Firebase.json:7: skipped");
}

#[test]
fn firebase_has_globs_captures_and_expressions() {
    let settings = json!({"hosting": [{"public": "other"}, {"redirects": [
        {"source": "/old{,/**}", "destination": "/new"},
        {"source": "/**/*.@(jpg|png)", "destination": "/image", "type": 302},
        {"source": "/café (1)", "destination": "/cafe"},
        {"source": "/v[0-9]/m*", "destination": "/m"},
        {"source": "/bug/:rest*", "destination": "https://bugs.example/:rest*"},
        {"source": "/g/:entry", "destination": "/glossary#:entry"},
        {"regex": "^/u/(?P<id>\\d+)/(\\w+)$", "destination": "/users/:id/:2"},
    ]}]});
    Hopd::new().links("firebase.json", settings.to_string()).start().answers(&[
        ("/old", "301 /new"),
        ("/old/a/b/?x=1", "301 /new?x=1"),
        ("/old/.hidden", "404"),
        ("/older", "404"),
        ("//ol%64//a", "301 /new"),
        ("/caf%C3%A9%20(1)", "301 /cafe"),
        ("/bug/a%20%c3%a9%3F%23", "301 https://bugs.example/a%20%C3%A9%3F%23"),
        ("/a/b/c.png", "302 /image"),
        ("/v2/more/", "301 /m"),
        ("/v2/more/x", "404"),
        ("/bug", "301 https://bugs.example"),
        ("/BUG/1/2/", "301 https://bugs.example/1/2"),
        ("/g/x", "301 /glossary#x"),
        ("/u/7/posts", "301 /users/7/posts"),
    ]);
}

#[test]
fn a_file_that_is_not_their_json_is_named_with_its_line() {
    for (name, text, message) in [
        (
            "vercel.json",
            "{\n\"redirects\": [\n{\"source\": \"/a\"}]}",
            ":3: error: invalid JSON: missing field `destination`",
        ),
        ("vercel.json", "{\n\"redirects\": {}}", ":2: error: expected a list"),
        ("firebase.json", "{\n\n\"hosting\": [:]}", ":3: error: invalid JSON"),
        (
            "firebase.json",
            "{\"hosting\": [{\"redirects\": []},\n{\"redirects\": []}]}",
            ":2: error: a second site",
        ),
    ] {
        let output = Hopd::call(["check", name]).file(name, text).run();
        assert!(output.code == 1 && output.stdout.contains(message), "{output:?}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_files_load_with_no_rule_skipped() {
    for (name, format) in [
        ("vercel/react.json", "vercel"),
        ("vercel/mintlify.json", "vercel"),
        ("firebase/dart.json", "firebase"),
    ] {
        let path = shared_data(name);
        let daemon = Hopd::new().args(["--format", format, "--links"]).args([path]).start();
        let log = daemon.log();
        assert!(!log.contains("rule skipped") && !log.contains("get 404"), "{log}");
    }
}
