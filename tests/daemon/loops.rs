//! No setting and no single entry can send a browser into an endless redirect loop.

use crate::{
    database::comes_to_hear,
    support::{Daemon, Hopd, Postgres},
};

/// Follows redirects from `url`, and returns each URL requested and then the final status.
/// Every request goes to this daemon over plain HTTP, whatever host the redirect names, as if a
/// proxy in front of it terminated TLS.
#[track_caller]
fn way(daemon: &Daemon, url: &str) -> String {
    let mut way = vec![url.to_owned()];
    loop {
        let url = way.last().unwrap();
        let answer = daemon.get(url);
        let Some(location) = answer.header("location") else {
            return format!("{} {}", way.join(" "), answer.status);
        };
        let on_same_host = || format!("{}{location}", &url[..url.find('/').unwrap()]);
        way.push(location.strip_prefix("https://").map_or_else(on_same_host, Into::into));
        assert!(way.len() < 20, "{way:?}");
    }
}

#[test]
fn a_not_found_target_that_leads_back_ends_in_404() {
    for (flags, expected) in [
        ("--not-found-target / --root-target /home", "/x / /home 404"),
        ("--not-found-target /moved", "/x /moved /missing 404"),
        ("--not-found-target /lost", "/x /lost 404"),
        ("--not-found-target https://s.example/lost", "/x s.example/lost 404"),
        ("--not-found-target / --root-target https://s.example/", "/x / 404"),
        ("--not-found-target / --root-target /healthz", "/x / /healthz 200"),
    ] {
        let daemon = Hopd::new().links("l.csv", "moved,/missing").args(flags.split(' ')).start();
        assert_eq!(way(&daemon, "/x"), expected, "{flags}");
    }
    let check = Hopd::call(["check", "--not-found-target", "/", "--root-target", "/home"]);
    let report = check.links("l.csv", "a,https://d.example/").run();
    assert!(report.code == 1 && report.stdout.contains("/ -> /home is not found"), "{report:?}");
}

#[test]
fn a_domains_not_found_target_that_leads_back_ends_in_404() {
    let postgres = Postgres::migrated();
    postgres
        .hopd(&["domain", "set", "default", "--not-found-target", "/", "--root-target", "/home"])
        .ok();
    for (name, other) in
        [("a.example", "https://b.example/1"), ("b.example", "https://a.example/2")]
    {
        postgres.hopd(&["domain", "add", name, "--not-found-target", other]).ok();
        postgres.hopd(&["domain", "verify", name, "--force"]).ok();
    }
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    assert_eq!(way(&replica, "/x"), "/x / /home 404");
    assert_eq!(way(&replica, "a.example/x"), "a.example/x b.example/1 404");
    postgres.hopd(&["link", "add", "home", "/missing"]).ok();
    replica.comes_to_answer("/home", "302 /missing");
    assert_eq!(way(&replica, "/x"), "/x / /home /missing 404");
}

#[test]
fn an_entry_does_not_match_its_own_output_for_ever() {
    for (name, contents, expected, warns) in [
        ("_redirects", "/dir/* /dir/sub/:splat", "/dir/a /dir/sub/a 404", true),
        (
            "_redirects",
            "/dir/* https://s.example/dir/sub/:splat",
            "/dir/a s.example/dir/sub/a 404",
            false,
        ),
        ("_redirects", "/kb/:s /kb/:s/", "/kb/a /kb/a/ 404", true),
        ("_redirects", "/* /en/:splat\n/en/* /healthz", "/a /en/a /healthz 200", true),
        (".htaccess", "RedirectMatch ^/(.+)$ /$1.html", "/a /a.html 404", true),
        (".htaccess", "Redirect /a /a/b", "/a/bc /a/b/bc 404", true),
        ("l.csv", "source,target,forward_path\n/docs,/docs/v2,yes", "/docs/a /docs/v2/a 404", true),
        ("l.csv", "source,target,forward_path\n/,/en/,yes", "/a /en/a 404", true),
        // These rules match their own output too, but only a finite number of times.
        ("_redirects", "/a/a/* /a/:splat", "/a/a/a/x /a/a/x /a/x 404", false),
        (".htaccess", "RedirectMatch ^/(.*)_(.*)$ /$1--$2", "/a_b_c /a_b--c /a--b--c 404", false),
    ] {
        let daemon = Hopd::new().links(name, contents).start();
        assert_eq!(way(&daemon, expected.split(' ').next().unwrap()), expected);
        assert_eq!(daemon.log().contains("matches its own target"), warns, "{contents}");
    }
    assert!(
        Hopd::new()
            .links("l.csv", "a,/a")
            .start()
            .log()
            .contains("l.csv:1: /a redirects to itself")
    );
}

#[test]
fn a_move_to_https_is_no_loop() {
    let file = "source,target,status,forward_path\nhttp://e.example/,https://e.example/,301,true";
    assert!(
        Hopd::call(["check", "l.csv"])
            .file("l.csv", file)
            .run()
            .ok()
            .contains("errors: 0, warnings: 0")
    );
    let daemon = Hopd::new().links("l.csv", file).start();
    daemon.answers(&[("e.example/a?b", "301 https://e.example/a?b")]);
    assert!(!daemon.log().contains("l.csv:2"));
}

#[test]
fn a_move_to_www_is_no_loop() {
    let file =
        "source,target,forward_path\nhttps://e.example/,https://www.e.example/,yes\n/a,/healthz";
    let daemon = Hopd::new().links("l.csv", file).start();
    assert_eq!(
        way(&daemon, "e.example/a"),
        "e.example/a www.e.example/a www.e.example/healthz 200"
    );
}
