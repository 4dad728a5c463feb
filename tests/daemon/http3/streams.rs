//! Requests that are unusual, wrong or slow.

use quinn_proto::Dir;

use super::{
    raw::{Outcome::*, *},
    *,
};
use crate::{origin::Scripted, support::eventually};

#[test]
fn each_mistake_in_a_request_ends_what_the_rfc_says() {
    let daemon = serving(Hopd::new()).start();
    let (get, post) =
        (|headers| head("GET", "/a", headers), |headers| head("POST", "/post", headers));
    let (data, trailers) = (|| frame(DATA, b"ab"), || frame(HEADERS, b"\0\0\x21x\x01y"));
    let many = [("x", "y"); 200];
    for (frames, expected) in [
        (vec![frame(0x21, b"?"), get(&[]), frame(0x21, b"")], Status(302)),
        (vec![post(&[("content-length", "4")]), data(), data(), trailers()], Status(307)),
        (vec![get(&[(":authority", "TOO.example:443")])], Status(302)),
        (vec![get(&[(":authority", "other.example")])], Status(421)),
        (vec![get(&[("x", "a\r\nb")])], Status(400)),
        (vec![get(&many)], Status(431)),
        (vec![frame(HEADERS, &[0; 70_000])], Status(431)),
        (vec![frame(HEADERS, &[&[0, 0][..], &[0xfa; 2000]].concat())], Status(431)),
        (vec![post(&[]), frame(DATA, &[0; 100_000])], Status(413)),
        (vec![], Reset(0x10d)),
        (vec![get(&[("connection", "close")])], Reset(0x10e)),
        (vec![get(&[("Upper", "case")])], Reset(0x10e)),
        (vec![post(&[("content-length", "3")]), data()], Reset(0x10e)),
        (vec![data()], Closed(0x105)),
        (vec![get(&[]), frame(4, b"")], Closed(0x105)),
        (vec![post(&[]), trailers(), data()], Closed(0x105)),
        (vec![get(&[]), vec![DATA, 5, 0]], Closed(0x106)),
        (vec![frame(HEADERS, b"\x01\0\x80")], Closed(0x200)),
    ] {
        let mut client = RawClient::connect(&daemon);
        assert_eq!(
            client.ask(&frames.concat()),
            expected,
            "{:.80}",
            frames.concat().escape_ascii().to_string()
        );
        assert!(matches!(expected, Closed(_)) || client.get("/a") == Status(302));
    }
    assert_eq!(cut(&daemon, "http3"), 5.0);
}

#[test]
fn each_mistake_on_a_one_way_stream_closes_the_connection() {
    let daemon = serving(Hopd::new()).start();
    let cases: [(&[&[u8]], u64); 9] = [
        (&[b"\0\x04\0", b"\0"], 0x103),
        (&[b"\x01"], 0x103),
        (&[b"\0\x04\0\x04\0"], 0x105),
        (&[b"\0\x04\0\x01\0"], 0x105),
        (&[b"\0\x04\x01\x06"], 0x106),
        (&[b"\0\x04\0\x03\x01\0"], 0x108),
        (&[b"\0\x04\x02\x02\0"], 0x109),
        (&[b"\0\x07\x01\0"], 0x10a),
        (&[b"\x02\x20\x3f\x01"], 0x201),
    ];
    for (streams, code) in cases {
        let mut client = RawClient::connect(&daemon);
        for bytes in streams.iter() {
            client.open(Dir::Uni, bytes);
        }
        assert_eq!(client.until_ended(), Closed(code), "{streams:?}");
    }
    let mut client = RawClient::connect(&daemon);
    for _ in 0..20 {
        let extension = client.open(Dir::Uni, b"\x21anything");
        client.finish(extension);
    }
    let control = client.open(Dir::Uni, b"\0\x04\x02\x21\0\x21\x01?");
    assert_eq!(client.get("/a"), Status(302));
    client.finish(control);
    assert_eq!(client.until_ended(), Closed(0x104));
}

