//! Each limit on an HTTP/2 connection: up to it a client is served, and past it only that client's
//! connection ends.

use super::*;
use crate::support::{
    eventually,
    http2::{
        CONTINUATION, DATA, END_HEADERS, END_STREAM, Event, HEADERS, PING, PRIORITY, RST_STREAM,
        SETTINGS, WINDOW_UPDATE, frame,
    },
    on_both_drivers, pause,
};

/// Runs `abuse`, and checks that it ends that connection with `code` and harms no other.
#[track_caller]
fn ends_with(daemon: &Daemon, code: u32, abuse: impl FnOnce(&mut Http2Client)) {
    let (mut bystander, mut client) = (connect(daemon), connect(daemon));
    let cut = || daemon.metric("connections_cut_total{reason=\"http2\"}");
    let before = cut();
    assert_eq!([bystander.get("/a").status, client.get("/a").status], [302; 2]);
    abuse(&mut client);
    assert_eq!(client.goaway().1, code);
    client.until_closed();
    assert_eq!(bystander.get("/a").status, 302);
    eventually("it is counted", || cut() == before + 1.0);
}

#[test]
fn a_flood_of_frames_that_ask_for_nothing_ends_the_connection() {
    on_both_drivers(|hopd| {
        let daemon = with_links(hopd).start();
        for (allowed, one) in [
            (90, frame(PING, 0, 0, &[0; 8])),
            (90, frame(SETTINGS, 0, 0, &[])),
            (990, frame(RST_STREAM, 0, 1, &CANCEL.to_be_bytes())),
            (990, frame(DATA, 0, 3, &[])),
            (990, frame(DATA, 8, 3, &[2, 0, 0])),
            (990, frame(PRIORITY, 0, 9, &[0; 5])),
            (990, frame(WINDOW_UPDATE, 0, 1, &[0, 0, 0, 1])),
            (990, frame(0x77, 0, 0, b"unknown")),
        ] {
            ends_with(&daemon, ENHANCE_YOUR_CALM, |client| {
                assert_eq!(client.start("POST", "/post", &[]), 3);
                client.send(one.repeat(allowed));
                assert_eq!(client.get("/a").status, 302, "{one:?}");
                // Twice the limit, in case the count starts again in the middle.
                client.send(one.repeat(allowed * 5 / 2));
            });
        }
    });
}

#[test]
fn opening_and_resetting_streams_ends_the_connection_but_a_balancers_share_of_resets_does_not() {
    let daemon = with_links(Hopd::new()).start();
    let open = |client: &mut Http2Client, count: usize, reset_every: usize| {
        let streams = (0..count).flat_map(|n| {
            let (id, request) = client.encode_request("GET", "/a", &[]);
            let reset =
                (n % reset_every == 0).then(|| frame(RST_STREAM, 0, id, &CANCEL.to_be_bytes()));
            [request, reset.unwrap_or_default()].concat()
        });
        let frames: Vec<u8> = streams.collect();
        client.send(frames);
    };
    ends_with(&daemon, ENHANCE_YOUR_CALM, |client| open(client, 3000, 1));

    let mut balancer = connect(&daemon);
    for _ in 0..20 {
        open(&mut balancer, 500, 5);
        assert_eq!(balancer.get("/a").status, 302);
    }
}

#[test]
fn a_head_may_come_in_65_frames_and_no_more() {
    let daemon = with_links(Hopd::new()).start();
    let in_pieces = |client: &mut Http2Client, continuations: usize| {
        let (id, whole) = client.encode_request("GET", "/a", &[]);
        client.send(frame(HEADERS, END_STREAM, id, &[]));
        client.send(frame(CONTINUATION, 0, id, &[]).repeat(continuations - 1));
        client.send(frame(CONTINUATION, END_HEADERS, id, &whole[9..]));
        id
    };
    ends_with(&daemon, ENHANCE_YOUR_CALM, |client| {
        let id = in_pieces(client, 64);
        assert_eq!(client.response(id).status, 302);
        in_pieces(client, 65);
    });
}

#[test]
fn an_oversized_head_gets_431_and_the_streams_before_it_still_finish() {
    let daemon = with_links(Hopd::new()).start();
    let (large, repeated) = ("x".repeat(60_000), "x".repeat(3000));
    // The second head is only a few kilobytes when it is compressed.
    for headers in [vec![("a", &large[..]), ("b", &large)], vec![("x-a", &repeated[..]); 30]] {
        ends_with(&daemon, ENHANCE_YOUR_CALM, |client| {
            let fits = client.start("GET", "/a", &[("cookie", &large)]);
            assert_eq!(client.response(fits).status, 302);
            let earlier = client.start("POST", "/post", &[]);
            let oversized = client.start("GET", "/a", &headers);
            assert_eq!(client.response(oversized).status, 431);
            client.start("GET", "/a", &[]);
            client.send(frame(DATA, END_STREAM, earlier, b"body"));
            assert_eq!(client.response(earlier).status, 307);
        });
    }
}

