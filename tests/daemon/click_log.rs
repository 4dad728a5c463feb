//! The click log and `hopd status`, with no database.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{BROWSER, Daemon, Hopd, eventually};

const LINKS: &str = "source,target,status,rules\nPromo,/1\ngone,,410\nr,/1,,\"[{\"\"when\"\": {}, \"\"target\"\": \"\"/2\"\"}]\"";

fn lines(daemon: &Daemon, name: &str, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(daemon.path(name)).unwrap_or_default();
    eventually("the clicks are logged", || read().matches('\n').count() == count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
pub fn each_click_names_the_entry_that_answered_and_no_visitor() {
    let hopd =
        Hopd::new().workers(1).links("l.csv", LINKS).links("_redirects", "\n/old/* /new/:splat");
    let daemon = hopd.args(["--click-log", "clicks.jsonl", "--trusted-proxy", "127.0.0.1"]).start();
    let from = |address| format!("X-Forwarded-For: {address}");
    daemon.visit(
        "/promo?token=secret",
        &[
            BROWSER,
            &from("203.0.113.7"),
            "Referer: https://News.example/private",
            "Accept-Language: de-CH",
        ],
    );
    daemon.connect().request("HEAD", "/promo", &[BROWSER], "");
    daemon.get("/unknown");
    daemon.visit("/old/a?src=QR", &[BROWSER, &from("203.0.113.7")]);
    daemon.visit("/r", &[BROWSER, &from("203.0.113.8")]);
    daemon.get("/gone");

    let clicks = lines(&daemon, "clicks.jsonl", 4);
    let pick = |names: &[&str]| {
        clicks
            .iter()
            .map(|click| names.iter().map(|&name| click[name].clone()).collect::<Value>())
            .collect::<Value>()
    };
    let expected = json!([
        ["l.csv", 2, "/promo", 302, null],
        ["_redirects", 2, "/old/*", 301, null],
        ["l.csv", 4, "/r", 302, "rule 1"],
        ["l.csv", 3, "/gone", 410, null]
    ]);
    assert_eq!(pick(&["file", "line", "source", "status", "served_by"]), expected);
    let expected = json!([
        ["news.example", "de", "Firefox", false],
        ["qr", "", "Firefox", false],
        ["", "", "Firefox", false],
        ["", "", "", true]
    ]);
    assert_eq!(pick(&["referrer_host", "language", "browser", "is_bot"]), expected);
    assert!(
        clicks[0]["visitor_hash"] == clicks[1]["visitor_hash"]
            && clicks[0]["visitor_hash"] != clicks[2]["visitor_hash"]
    );
    assert!(
        ["203.0", "Mozilla", "secret", "private"]
            .iter()
            .all(|raw| !json!(clicks).to_string().contains(raw))
    );
}

#[test]
fn sighup_reopens_the_log_and_a_stop_loses_nothing() {
    let mut daemon =
        Hopd::new().links("l.csv", LINKS).args(["--click-log", "clicks.jsonl"]).start();
    daemon.get("/promo");
    lines(&daemon, "clicks.jsonl", 1);
    fs::rename(daemon.path("clicks.jsonl"), daemon.path("rotated")).unwrap();
    daemon.signal(Signal::HUP);
    eventually("it is reopened", || daemon.path("clicks.jsonl").exists());
    (0..100).for_each(|_| _ = daemon.get("/promo"));
    daemon.signal(Signal::TERM);
    assert!(daemon.wait().success());
    lines(&daemon, "clicks.jsonl", 100);
    lines(&daemon, "rotated", 1);
}

#[test]
fn a_full_disk_or_a_stalled_reader_stops_no_redirect() {
    for log in ["/dev/full", "-"] {
        let mut hopd = Hopd::new().links("l.csv", LINKS).args(["--click-log", log]);
        hopd.command.stdout(Stdio::piped());
        let daemon = hopd.start();
        let mut client = daemon.connect();
        eventually("drops are counted", || {
            assert!((0..200).all(|_| client.get("/promo").status == 302));
            daemon.metric("clicks_dropped_total{from=\"log\"") > 0.0
        });
        daemon.comes_to_log("clicks have been dropped");
        daemon.stop();
    }
}

#[test]
pub fn status_shows_the_redirects_that_were_forgotten() {
    let daemon = Hopd::new().workers(4).links("l.csv", LINKS).start();
    (0..30).for_each(|_| _ = daemon.get("/forgotten?secret"));
    (0..20).for_each(|_| _ = daemon.get("/\u{9b}2J"));
    let mut scanner = daemon.connect();
    (0..3000).for_each(|n| _ = scanner.get(&format!("/scan{n}")));
    let status = |flags: &[&str]| {
        Hopd::call(["status", "--admin-listen", &daemon.admin.to_string()]).args(flags).run()
    };
    let json = status(&["--json"]).json();
    assert_eq!(
        (&json["unknown_paths"][0]["path"], &json["file_entries"], &json["driver"]),
        (&json!("/forgotten"), &json!(3), &daemon.serving["driver"])
    );
    let text = status(&[]).ok();
    assert!(text.contains("/\\u009b2J") && !text.contains("secret"), "{text}");
    Hopd::call(["status", "--admin-listen", &daemon.address.to_string()])
        .run()
        .fails_saying("no hopd answers");
}