#[test]
fn a_client_that_expects_100_gets_it() {
    let daemon = serving(Hopd::new()).start();
    let mut client = RawClient::connect(&daemon);
    let id = client.open(Dir::Bi, &head("POST", "/post", &[("expect", "100-continue")]));
    client.until(|it| (it.statuses(id) == [100]).then_some(()));
    client.write(id, &frame(DATA, b"body"));
    client.finish(id);
    assert_eq!(client.outcome(id), Status(307));
}

#[test]
fn a_request_that_waits_delays_no_other_and_outlasts_a_stop() {
    let (origin, release) =
        Scripted::held("HTTP/1.1 301 Moved\r\nLocation: /o\r\nContent-Length: 0\r\n\r\n".into());
    let mut daemon = serving(Hopd::new()).args(["--origin", &origin.url]).start();
    let mut client = RawClient::connect(&daemon);
    let waiting = client.open(Dir::Bi, &head("GET", "/slow", &[]));
    client.finish(waiting);
    assert_eq!(client.get("/a"), Status(302));

    daemon.signal(rustix::process::Signal::TERM);
    client.until(|it| it.has_goaway().then_some(()));
    eventually("new requests are rejected", || client.get("/a") == Reset(0x10b));
    drop(release);
    assert_eq!(client.outcome(waiting), Status(301));
    assert_eq!(client.until_ended(), Closed(NO_ERROR));
    assert!(daemon.wait().success());
}

#[test]
fn slow_requests_unfinished_handshakes_and_idle_connections_are_ended() {
    let daemon =
        serving(Hopd::new()).args(["--request-timeout", "1s", "--idle-timeout", "2s"]).start();
    let _silent = RawClient::start(daemon.quic(), config(&daemon));
    let mut slow = RawClient::connect(&daemon);
    let id = slow.open(Dir::Bi, &head("POST", "/post", &[]));
    assert_eq!(slow.outcome(id), Reset(REQUEST_CANCELLED));
    assert_eq!(slow.until_ended(), Closed(NO_ERROR));

    let mut pinging = RawClient::connect(&daemon);
    let ended = pinging.until(|it| {
        it.quic.ping();
        it.ending()
    });
    assert_eq!(ended, Closed(NO_ERROR));
    assert_eq!([cut(&daemon, "slow"), cut(&daemon, "idle")], [2.0, 1.0]);
}

#[test]
fn the_access_log_names_the_protocol_and_the_scheme() {
    let daemon = serving(Hopd::new()).args(["--access-log", "log"]).start();
    assert_eq!(RawClient::connect(&daemon).get("/a"), Status(302));
    let log = || std::fs::read_to_string(daemon.path("log")).unwrap();
    eventually("the line is written", || log().ends_with('\n'));
    let line: serde_json::Value = serde_json::from_str(&log()).unwrap();
    assert_eq!(
        [&line["protocol"], &line["scheme"], &line["location"]],
        ["HTTP/3.0", "https", "/1"]
    );
}

#[test]
fn a_client_may_finish_sending_a_request_that_was_rejected() {
    let daemon = serving(Hopd::new()).start();
    let (mut client, body) = (RawClient::connect(&daemon), frame(DATA, &[0; 300_000]));
    let id = client.open(Dir::Bi, &[&head("POST", "/post", &[]), &body[..20_000]].concat());
    assert_eq!(client.outcome(id), Status(413));
    client.write(id, &body[20_000..]);
    assert_eq!(client.quic.send_stream(id).finish(), Ok(()));
    assert_eq!(client.get("/a"), Status(302));
}

#[test]
fn a_rejected_request_is_not_read_without_end() {
    let daemon = serving(Hopd::new()).start();
    let (mut client, body) = (RawClient::connect(&daemon), frame(DATA, &vec![0; 8 << 20]));
    let id = client.open(Dir::Bi, &[head("POST", "/post", &[]), body].concat());
    assert_eq!(client.outcome(id), Status(413));
    assert_eq!(client.quic.send_stream(id).stopped(), Ok(Some(0x100_u32.into())));
    assert_eq!(client.get("/a"), Status(302));
}
