//! The guards against a reload that loses links by accident.

use std::{fs, io::Write, ops::Range, time::Duration};

use rustix::process::Signal;

use super::lists::put;
use crate::support::{Daemon, Hopd, eventually};

pub fn rows(numbers: Range<u32>) -> String {
    numbers.map(|n| format!("/{n},/to\n")).collect()
}

pub fn comes_to_fail(daemon: &Daemon, files: u32) {
    eventually("so many files fail", || daemon.metric("files_failing") == f64::from(files));
}

/// Makes the changes while the daemon cannot see them one by one.
fn at_once(daemon: &Daemon, change: impl FnOnce()) {
    daemon.freeze();
    change();
    daemon.signal(Signal::CONT);
}

#[test]
fn a_reload_that_removes_too_much_is_refused() {
    let hopd = Hopd::new().args(["--links", "*.csv", "--max-removed", "10%"]);
    let daemon = hopd.file("a.csv", rows(0..20)).file("b.csv", rows(100..120)).start();
    put(&daemon, "a.csv", &rows(5..50));
    daemon.comes_to_log("it removes 5 of 40 entries, and --max-removed is 10%");
    daemon.answers(&[("/0", "302 /to"), ("/49", "404")]);
    put(&daemon, "a.csv", &rows(4..50));
    daemon.comes_to_answer("/0", "404");

    fs::rename(daemon.path("b.csv"), daemon.path("c.csv")).unwrap();
    daemon.comes_to_log("no longer served");
    fs::remove_file(daemon.path("c.csv")).unwrap();
    daemon.comes_to_log("no longer listed, but still served");
    daemon.answers(&[("/100", "302 /to")]);
    comes_to_fail(&daemon, 1);
    // A refused change does not hold up the next.
    put(&daemon, "a.csv", &rows(5..50));
    daemon.comes_to_answer("/4", "404");
    daemon.answers(&[("/100", "302 /to")]);
}

#[test]
fn files_that_change_together_are_counted_together() {
    let hopd = Hopd::new().args(["--links", "*.csv", "--max-removed", "5"]);
    let daemon = hopd.file("a.csv", rows(0..20)).file("b.csv", rows(20..40)).start();
    at_once(&daemon, || {
        put(&daemon, "a.csv", &rows(4..20));
        put(&daemon, "b.csv", &rows(24..40));
    });
    daemon.comes_to_log("it removes 8 of 40 entries");
    comes_to_fail(&daemon, 2);
    daemon.answers(&[("/0", "302 /to"), ("/20", "302 /to")]);

    at_once(&daemon, || {
        put(&daemon, "a.csv", &rows(0..2));
        put(&daemon, "b.csv", &rows(2..41));
    });
    daemon.comes_to_answer("/40", "302 /to");
    comes_to_fail(&daemon, 0);

    // Rows that are cut from one file, and only later saved in another.
    put(&daemon, "b.csv", &rows(20..42));
    comes_to_fail(&daemon, 1);
    put(&daemon, "a.csv", &rows(0..20));
    daemon.comes_to_answer("/41", "302 /to");
    comes_to_fail(&daemon, 0);
}

#[test]
fn only_what_a_host_loses_counts_as_removed() {
    let config =
        |hosts| format!("max_removed = '0'\nlinks = [{{ path = 'a.csv', hosts = {hosts} }}]");
    let daemon = Hopd::new()
        .args(["--config", "hopd.toml"])
        .file("hopd.toml", config("['a.example']"))
        .file("a.csv", rows(0..20) + "https://a.example/own,/to")
        .start();
    put(&daemon, "hopd.toml", &config("['a.example', 'b.example']"));
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("b.example/0", "302 /to");
    put(&daemon, "hopd.toml", &config("['a.example']"));
    daemon.signal(Signal::HUP);
    daemon.comes_to_log("it removes 20 of 21 entries");
}

#[test]
fn a_glob_whose_directory_is_missing_keeps_its_files() {
    let hopd = Hopd::new().args(["--links", "s/*.csv", "--links", "t/*.csv"]);
    let daemon = hopd.file("s/a.csv", "/a,/1").file("t/b.csv", "/b,/2").start();
    fs::rename(daemon.path("s"), daemon.path("away")).unwrap();
    comes_to_fail(&daemon, 1);
    put(&daemon, "t/c.csv", "/c,/3");
    daemon.comes_to_answer("/c", "302 /3");
    daemon.answers(&[("/a", "302 /1")]);
    put(&daemon, "s/d.csv", "/d,/4");
    daemon.comes_to_answer("/d", "302 /4");
    daemon.comes_to_answer("/a", "404");
    comes_to_fail(&daemon, 0);
}

#[test]
fn a_list_that_becomes_empty_is_refused() {
    let hopd = Hopd::new().args(["--config", "hopd.toml"]).file("hopd.toml", "links = ['a.csv']");
    let daemon = hopd.file("a.csv", "/a,/1").start();
    put(&daemon, "hopd.toml", "");
    daemon.signal(Signal::HUP);
    daemon.comes_to_log("it would leave no file of links");
    comes_to_fail(&daemon, 1);
    daemon.answers(&[("/a", "302 /1")]);
    put(&daemon, "hopd.toml", "links = ['a.csv']");
    daemon.signal(Signal::HUP);
    comes_to_fail(&daemon, 0);
    put(&daemon, "a.csv", "/a,/2");
    daemon.comes_to_answer("/a", "302 /2");
}

