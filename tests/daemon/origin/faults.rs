use std::{
    io::Write,
    net::Shutdown,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use super::{Scripted, answer, configured, crowd, in_front_of};
use crate::support::{eventually, on_both_drivers, pause};

const OK: &str = "HTTP/1.1 200 OK\r\n";

#[test]
pub fn an_origin_that_misbehaves_costs_that_request_and_nothing_else() {
    on_both_drivers(|hopd| {
        let origin = Scripted::new(|target, _, stream| {
            let mut endless = |start: &str, piece: &str, millis| {
                _ = stream.write_all(start.as_bytes());
                while stream.write_all(piece.as_bytes()).is_ok() {
                    pause(millis);
                }
                String::new()
            };
            match target {
                "/stalls" => format!("{OK}Content-Length: 9\r\n\r\nabc"),
                "/drips" => endless(OK, "X", 100),
                "/endless-head" => endless(OK, "X: y\r\n", 0),
                "/endless-body" => endless(&format!("{OK}\r\n"), "0123456789", 0),
                "/endless-chunks" => {
                    endless(&format!("{OK}Transfer-Encoding: chunked\r\n\r\n"), "1\r\nx\r\n", 0)
                }
                "/endless-interim" => endless("", "HTTP/1.1 100 Continue\r\n\r\n", 0),
                "/long-name" => answer(200, &format!("{}: x\r\n", "n".repeat(70_000)), ""),
                "/longer" => answer(200, "", "abc") + "def",
                "/huge" => format!("{OK}Content-Length: 99999999999999999999999\r\n\r\n"),
                "/two-lengths" => answer(200, "Content-Length: 1\r\n", "abc"),
                "/both" => answer(200, "Transfer-Encoding: chunked\r\n", "0\r\n\r\n"),
                "/bare-feed" => "HTTP/1.1 200 OK\n\nabc\r\n\r\n".into(),
                "/no-http" => "SSH-2.0\r\n\r\n".into(),
                "/shorter" => {
                    _ = write!(stream, "{OK}Content-Length: 9\r\n\r\nabc");
                    String::new()
                }
                "/silent" => String::new(),
                _ => answer(200, "", target),
            }
        });
        let daemon =
            configured(hopd, &origin.url, "ttl = '10m'\ntimeout = '2s'\nmax_body = '4KiB'")
                .env("HOPD_REQUEST_TIMEOUT", "1s")
                .start();
        let mut client = daemon.connect();
        let broken = "endless-head endless-body endless-chunks endless-interim long-name longer huge two-lengths both bare-feed no-http shorter silent";
        for (name, status) in
            broken.split(' ').map(|it| (it, 502)).chain([("stalls", 504), ("drips", 504)])
        {
            assert_eq!(client.get(&format!("/{name}")).status, status, "{name}");
            assert_eq!(client.get(&format!("/after-{name}")).body, format!("/after-{name}"));
        }
        assert_eq!(daemon.metric("origin_errors"), 15.0);
    });
}

#[test]
pub fn an_idle_connection_is_not_reused_after_unsolicited_bytes_or_a_close() {
    let spoke = Arc::new(AtomicBool::new(false));
    let has_spoken = Arc::clone(&spoke);
    let origin = Scripted::new(move |target, count, stream| match target {
        "/late-extra" => {
            _ = stream.write_all(answer(200, "", "own").as_bytes());
            pause(300);
            _ = stream.write_all(answer(200, "", "smuggled").as_bytes());
            has_spoken.store(true, SeqCst);
            "\r\n".into()
        }
        "/closes-first" if count == 1 => String::new(),
        "/until-close" => {
            _ = write!(stream, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\n{target}");
            _ = stream.shutdown(Shutdown::Both);
            String::new()
        }
        "/trailer" => {
            format!("{OK}Transfer-Encoding: chunked\r\n\r\n8;x=y\r\n{target}\r\n0\r\nT: v\r\n\r\n")
        }
        _ => answer(200, "", target),
    });
    let daemon = in_front_of(&origin.url, "").start();
    daemon.get("/late-extra");
    eventually("it has spoken", || spoke.load(SeqCst));
    for url in ["/next", "/closes-first", "/trailer", "/until-close"] {
        assert_eq!(daemon.get(url).body, url);
    }
}

#[test]
pub fn the_old_answer_serves_while_the_origin_fails_up_to_the_outage_limit() {
    let origin = Scripted::new(|target, count, _| match (target, count) {
        ("/strict", 1) => answer(200, "Cache-Control: must-revalidate\r\n", "old"),
        ("/shared", 1) => answer(200, "Cache-Control: s-maxage=60\r\n", "old"),
        ("/absent", 1) => answer(404, "", "old"),
        (_, 1) => answer(200, "", "old"),
        ("/broken", _) => "?\r\n\r\n".into(),
        ("/recovers", 2) => answer(429, "", "slow down"),
        ("/recovers", _) => answer(200, "", "new"),
        ("/private", _) => answer(if count == 2 { 200 } else { 500 }, "Set-Cookie: a=b\r\n", "own"),
        _ => answer(500, "Cache-Control: max-age=60\r\n", "error"),
    });
    let daemon = in_front_of(&origin.url, "ttl = '200ms'").env("HOPD_OUTAGE_LIMIT", "6s").start();
    let urls = ["/error", "/broken", "/recovers", "/strict", "/shared", "/absent", "/private"];
    for url in urls.iter() {
        assert_eq!(daemon.get(url).body, "old");
    }
    pause(300);
    assert_eq!(
        urls.map(|url| daemon.get(url).body),
        ["old", "old", "old", "error", "error", "error", "own"]
    );
    assert_eq!(daemon.get("/private").status, 500);
    assert!(crowd(&daemon, "/error", 100).iter().all(|it| it.body == "old"));
    assert!(origin.times("/error") < 20);
    eventually("it recovers", || daemon.get("/recovers").body == "new");
    daemon.comes_to_answer("/broken", "502");
    daemon.comes_to_answer("/error", "500");
    let before = origin.times("/error");
    daemon.get("/error");
    assert!(origin.times("/error") > before, "a 5xx is never cached");
}

#[test]
pub fn a_path_that_stalls_leaves_connections_for_the_others() {
    let origin = Scripted::new(
        |target, _, _| if target == "/healthy" { answer(200, "", "") } else { OK.into() },
    );
    let daemon = in_front_of(&origin.url, "timeout = '10m'").start();
    let mut stalled: Vec<_> = (0..200).map(|_| daemon.connect()).collect();
    stalled
        .iter_mut()
        .enumerate()
        .for_each(|(n, it)| _ = it.send(format!("GET /stalls?{n} HTTP/1.1\r\nHost: h\r\n\r\n")));
    eventually("all are in hand", || daemon.metric("origin_fetches") == 200.0);
    assert_eq!(daemon.get("/healthy").status, 200);
}
