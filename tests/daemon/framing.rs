//! Raw requests against RFC 9112.

use crate::support::{Daemon, Hopd, on_both_drivers, pause};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Then {
    Open,
    Closed,
}
use Then::{Closed, Open};

const GET: &str = "GET /a HTTP/1.1\r\nHost: h\r\n";
const POST: &str = "POST /any HTTP/1.1\r\nHost: h\r\n";
const CHUNKED: &str = "POST /any HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n";

fn start(hopd: Hopd) -> Daemon {
    hopd.links("l.csv", "source,target,status\na,/1,\nany,/2,307\nhttp://named.example/n,/3,")
        .start()
}

#[rustfmt::skip]
fn cases() -> Vec<(&'static str, String, u16, Then)> {
    let many = |count| "X: y\r\n".repeat(count);
    let long = |len| "x".repeat(len);
    vec![
        ("plain", format!("{GET}\r\n"), 302, Open),
        ("2.2 an empty line first", format!("\r\n{GET}\r\n"), 302, Open),
        ("2.2 bare LF first", format!("\n{GET}\r\n"), 400, Closed),
        ("2.2 bare LF after the request line", "GET /a HTTP/1.1\nHost: h\r\n\r\n".into(), 400, Closed),
        ("2.2 bare LF between headers", format!("{GET}A: b\nC: d\r\n\r\n"), 400, Closed),
        ("2.2 bare LF ends the head", format!("{GET}\n"), 400, Closed),
        ("2.2 bare LF throughout", "GET /a HTTP/1.0\n\n".into(), 400, Closed),
        ("2.2 bare CR", format!("{GET}A: b\rC: d\r\n\r\n"), 400, Closed),
        ("2.2 space before the first header", "GET /a HTTP/1.1\r\n Host: h\r\n\r\n".into(), 400, Closed),
        ("2.3 lower-case version", "GET /a http/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("2.3 no version", "GET /a\r\n\r\n".into(), 400, Closed),
        ("2.3 HTTP/2 in a request line", "GET /a HTTP/2.0\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("2.3 not quite the preface of HTTP/2", "PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n".into(), 400, Closed),
        ("3 two spaces", "GET  /a HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("3 a TLS handshake", "\x16\x03\x01\x02\x00\x01".into(), 400, Closed),
        ("3.1 methods have a case", "get /a HTTP/1.1\r\nHost: h\r\n\r\n".into(), 405, Open),
        ("3.2 no Host", "GET /a HTTP/1.1\r\n\r\n".into(), 400, Closed),
        ("3.2 two Hosts", format!("{GET}host: h\r\n\r\n"), 400, Closed),
        ("3.2 a list as Host", "GET /a HTTP/1.1\r\nHost: h, i\r\n\r\n".into(), 400, Closed),
        ("3.2 a path in Host", "GET /a HTTP/1.1\r\nHost: h/a\r\n\r\n".into(), 400, Closed),
        ("3.2 an empty Host", "GET /a HTTP/1.1\r\nHost:\r\n\r\n".into(), 302, Open),
        ("3.2 no leading slash", "GET a HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("3.2 a fragment", "GET /a?b#c HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("3.2 NUL in the target", "GET /a\0 HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("3.2.2 absolute form beats Host", "GET http://named.example/n HTTP/1.1\r\nHost: h\r\n\r\n".into(), 302, Open),
        ("3.2.2 and Host is then ignored", "GET http://h/n HTTP/1.1\r\nHost: named.example\r\n\r\n".into(), 404, Open),
        ("3.2.2 userinfo", "GET http://u@h/a HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("3.2.3 CONNECT", "CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n".into(), 405, Open),
        ("3.2.4 OPTIONS *", "OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n".into(), 405, Open),
        ("3.2.4 GET *", "GET * HTTP/1.1\r\nHost: h\r\n\r\n".into(), 400, Closed),
        ("5.1 space before the colon", format!("{GET}A : b\r\n\r\n"), 400, Closed),
        ("5.2 a folded line", format!("{GET}A: b\r\n c\r\n\r\n"), 400, Closed),
        ("6.1 both framings", format!("{POST}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"), 400, Closed),
        ("6.1 chunked in 1.0", "POST /any HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n".into(), 400, Closed),
        ("6.1 chunked twice", format!("{POST}Transfer-Encoding: chunked, chunked\r\n\r\n"), 400, Closed),
        ("6.1 an unknown coding", format!("{POST}Transfer-Encoding: gzip, chunked\r\n\r\n"), 501, Closed),
        ("6.3 chunked is not last", format!("{POST}Transfer-Encoding: chunked, gzip\r\n\r\n"), 400, Closed),
        ("6.3 conflicting lengths", format!("{POST}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"), 400, Closed),
        ("6.3 a list of lengths", format!("{POST}Content-Length: 1, 2\r\n\r\nab"), 400, Closed),
        ("6.3 a signed length", format!("{POST}Content-Length: +1\r\n\r\na"), 400, Closed),
        ("6.3 an empty length", format!("{POST}Content-Length:\r\n\r\n"), 400, Closed),
        ("6.3 a body that looks like a request", format!("{GET}Content-Length: 19\r\n\r\nGET /x HTTP/1.0\r\n\r\n"), 302, Open),
        ("7.1 chunks", format!("{CHUNKED}3;x=y\r\na\nc\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\n"), 307, Open),
        ("7.1 no size", format!("{CHUNKED}\r\n\r\n"), 400, Closed),
        ("7.1 a 0x size", format!("{CHUNKED}0x1\r\na\r\n0\r\n\r\n"), 400, Closed),
        ("7.1 bare LF in an extension", format!("{CHUNKED}1;x\na\r\n0\r\n\r\n"), 400, Closed),
        ("7.1 more data than the size", format!("{CHUNKED}1\r\nab\r\n0\r\n\r\n"), 400, Closed),
        ("7.1 a request as trailer", format!("{CHUNKED}0\r\n{GET}\r\n"), 400, Closed),
        ("9.3 HTTP/1.0 closes", "GET /a HTTP/1.0\r\n\r\n".into(), 302, Closed),
        ("9.3 unless asked", "GET /a HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n".into(), 302, Open),
        ("9.6 nothing after close", format!("{GET}Connection: TE, close\r\n\r\n{GET}\r\n"), 302, Closed),
        ("the longest target", format!("GET /{} HTTP/1.1\r\nHost: h\r\n\r\n", long(16_383)), 404, Open),
        ("a longer target", format!("GET /{} HTTP/1.1\r\nHost: h\r\n\r\n", long(16_384)), 414, Closed),
        ("a target without end", format!("GET /{}", long(200_000)), 414, Closed),
        ("the longest head", format!("{GET}X: {}\r\n\r\n", long(65_536 - GET.len() - 7)), 302, Open),
        ("a longer head", format!("{GET}X: {}\r\n\r\n", long(65_537 - GET.len() - 7)), 431, Closed),
        ("a header name without end", format!("{GET}{}", long(70_000)), 431, Closed),
        ("the most headers", format!("{GET}{}\r\n", many(127)), 302, Open),
        ("more headers", format!("{GET}{}\r\n", many(128)), 431, Closed),
        ("the longest body", format!("{POST}Content-Length: 16384\r\n\r\n{}", long(16_384)), 307, Open),
        ("a longer body", format!("{POST}Content-Length: 16385\r\n\r\n"), 413, Closed),
        ("a length past 64 bits", format!("{POST}Content-Length: 18446744073709551617\r\n\r\n"), 413, Closed),
        ("a longer chunk", format!("{CHUNKED}4001\r\n"), 413, Closed),
        ("an extension without end", format!("{CHUNKED}1;{}", long(100_000)), 413, Closed),
    ]
}

fn check(daemon: &Daemon, (name, _, status, then): &(&str, String, u16, Then), pieces: &[&[u8]]) {
    let mut client = daemon.connect();
    for piece in pieces {
        client.send(piece);
        if pieces.len() > 1 {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    }
    let response = client.response();
    assert_eq!(response.status, *status, "{name}");
    assert_eq!(response.header("connection") == Some("close"), *then == Closed, "{name}");
    match then {
        Open => assert_eq!(client.get("/a").summary(), "302 /1", "{name}"),
        Closed => assert!(client.is_closed(), "{name}"),
    }
}

#[test]
fn each_raw_request_gets_its_status_and_its_connection_fate() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        for case in cases() {
            check(&daemon, &case, &[case.1.as_bytes()]);
        }
    });
}

#[test]
fn a_request_split_at_any_byte_gets_the_same_answer() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        // The 9.6 case is only sent whole, because a client that keeps writing after `Connection:
        // close` may get a reset.
        for case in cases().iter().filter(|case| case.1.len() < 200 && !case.0.starts_with("9.6")) {
            let bytes = case.1.as_bytes();
            check(&daemon, case, &bytes.chunks(1).collect::<Vec<_>>());
            for at in (1..bytes.len()).filter(|_| case.3 == Open) {
                check(&daemon, case, &[&bytes[..at], &bytes[at..]]);
            }
        }
    });
}

