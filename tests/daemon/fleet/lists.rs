//! The list of files, as it changes while they are served.

use std::fs;

use rustix::process::Signal;

use crate::support::{Daemon, Hopd, eventually};

pub fn put(daemon: &Daemon, name: &str, text: &str) {
    fs::create_dir_all(daemon.path(name).parent().unwrap()).unwrap();
    fs::write(daemon.path(name), text).unwrap();
}

fn digest(daemon: &Daemon) -> String {
    let status =
        Hopd::call(["status", "--json", "--admin-listen", &daemon.admin.to_string()]).run().json();
    status["files_digest"].as_str().unwrap().into()
}

#[test]
fn a_glob_serves_the_files_that_appear_and_no_longer_those_that_go() {
    let hopd = Hopd::new().args(["--links", "teams/*/*", "--access-log", "log"]);
    let daemon = hopd
        .file("teams/m/1.csv", "/a,/1")
        .file("teams/m/notes", "?")
        .file("teams/m/~$1.csv", "\0")
        .start();
    put(&daemon, "teams/b/2.csv", "/b,/2");
    daemon.comes_to_answer("/b", "302 /2");
    put(&daemon, "teams/b/2.csv", "/a,/3");
    daemon.comes_to_answer("/a", "302 /3");
    put(&daemon, "teams/b/bad.csv", "/c,not a target");
    eventually("it counts as failing", || daemon.metric("files_failing") == 1.0);
    fs::remove_dir_all(daemon.path("teams/b")).unwrap();
    daemon.comes_to_answer("/a", "302 /1");
    eventually("none is failing", || daemon.metric("files_failing") == 0.0);
    eventually("the log names each file", || {
        let log = fs::read_to_string(daemon.path("log")).unwrap();
        [("/1", "teams/m/1.csv"), ("/3", "teams/b/2.csv")].iter().all(|(target, file)| {
            let mut lines = log
                .lines()
                .filter(|it| it.contains(&format!(r#""location":"{target}""#)))
                .peekable();
            lines.peek().is_some() && lines.all(|it| it.contains(file))
        })
    });
}

#[test]
fn sighup_reads_the_list_again_and_the_digest_shows_what_is_served() {
    let start = |config: &str| {
        let hopd = Hopd::new().args(["--config", "hopd.toml"]).file("hopd.toml", config);
        hopd.file("a.csv", "/a,/1").file("b.csv", "/a,/2\n/b,/2").start()
    };
    let both = "links = [{ path = 'b.csv', hosts = ['b.example'] }, 'a.csv']";
    let (daemon, other) = (start("links = ['a.csv']"), start(both));
    assert_ne!(digest(&daemon), digest(&other));
    put(&daemon, "hopd.toml", both);
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("b.example/a", "302 /2");
    daemon.answers(&[("/a", "302 /1"), ("/b", "404")]);
    assert_eq!(digest(&daemon), digest(&other));

    put(&daemon, "hopd.toml", "links = [");
    daemon.signal(Signal::HUP);
    daemon.comes_to_log("the list of files stays as it was");
    daemon.answers(&[("b.example/a", "302 /2")]);
    put(&daemon, "hopd.toml", "links = ['b.csv']");
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("/a", "302 /2");
}

#[test]
fn a_globs_broken_file_neither_stops_a_start_nor_brings_back_a_deleted_one() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    let hopd = || Hopd::new().args(["--links"]).args([path("*.csv")]);
    let start = || hopd().args(["--state-dir"]).args([path("state")]).start();
    fs::write(path("a.csv"), "/a,/1").unwrap();
    fs::write(path("b.csv"), "/b,/2").unwrap();
    let daemon = start();
    fs::remove_file(path("b.csv")).unwrap();
    daemon.comes_to_answer("/b", "404");
    daemon.stop();

    fs::write(path("b.csv"), "/c,not a target").unwrap();
    let daemon = start();
    daemon.answers(&[("/a", "302 /1"), ("/b", "404")]);
    assert_eq!(daemon.metric("files_failing"), 1.0);
    fs::write(path("b.csv"), "/c,/3").unwrap();
    daemon.comes_to_answer("/c", "302 /3");

    let alone = Hopd::new().args(["--links", "*.csv"]).file("b.csv", "/c,not a target");
    alone.run().fails_saying("the files have errors");
}

#[test]
fn new_hosts_apply_to_a_broken_file() {
    let config = |hosts| format!("links = [{{ path = 'a.csv', hosts = {hosts} }}]");
    let daemon = Hopd::new()
        .args(["--config", "hopd.toml"])
        .env("HOPD_STATE_DIR", "state")
        .file("hopd.toml", config("['a.example', 'b.example']"))
        .file("a.csv", "/a,/1")
        .start();
    put(&daemon, "a.csv", "/a,not a target");
    daemon.comes_to_log("not reloaded");
    put(&daemon, "hopd.toml", &config("['a.example']"));
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("b.example/a", "404");
    daemon.answers(&[("a.example/a", "302 /1")]);
    assert_eq!(daemon.metric("files_failing"), 1.0);
}

#[test]
fn each_of_many_files_is_still_watched_when_others_have_come_and_gone() {
    let add = |hopd: Hopd, n| hopd.file(&format!("s/{n}.csv"), format!("/{n},/old"));
    let daemon = (0..100).fold(Hopd::new().args(["--links", "s/*.csv"]), add).start();
    fs::remove_file(daemon.path("s/0.csv")).unwrap();
    put(&daemon, "s/50a.csv", "/added,/new");
    daemon.comes_to_answer("/0", "404");
    (1..100).for_each(|n| put(&daemon, &format!("s/{n}.csv"), &format!("/{n},/new")));
    (1..100).for_each(|n| daemon.comes_to_answer(&format!("/{n}"), "302 /new"));
}

#[test]
fn a_new_directory_for_an_include_and_a_touched_neighbour_need_no_signal() {
    let server = |name| format!("server {{ server_name {name}.example; return 302 /to-{name}; }}");
    let daemon = Hopd::new()
        .links("nginx.conf", "include sites/*/site.conf;")
        .file("sites/a/site.conf", server("a"))
        .args(["--links", "tree"])
        .file("tree/a/.htaccess", "Redirect /a/x /1")
        .file("tree/b/.htaccess", "Redirect /b/x /1")
        .start();
    put(&daemon, "sites/b/site.conf", &server("b"));
    daemon.comes_to_answer("b.example/", "302 /to-b");
    put(
        &daemon,
        "nginx.conf",
        "server { server_name a.example; }\nserver { server_name b.example; return 302 /2; }",
    );
    put(&daemon, "tree/a/.htaccess", "Redirect /a/x /2");
    let touched = std::process::Command::new("touch")
        .arg("-cm")
        .arg(daemon.path("tree/b/.htaccess"))
        .status();
    assert!(touched.unwrap().success());
    daemon.comes_to_answer("/a/x", "302 /2");
}

#[test]
fn repeated_warnings_are_logged_as_one() {
    let lines = String::from_iter((0..300).map(|n| format!("Redirect /a{n}?b /c\n")));
    let daemon = Hopd::new().links(".htaccess", lines).start();
    daemon.comes_to_log("and 295 more like it");
    assert_eq!(daemon.log().matches("never sees a request's query").count(), 5);
}