#[test]
fn a_file_is_served_while_an_editor_replaces_it() {
    let hopd = Hopd::new().args(["--links", "*.csv"]);
    let daemon = hopd.file("a.csv", "/a,/1").file("b.csv", "/a,/hidden").start();
    fs::rename(daemon.path("a.csv"), daemon.path("a.bak")).unwrap();
    // The pause is the editor's.
    crate::support::pause(100);
    daemon.answers(&[("/a", "302 /1")]);
    let mut file = fs::File::create(daemon.path("a.csv")).unwrap();
    put(&daemon, "c.csv", "/c,/3");
    daemon.comes_to_answer("/c", "302 /3");
    daemon.answers(&[("/a", "302 /1")]);
    file.write_all(b"/a,/2").unwrap();
    drop(file);
    daemon.comes_to_answer("/a", "302 /2");
}

#[test]
fn a_file_whose_removal_is_refused_keeps_its_place() {
    let hopd = Hopd::new().args(["--links", "*.csv", "--max-removed", "5"]);
    let hopd = hopd.file("a.csv", rows(50..51)).file("b.csv", rows(0..20));
    let daemon = hopd.file("z.csv", "/*,https://n.example/").start();
    fs::remove_file(daemon.path("b.csv")).unwrap();
    daemon.comes_to_log("no longer listed, but still served");
    fs::remove_file(daemon.path("a.csv")).unwrap();
    daemon.comes_to_answer("/50", "302 https://n.example/");
    daemon.answers(&[("/0", "302 /to")]);
}

#[test]
fn a_glob_whose_directory_was_never_there_stops_the_start() {
    let hopd = Hopd::call(["serve", "--links", "a.csv", "--links", "absent/*.csv"]);
    hopd.file("a.csv", rows(0..1)).run().fails_saying("its directory is not there");
}

#[test]
fn a_change_that_is_held_holds_no_other() {
    let hopd = Hopd::new().args(["--links", "*.csv", "--max-removed", "5"]);
    let hopd = hopd.file("a.csv", rows(0..20)).file("b.csv", rows(20..40));
    let daemon = hopd.file("c.csv", rows(100..120)).start();
    at_once(&daemon, || {
        put(&daemon, "a.csv", &rows(0..2));
        put(&daemon, "b.csv", &rows(20..39));
        put(&daemon, "c.csv", &rows(100..101));
    });
    daemon.comes_to_answer("/39", "404");
    comes_to_fail(&daemon, 2);
    put(&daemon, "b.csv", &rows(3..39));
    daemon.comes_to_answer("/2", "404");
    comes_to_fail(&daemon, 1);
    at_once(&daemon, || {
        put(&daemon, "b.csv", &rows(3..38));
        daemon.signal(Signal::HUP);
    });
    daemon.comes_to_answer("/38", "404");
    daemon.answers(&[("/119", "302 /to")]);
}

#[test]
fn losses_that_were_refused_together_do_not_pass_one_by_one() {
    let hopd = Hopd::new().args(["--links", "*.csv", "--max-removed", "5"]);
    let hopd = hopd.file("a.csv", rows(0..20)).file("b.csv", rows(20..40));
    let daemon = hopd.file("c.csv", rows(100..120)).start();
    at_once(&daemon, || {
        put(&daemon, "a.csv", &rows(4..20));
        put(&daemon, "b.csv", &rows(24..40));
    });
    comes_to_fail(&daemon, 2);
    at_once(&daemon, || {
        put(&daemon, "a.csv", &rows(4..20));
        put(&daemon, "c.csv", &rows(101..120));
    });
    daemon.comes_to_answer("/100", "404");
    daemon.answers(&[("/0", "302 /to"), ("/20", "302 /to")]);
}

#[test]
fn the_last_file_of_a_glob_can_be_removed() {
    let daemon = Hopd::new().args(["--links", "s/*.csv"]).file("s/a.csv", "/a,/1").start();
    fs::remove_file(daemon.path("s/a.csv")).unwrap();
    daemon.comes_to_answer("/a", "404");
    comes_to_fail(&daemon, 0);
    put(&daemon, "s/b.csv", "/b,/2");
    daemon.comes_to_answer("/b", "302 /2");
}

#[test]
fn the_last_file_can_leave_the_list_if_something_else_is_served() {
    let hopd = Hopd::new().args(["--config", "hopd.toml", "--static", "static"]);
    let hopd = hopd.file("hopd.toml", "links = ['a.csv']").file("static/default/robots.txt", "x");
    let daemon = hopd.file("a.csv", "/a,/1").start();
    put(&daemon, "hopd.toml", "");
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("/a", "404");
}

#[test]
fn counting_the_losses_of_files_that_share_their_paths_costs_about_what_reading_them_does() {
    const FILES: u32 = 1500;
    // This form is the quickest to read, so that reading does not hide the cost of counting.
    let sheet = format!("source,target\n{}", rows(0..20).replace("/to", "https://n.example/"));
    let cost = |flags: &[&str]| {
        let entry = |n| format!("{{ path = '{n}.csv', hosts = ['h{n}.example'] }},");
        let config = format!("links = [{}]", String::from_iter((0..FILES).map(entry)));
        let hopd =
            Hopd::new().args(["--config", "hopd.toml"]).args(flags).file("hopd.toml", config);
        // No copies can be kept there, so writing them takes no time.
        let hopd = hopd.args(["--state-dir", "hopd.toml/state"]);
        let add = |hopd: Hopd, n| hopd.file(&format!("{n}.csv"), &sheet);
        let daemon = (0..FILES).fold(hopd, add).start();
        let before = daemon.cpu_time();
        daemon.signal(Signal::HUP);
        let reloads = || daemon.metric("file_reloads_total{result=\"ok\"");
        eventually("all are reloaded", || reloads() >= f64::from(FILES));
        daemon.cpu_time() - before
    };
    let (plain, counted) = (cost(&[]), cost(&["--max-removed", "5"]));
    assert!(counted < plain * 3 + Duration::from_millis(100), "{counted:?} against {plain:?}");
}
