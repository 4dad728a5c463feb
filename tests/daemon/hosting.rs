//! The redirects of Vercel, Firebase and WordPress's Redirection plugin.

use serde_json::json;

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
    for it in ["condition that hopd cannot test", "not rewrites"] {
        daemon.comes_to_log(it);
    }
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
        ("firebase.json", "{\n\n\"hosting\": [,]}", ":3: error: invalid JSON"),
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
        assert!(!daemon.log().contains("rule skipped"), "{}", daemon.log());
    }
}

#[test]
fn wordpress_redirection_is_recognised_by_its_header() {
    let export = r#"source,target,regex,code,type,hits,title,status
"/Old/","/new/",0,301,"url",12,"","active"
"/old","/second",0,301,"url",0,"","active"
"/?p=7","/seven",0,302,"url",0,"Seven","active"
"^/cat/(\d+)/(.*)","/c/$1/$2",1,301,"url",3,"","active"
"/blög/","/news/",1,301,"url",0,"","active"
"/gone","",0,410,"error",0,"","active"
"/off","/on",0,301,"url",0,"","disabled"
"/member","/unknown",0,301,"url",0,"","active"
"/pass","/x",0,0,"pass",0,"","active""#;
    let daemon = Hopd::new().links("redirection.csv", export).start();
    daemon.answers(&[
        ("/old", "301 /new/"),
        ("/?p=7", "302 /seven"),
        ("/cat/5/a?b=1", "301 /c/5/a?b=1"),
        ("/bl%C3%B6g/a?b", "301 /news/a?b"),
        ("/de/bl%c3%b6g/a", "301 /de/news/a"),
        ("/gone", "410"),
        ("/off", "404"),
        ("/member", "404"),
        ("/pass", "404"),
    ]);
    assert_eq!(daemon.log().matches("rule skipped").count(), 3);
}