#[test]
fn the_limits_of_http1_give_the_same_statuses_and_end_only_their_stream() {
    let daemon = with_links(Hopd::new()).start();
    let mut client = connect(&daemon);
    let long_path = format!("/{}", "a".repeat(16_384));
    for (method, path, headers, status) in [
        ("GET", &long_path[..16_384], vec![], 404),
        ("GET", &long_path, vec![], 414),
        ("GET", "/a", vec![("x", "y"); 127], 302),
        ("GET", "/a", vec![("x", "y"); 128], 431),
        ("GET", "/a", vec![("cookie", "a=b"); 500], 302),
        ("POST", "/post", vec![("content-length", "16385")], 413),
        ("POST", "/post", vec![("content-length", "-1")], 400),
        ("GET", "/a b", vec![], 400),
        ("GET", "/a#b", vec![], 400),
        ("GET", "a", vec![], 400),
        ("G T", "/a", vec![], 400),
        ("GET", "/a", vec![("host", "other.example")], 400),
        ("GET", "/a", vec![("x", "y\r\nX-Forwarded-For: 192.0.2.1")], 400),
        (
            "OPTIONS",
            "*",
            vec![],
            daemon.connect().send("OPTIONS * HTTP/1.0\r\n\r\n").response().status,
        ),
    ] {
        let id = client.start(method, path, &headers);
        assert_eq!(client.response(id).status, status, "{method} {path:.20} {:?}", headers.first());
    }

    let id = client.start("POST", "/post", &[]);
    client.send(frame(DATA, 0, id, &[0; 10_000]).repeat(110));
    assert_eq!((client.response(id).status, client.reset(id)), (413, NO_ERROR));
    for name in ["X", "a:b", "a\r\nb", "", "connection"] {
        let id = client.start("GET", "/a", &[(name, "y")]);
        assert_eq!(client.reset(id), PROTOCOL_ERROR, "{name:?}");
    }
    assert_eq!(client.get("/a").status, 302);
}

#[test]
fn a_client_may_have_128_open_streams() {
    let daemon = with_links(Hopd::new()).start();
    ends_with(&daemon, PROTOCOL_ERROR, |client| {
        (0..127).for_each(|_| _ = client.start("POST", "/post", &[]));
        assert_eq!(client.get("/a").status, 302);
        (0..2).for_each(|_| _ = client.start("POST", "/post", &[]));
    });

    // A client that has not heard of the limit yet is told to try again.
    let mut early = connect(&daemon);
    let streams: Vec<_> = (0..129).map(|_| early.start("POST", "/post", &[])).collect();
    assert_eq!(early.reset(streams[128]), REFUSED_STREAM);
    early.send(frame(DATA, END_STREAM, streams[128], b"x"));
    early.send(frame(DATA, END_STREAM, streams[0], b"x"));
    assert_eq!(early.response(streams[0]).status, 307);
}

#[test]
fn a_client_that_never_opens_its_window_or_ends_its_request_is_cut_off() {
    on_both_drivers(|hopd| {
        let daemon = with_links(hopd).args(["--request-timeout", "300ms"]).start();
        let mut bystander = connect(&daemon);
        assert_eq!(bystander.get("/a").status, 302);
        for method in ["GET", "POST"] {
            let [mut silent, mut busy] =
                [(); 2].map(|()| Http2Client::with_window(daemon.address, 0));
            let [stuck, _] = [&mut silent, &mut busy].map(|it| it.start(method, "/unknown", &[]));
            // Redirects have no body, so they need no window.
            for _ in 0..10 {
                busy.start("GET", "/a", &[]);
                pause(50);
            }
            for mut client in [silent, busy] {
                assert_eq!(client.goaway().1, NO_ERROR);
                assert_eq!(client.reset(stuck), CANCEL);
                client.until_closed();
                assert_eq!(client.data_bytes, 0);
            }
        }
        assert_eq!(bystander.get("/a").status, 302);
    });
}

#[test]
fn a_stalled_stream_does_not_shorten_the_time_of_a_later_one() {
    on_both_drivers(|hopd| {
        let daemon = with_links(hopd).args(["--request-timeout", "3s"]).start();
        let mut client = connect(&daemon);
        let stalled = client.start("POST", "/post", &[]);
        pause(2000);
        let later = client.start("POST", "/post", &[]);
        assert_eq!(client.reset(stalled), CANCEL);
        assert_eq!(client.send(frame(DATA, END_STREAM, later, b"x")).response(later).status, 307);
    });
}

#[test]
fn an_idle_connection_gets_goaway_even_if_it_sends_pings() {
    on_both_drivers(|hopd| {
        let daemon = with_links(hopd).args(["--idle-timeout", "400ms"]).start();
        for pings in [0, 12] {
            let mut client = connect(&daemon);
            assert_eq!(client.get("/a").status, 302);
            for _ in 0..pings {
                pause(100);
                client.send(frame(PING, 0, 0, &[0; 8]));
            }
            assert_eq!(client.goaway(), (1, NO_ERROR));
            let answered = client.until_closed().iter().filter(|it| **it == Event::PingAck).count();
            assert!(answered <= 4, "{answered}");
        }
    });
}

#[test]
fn responses_that_are_not_read_hold_a_bounded_amount_of_memory() {
    let page = "x".repeat(1 << 20);
    let daemon = with_links(Hopd::new()).file("p/404.html", &page).args(["--pages", "p"]).start();
    let mut client = Http2Client::with_window(daemon.address, 0);
    let streams: Vec<_> = (0..100).map(|_| client.start("GET", "/unknown", &[])).collect();
    client.round_trip();
    assert_eq!(daemon.metric("requests_total"), 4.0);
    for &id in &streams {
        client.send(frame(WINDOW_UPDATE, 0, id, &(1_u32 << 20).to_be_bytes()));
    }
    assert!(streams.into_iter().all(|id| client.response(id).body == page));
}
