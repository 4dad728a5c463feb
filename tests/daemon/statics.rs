//! `--static`, and each host's own pages.

use std::{fs, os::unix::fs::symlink};

use crate::support::{Hopd, eventually};

#[test]
pub fn files_are_served_before_links_by_host_and_with_their_types() {
    let daemon = Hopd::new()
        .links("links.csv", "/*,https://new.example/*")
        .file("s/default/robots.txt", "general")
        .file("s/A.example/robots.txt", "own")
        .file("s/a.example/index.html", "parked")
        .file("s/default/.well-known/apple-app-site-association", "{}")
        .file("s/default/a b/é.svg", "<svg/>")
        .file("s/default/.git/config", "hidden")
        .args(["--static", "s", "--click-log", "clicks"])
        .start();
    for (url, kind, body) in [
        ("b.example/robots.txt?x", "text/plain; charset=utf-8", "general"),
        ("www.a.example:80/robots.txt", "text/plain; charset=utf-8", "own"),
        ("a.example/", "text/html; charset=utf-8", "parked"),
        ("a.example/.well-known/apple-app-site-association", "application/json", "{}"),
        ("/a%20b/%C3%A9.svg", "image/svg+xml", "<svg/>"),
    ] {
        let response = daemon.get(url);
        assert_eq!(
            (response.status, response.header("content-type"), response.body.as_str()),
            (200, Some(kind), body)
        );
    }
    daemon.answers(&[("/.git/config", "302 https://new.example/.git/config")]);
    eventually("only the redirect is a click", || daemon.metric("clicks_recorded_total") == 1.0);
}

#[test]
fn files_are_reloaded_within_their_limits_and_their_directory() {
    let hopd =
        Hopd::new().file("s/default/a.txt", "1").file("secret", "secret").file("s/loose.txt", "");
    symlink("../../secret", hopd.path("s/default/out")).unwrap();
    symlink("a.txt", hopd.path("s/default/in")).unwrap();
    symlink("..", hopd.path("s/default/loop")).unwrap();
    let daemon =
        hopd.file("s/default/large", vec![0; (4 << 20) + 1]).args(["--static", "s"]).start();
    daemon.answers(&[("/out", "404"), ("/../../secret", "404"), ("/large", "404"), ("/in", "200")]);
    for why in
        ["leads out of the directory", "larger than 4 MiB", "named default", "its own parent"]
    {
        daemon.comes_to_log(why);
    }
    fs::write(daemon.path("s/default/a.txt"), "2").unwrap();
    eventually("the change is served", || daemon.get("/a.txt").body == "2");
    fs::remove_file(daemon.path("s/default/in")).unwrap();
    daemon.comes_to_answer("/in", "404");
    for number in 0..17 {
        fs::File::create(daemon.path(&format!("s/default/{number}")))
            .unwrap()
            .set_len(4 << 20)
            .unwrap();
    }
    daemon.comes_to_log("more than 64 MiB");
    assert_eq!(daemon.get("/a.txt").body, "2");
}

#[test]
fn what_programs_ask_for_never_goes_to_the_not_found_target() {
    let daemon = Hopd::new()
        .links("links.csv", "/a,/b")
        .args(["--not-found-target", "https://new.example/"])
        .start();
    daemon.answers(&[
        ("/robots.txt", "404"),
        ("/favicon.ico", "404"),
        ("/.well-known/x/y", "404"),
        ("/x", "302 https://new.example/"),
    ]);
}

#[test]
fn a_host_has_its_own_pages_and_shares_the_rest() {
    let hopd = Hopd::new()
        .links("links.csv", "source,target,status\n/gone,,410")
        .file("p/404.html", "general 404")
        .file("p/410.html", "general 410");
    let daemon = hopd.file("p/a.example/404.html", "own 404").args(["--pages", "p"]).start();
    let bodies = ["A.example/x", "www.a.example/x", "a.example/gone", "b.example/x"]
        .map(|url| daemon.get(url).body);
    assert_eq!(bodies, ["own 404", "own 404", "general 410", "general 404"]);
}
