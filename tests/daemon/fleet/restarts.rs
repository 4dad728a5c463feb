//! What a start makes of the files that the last run served.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use super::losses::{comes_to_fail, rows};
use crate::support::{Daemon, Hopd};

/// A config file, its files and a state directory, which outlast each daemon.
struct Site(TempDir);

impl Site {
    fn new(files: &[(&str, &str)]) -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::create_dir(site.0.path().join("s")).unwrap();
        for (name, text) in files {
            site.put(name, text);
        }
        site
    }

    fn put(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.0.path().join(from), self.0.path().join(to)).unwrap();
    }

    fn start(&self) -> Daemon {
        let mut hopd = Hopd::new().args(["--config", "hopd.toml", "--state-dir", "state"]);
        hopd.command.current_dir(self.0.path());
        hopd.start()
    }

    fn restart(&self, daemon: Daemon) -> Daemon {
        daemon.stop();
        self.start()
    }
}

fn config(most: &str) -> String {
    format!("max_removed = '{most}'\nlinks = ['s/*.csv']")
}

#[test]
fn a_removal_stays_refused_until_the_limit_is_raised() {
    let site = Site::new(&[
        ("hopd.toml", &config("5")),
        ("s/a.csv", &rows(0..20)),
        ("s/b.csv", &rows(20..40)),
        ("s/z.csv", "/20,/hidden"),
    ]);
    let mut daemon = site.start();
    site.put("s/a.csv", &rows(0..1));
    site.rename("s/b.csv", "away");
    comes_to_fail(&daemon, 2);
    for _ in 0..2 {
        daemon = site.restart(daemon);
        daemon.answers(&[("/19", "302 /to"), ("/20", "302 /to")]);
        daemon.comes_to_log("no longer listed, but still served");
        comes_to_fail(&daemon, 2);
    }
    site.put("hopd.toml", &config("100"));
    daemon.signal(Signal::HUP);
    daemon.comes_to_answer("/19", "404");
    daemon.comes_to_answer("/20", "302 /hidden");
    site.put("hopd.toml", &config("5"));
    let daemon = site.restart(daemon);
    daemon.answers(&[("/19", "404"), ("/39", "404")]);
    comes_to_fail(&daemon, 0);
}

#[test]
fn what_changes_while_hopd_is_stopped_is_judged_as_a_reload() {
    let site = Site::new(&[
        ("hopd.toml", &config("5")),
        ("s/a.csv", &rows(0..20)),
        ("s/b.csv", &rows(20..40)),
    ]);
    site.start().stop();
    site.rename("s/a.csv", "s/c.csv");
    site.put("s/b.csv", &rows(22..41));
    let daemon = site.start();
    daemon.answers(&[("/0", "302 /to"), ("/20", "404"), ("/40", "302 /to")]);
    comes_to_fail(&daemon, 0);
    daemon.stop();

    site.put("s/c.csv", "source,target");
    site.start().answers(&[("/0", "302 /to")]);
    site.put("hopd.toml", "links = ['s/*.csv']");
    site.start().answers(&[("/0", "404")]);
}

#[test]
fn a_refused_loss_of_a_host_stays_refused() {
    let config =
        |hosts| format!("max_removed = '5'\nlinks = [{{ path = 'a.csv', hosts = {hosts} }}]");
    let site =
        Site::new(&[("hopd.toml", &config("['a.example', 'b.example']")), ("a.csv", &rows(0..20))]);
    let mut daemon = site.start();
    site.put("hopd.toml", &config("['a.example']"));
    for _ in 0..2 {
        daemon = site.restart(daemon);
        daemon.answers(&[("b.example/0", "302 /to"), ("c.example/0", "404")]);
    }
}

#[test]
fn a_share_is_taken_of_the_entries_that_there_were_when_it_was_refused() {
    let site = Site::new(&[("hopd.toml", &config("10%")), ("s/a.csv", &rows(0..20))]);
    let daemon = site.start();
    site.put("s/a.csv", &rows(0..10));
    daemon.comes_to_log("it removes 10 of 20 entries");
    for end in [1000, 1001] {
        site.put("s/b.csv", &rows(100..end));
        daemon.comes_to_answer(&format!("/{}", end - 1), "302 /to");
        daemon.answers(&[("/19", "302 /to")]);
    }
    let daemon = site.restart(daemon);
    daemon.comes_to_log("it removes 10 of 20 entries");
    daemon.answers(&[("/19", "302 /to")]);
}

#[test]
fn a_glob_whose_directory_is_missing_is_served_from_its_copies() {
    let site = Site::new(&[("hopd.toml", "links = ['s/*.csv']"), ("s/a.csv", "/a,/1")]);
    let mut daemon = site.start();
    site.put("s/b.csv", "/b,/2");
    daemon.comes_to_answer("/b", "302 /2");
    site.rename("s", "away");
    for _ in 0..2 {
        daemon = site.restart(daemon);
        daemon.answers(&[("/a", "302 /1"), ("/b", "302 /2")]);
        comes_to_fail(&daemon, 2);
    }
    site.put("away/a.csv", "/a,/3");
    site.rename("away", "s");
    daemon.comes_to_answer("/a", "302 /3");
    comes_to_fail(&daemon, 0);
}

#[test]
fn a_daemon_takes_over_no_file_of_another_with_the_same_state_directory() {
    let site = Site::new(&[
        ("hopd.toml", &config("5")),
        ("s/a.csv", &rows(0..20)),
        ("other.csv", "/other,/to"),
    ]);
    let first = site.start();
    let mut second = Hopd::new()
        .args(["--links", "other.csv", "--max-removed", "5", "--state-dir", "state"])
        .env("HOPD_ADMIN_LISTEN", "127.0.0.2:0");
    second.command.current_dir(site.0.path());
    second.start().answers(&[("/other", "302 /to"), ("/19", "404")]);
    site.put("s/a.csv", &rows(0..1));
    site.restart(first).answers(&[("/19", "302 /to"), ("/other", "404")]);
}
