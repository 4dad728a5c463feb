//! `hopd check --compare` with an old server that misbehaves.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use tempfile::TempDir;

use crate::support::Hopd;

/// Sends what `reply` gives for the path, and closes. For `None`, it waits until the client leaves.
fn old_server(reply: fn(&str) -> Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            thread::spawn(move || {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.by_ref().take_while(|it| !it.is_empty()));
                match head.first().and_then(|it| reply(it.split([' ', '?']).nth(1)?)) {
                    Some(text) => _ = (&stream).write_all(text.as_bytes()),
                    None => lines.for_each(drop),
                }
            });
        }
    });
    address
}

#[test]
fn a_request_that_hangs_or_gets_junk_is_a_finding_and_is_not_recorded_as_404() {
    let address = old_server(|path| match path {
        "/hang" => None,
        "/junk" => Some("junk\r\n\r\n"),
        "/half" => Some("HTTP/1.1 302 Found\r\nLoca"),
        "/closed" => Some(""),
        "/empty" => Some("HTTP/1.1 302 Found\r\nLocation:\r\n\r\n"),
        "/fragment" => Some("HTTP/1.1 302 Found\r\nLocation: #a\r\n\r\n"),
        _ => Some("HTTP/1.1 404 Not Found\r\n\r\n"),
    });
    let directory = TempDir::new().unwrap();
    let record = directory.path().join("record").display().to_string();
    let check = || Hopd::call(["check", "l.csv"]).file("l.csv", "/empty,/x\n/fragment,/x");
    let report = check()
        .args(["--compare", &address, "--record", &record, "--replay", "log"])
        .file("log", "/hang\n/junk\n/half\n/closed\n/empty\n/fragment\n/absent\n")
        .run();
    for finding in [
        "/hang answers 404, but no reply in time",
        "/junk answers 404, but a broken reply",
        "/half answers 404, but a broken reply",
        "/empty answers 302 /x, but 302 \"\"",
        "compared: 7, different: 5",
    ] {
        assert!(report.code == 1 && report.stdout.contains(finding), "{finding}: {report:?}");
    }
    let recorded = fs::read_to_string(&record).unwrap();
    assert!(
        recorded.contains("/closed 404") && recorded.matches(" 404").count() == 2,
        "{recorded}"
    );
    let unmet = check().args(["--expect", &record]).run().stdout;
    assert!(
        ["not 302 \"\"", "not 302 \"#a\"", "errors: 2"].iter().all(|it| unmet.contains(it)),
        "{unmet}"
    );
}

#[test]
fn a_server_that_leaves_every_request_waiting_is_given_up() {
    let links = String::from_iter((0..200).map(|it| format!("/{it},/x\n")));
    let check = Hopd::call(["check", "l.csv", "--compare", &old_server(|_| None)]);
    check.file("l.csv", links).run().fails_saying("the old server does not answer");
}
