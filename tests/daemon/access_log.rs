use std::{fs, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Client, Daemon, Hopd, eventually};

fn logging(args: &[&str]) -> Daemon {
    Hopd::new()
        .links("links.csv", "/a,https://new.example/1\n/b/*,/a")
        .args(["--access-log", "log"])
        .args(args)
        .start()
}

fn lines(daemon: &Daemon, count: usize) -> Vec<String> {
    let read = || fs::read_to_string(daemon.path("log")).unwrap_or_default();
    eventually("the lines are written", || read().matches('\n').count() >= count);
    read().lines().map(str::to_owned).collect()
}

const HOSTILE: &[u8] = b"GET /\"\\?a=\"b HTTP/1.0\r\nReferer: \xff\"\xc2\x9b\t\xe2\x80\xae\r\nUser-Agent: \" \"\r\n\r\n";

#[test]
fn each_request_is_a_line_of_json_with_no_visitor_and_no_signature() {
    let daemon = logging(&[]);
    Client::connect_http2(daemon.address).request(
        "GET",
        "Go.example/a?sig=secret&x=1",
        &["Referer: https://r.example/?sig=secret", "User-Agent: agent"],
        "",
    );
    let mut line: Value = serde_json::from_str(&lines(&daemon, 1)[0]).unwrap();
    let at: jiff::Timestamp = line["at"].take().as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(at).as_secs().abs() < 60);
    let expected = json!({
        "at": null, "protocol": "HTTP/2.0", "method": "GET", "scheme": "http", "host": "Go.example", "path": "/a", "query": "sig=-&x=1",
        "referrer": "https://r.example/?sig=-", "status": 302, "location": "https://new.example/1?sig=-&x=1",
        "source": "/a", "tier": "file", "file": "links.csv", "line": 1,
    });
    assert_eq!(line, expected);

    fs::rename(daemon.path("log"), daemon.path("log.1")).unwrap();
    daemon.signal(Signal::HUP);
    eventually("the log is reopened", || daemon.path("log").exists());
    daemon.connect().send(HOSTILE).response();
    lines(&daemon, 1);
    daemon.connect().send("nonsense\r\n\r\n").response();
    let text = lines(&daemon, 2);
    assert!(text.concat().bytes().all(|it| (b' '..=b'~').contains(&it)), "{text:?}");
    let [hostile, rejected]: [Value; 2] = [0, 1].map(|it| serde_json::from_str(&text[it]).unwrap());
    assert_eq!(
        [&hostile["path"], &hostile["referrer"], &hostile["source"]],
        ["/\"\\", "%FF\"\u{9b}\t\u{202e}", ""]
    );
    assert_eq!(rejected["status"], 400);
}

#[test]
fn goaccess_reads_the_combined_format_with_or_without_visitors() {
    for (flags, start) in [
        (&[][..], "0.0.0.0 - - ["),
        (&["--access-log-visitors", "--trusted-proxy", "127.0.0.1"], "192.0.2.1 - - ["),
    ] {
        let daemon = logging(&[&["--access-log-format", "combined"], flags].concat());
        daemon.visit("/a", &["X-Forwarded-For: 192.0.2.1", "User-Agent: agent"]);
        let first = lines(&daemon, 1).remove(0);
        assert!(
            first.starts_with(start) && first.contains("\"agent\"") != flags.is_empty(),
            "{first}"
        );
        daemon.connect().send(HOSTILE).response();
        daemon.connect().send("nonsense\r\n\r\n").response();
        lines(&daemon, 3);
        let mut goaccess = Command::new("goaccess");
        goaccess
            .args(["--no-global-config", "--log-format=COMBINED", "-o", "json", "log"])
            .current_dir(daemon.path(""));
        let report: Value =
            serde_json::from_str(&String::from_utf8_lossy(&goaccess.output().unwrap().stdout))
                .unwrap();
        assert_eq!(
            [&report["general"]["valid_requests"], &report["general"]["failed_requests"]],
            [3, 0]
        );
    }
}

#[test]
fn a_log_that_nobody_reads_loses_lines_and_delays_no_request() {
    let mut hopd = Hopd::new().links("links.csv", "/a,/b").args(["--access-log", "-"]);
    let (_unread, pipe) = std::io::pipe().unwrap();
    hopd.command.stdout(pipe);
    let daemon = hopd.start();
    let (mut client, url) = (daemon.connect(), format!("/a?{}", "x".repeat(15_000)));
    (0..400).for_each(|_| assert_eq!(client.get(&url).status, 302));
    assert!(daemon.metric("access_log_lines_dropped_total") > 0.0);
    daemon.stop();
}

#[test]
fn hopds_own_logs_can_be_replayed() {
    for format in ["json", "combined"] {
        let daemon = logging(&["--access-log-format", format, "--click-log", "clicks"]);
        daemon.answers(&[("h.example/b/x", "302 /a"), ("h.example/lost", "404")]);
        lines(&daemon, 2);
        eventually("the click is logged", || {
            fs::metadata(daemon.path("clicks")).unwrap().len() > 0
        });
        let check = |flag, log| {
            Hopd::call(["check", flag])
                .args([daemon.path(log), daemon.path("links.csv")])
                .run()
                .stdout
        };
        assert!(
            check("--replay", "log")
                .contains("http://h.example/lost is not found (requests: 1, already 404")
        );
        assert!(!check("--unused", "log").contains("not used"));
        let unused = check("--unused", "clicks");
        assert!(
            unused.contains(":1: warning: /a was not used") && !unused.contains("/b/* was"),
            "{unused}"
        );
        let status = Hopd::call(["status", "--json", "--admin-listen", &daemon.admin.to_string()])
            .run()
            .json();
        assert_eq!(
            status["unknown_paths"],
            json!([{"host": "h.example", "path": "/lost", "requests": 1}])
        );
    }
}
