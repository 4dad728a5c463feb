//! Patterns and rules fill in and guard a target alike, and have the same expressions.

use crate::support::Hopd;

#[test]
fn a_redirect_to_a_bare_host_keeps_the_path() {
    let file = "Redirect 301 / https://d.example";
    Hopd::new().links(".htaccess", file).start().answers(&[
        ("/", "301 https://d.example"),
        ("/a/b", "301 https://d.example/a/b"),
        ("/.evil.example", "301 https://d.example/.evil.example"),
    ]);
    let printed = Hopd::call(["check", ".htaccess"]).file(".htaccess", file).run().ok();
    assert!(printed.contains("has no final slash"), "{printed}");
}

#[test]
fn a_redirect_match_answers_as_the_same_rewrite_rule_does() {
    for (source, target, answers) in [
        (
            r"(\w+)$",
            "https://$1.example.com/",
            [("/a", "302 https://a.example.com/"), ("/a.b", "404")],
        ),
        (
            "(.+)$",
            "https://$1.example.com/",
            [("/a.b", "302 https://a.b.example.com/"), ("/evil.example/", "404")],
        ),
        (
            "(org|net)$",
            "https://example.$1/",
            [("/net", "302 https://example.net/"), ("/evil", "404")],
        ),
        (
            "(?!blog)(.*)$",
            "https://d.example/$1",
            [("/a", "302 https://d.example/a"), ("/blog/a", "404")],
        ),
        (
            "((?!keep).)*$",
            "https://d.example/",
            [("/a/b", "302 https://d.example/"), ("/a/keep", "404")],
        ),
        (r"(.*)(?<!\.html)$", "/$1.html", [("/a", "302 /a.html"), ("/a.html", "404")]),
        (r"(?!x)a\hb$", "/1", [("/a%20b", "302 /1"), ("/a1b", "404")]),
        (
            r"(a)?(?(1)(b)|)(.*)/(en)$",
            "https://$3/",
            [("/evil.example/en", "404"), ("/abc/en", "404")],
        ),
        (r"(\w+)/\1$", "/$1", [("/ab/ab", "302 /ab"), ("/ab/a", "404")]),
        (r"(?=(\w))(?>a+)(b)", "/$2$1", [("/aab", "302 /ba"), ("/aa", "404")]),
    ] {
        for file in [
            format!("RedirectMatch 302 ^/{source} {target}"),
            format!("RewriteEngine on\nRewriteRule ^{source} {target} [R=302]"),
        ] {
            Hopd::new().links(".htaccess", file).start().answers(&answers);
        }
    }
}

#[test]
fn other_dialects_have_lookaround_too() {
    let vercel = r#"[{"source": "/:rest((?!keep/).*)", "destination": "https://d.example/:rest"}]"#;
    let nginx = "server { rewrite ^/(?!keep/)(?<rest>.*) https://d.example/$rest; }";
    let wordpress = "source,target,regex,code\n^/(?!keep/)(.)\\1*$,https://d.example/$1,1,302";
    for (name, file, status) in
        [("vercel.json", vercel, 308), ("nginx.conf", nginx, 302), ("links.csv", wordpress, 302)]
    {
        let daemon = Hopd::new().links(name, file).start();
        daemon.answers(&[("/a", &format!("{status} https://d.example/a")), ("/keep/a", "404")]);
    }
}

#[test]
fn backtracking_stops_at_the_work_limit() {
    for (source, path) in [
        (r"^/(?!x)(a+)+\1b$", "a".repeat(60) + "cb"),
        ("^/((?=.*z).)*!", "a".repeat(15_000) + "z!"),
    ] {
        let daemon = Hopd::new()
            .links(".htaccess", format!("RedirectMatch {source} /1\nRedirect /b /2"))
            .start();
        daemon.answers(&[(&format!("/{path}"), "414"), ("/b", "302 /2")]);
        assert!(!daemon.log().contains("panic"));
    }
}

#[test]
fn bytes_that_backtracking_would_misread_are_refused() {
    for (source, why) in
        [(r"^/(?!x)caf\xc3\xa9", r"\x80 or above"), ("^/(.*)(?<!é)$", "a lookbehind cannot")]
    {
        let check = Hopd::call(["check", ".htaccess"])
            .file(".htaccess", format!("RedirectMatch {source} /1"));
        let printed = check.run().stdout;
        assert!(printed.contains(why), "{printed}");
    }
}