#[test]
fn a_long_pipeline_is_answered_in_order() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut client = daemon.connect();
        let mut writer = client.stream().try_clone().unwrap();
        let requests: String =
            (0..5000).map(|n| format!("GET /a?{n} HTTP/1.1\r\nHost: h\r\n\r\n")).collect();
        std::thread::spawn(move || std::io::Write::write_all(&mut writer, requests.as_bytes()));
        for n in 0..5000 {
            assert_eq!(client.response().summary(), format!("302 /1?{n}"));
        }
    });
}

#[test]
fn a_batch_is_answered_in_one_write() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut client = daemon.connect();
        client.send(format!("{GET}X: {}\r\n\r\n", "x".repeat(400)).repeat(16));
        let mut first_segment = [0; 8192];
        let len = client.stream().peek(&mut first_segment).unwrap();
        assert_eq!(String::from_utf8_lossy(&first_segment[..len]).matches("302 Found").count(), 16);
    });
}

#[test]
fn a_client_that_expects_continue_gets_it_once() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut client = daemon.connect();
        client.send(format!("{POST}Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"));
        assert_eq!(client.response().status, 100);
        client.send("a");
        pause(10);
        assert_eq!(client.send("b").response().status, 307);
    });
}

#[test]
fn a_client_that_half_closes_still_gets_its_answers() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut client = daemon.connect();
        client
            .send(format!("{GET}\r\n{GET}\r\n"))
            .stream()
            .shutdown(std::net::Shutdown::Write)
            .unwrap();
        assert_eq!([client.response().status, client.response().status], [302, 302]);
        assert!(client.is_closed());
    });
}
