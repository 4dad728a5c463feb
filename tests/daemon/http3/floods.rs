//! Floods of handshakes, streams and resets: memory stays bounded, and other visitors are served.

use quinn_proto::{Dir, TransportConfig};
use rustix::process::Signal;

use super::{
    raw::{Outcome::*, *},
    *,
};
use crate::support::{eventually, on_both_drivers};

#[test]
fn addresses_are_validated_only_during_a_flood_of_first_packets() {
    on_both_drivers(|hopd| {
        let daemon = serving(hopd).workers(1).args(["--request-timeout", "60s"]).start();
        let (config, mut over_tcp) = (config(&daemon), daemon.connect());
        assert_eq!(RawClient::connect(&daemon).get("/a"), Status(302));
        assert_eq!(daemon.metric("quic_retries_total"), 0.0);
        let before = daemon.peak_memory();
        while daemon.metric("quic_retries_total") < 3000.0 {
            (0..50).for_each(|_| drop(RawClient::start(daemon.quic(), config.clone())));
            assert_eq!(over_tcp.get("/a").status, 302);
        }
        // The others are the first QUIC client and the one over TCP.
        assert_eq!(daemon.metric("connections_open"), 512.0 + 2.0);
        assert!(daemon.peak_memory() < before + 40, "{before} {}", daemon.peak_memory());
        assert_eq!(RawClient::connect(&daemon).get("/a"), Status(302));
    });
}

#[test]
fn handshakes_that_are_closed_at_once_count_too() {
    let daemon = serving(Hopd::new()).workers(1).args(["--max-connections", "8"]).start();
    eventually("an address is validated", || {
        RawClient::start(daemon.quic(), config(&daemon)).leave();
        eventually("it is forgotten", || daemon.metric("connections_open") == 0.0);
        daemon.metric("quic_retries_total") > 0.0
    });
}

#[test]
fn a_request_that_arrives_with_its_connections_eviction_is_left_to_be_repeated() {
    let daemon = serving(Hopd::new()).workers(1).args(["--max-connections", "1"]).start();
    let mut client = RawClient::connect(&daemon);
    assert_eq!(client.get("/a"), Status(302));
    let id = client.quic.streams().open(Dir::Bi).unwrap();
    daemon.freeze();
    let _next = RawClient::start(daemon.quic(), config(&daemon));
    client.write(id, &head("GET", "/a", &[]));
    client.finish(id);
    daemon.signal(Signal::CONT);
    assert_eq!((client.until_ended(), client.goaways()), (Closed(NO_ERROR), vec![4]));
    assert_eq!(daemon.metric("answers_total"), 1.0);
}

#[test]
fn at_the_limit_the_longest_idle_is_closed_but_none_of_tcps() {
    let daemon = serving(Hopd::new()).workers(1).args(["--max-connections", "3"]).start();
    let mut over_tcp = daemon.connect();
    assert_eq!(over_tcp.get("/a").status, 302);
    let [mut busy, mut idle] = [(); 2].map(|()| RawClient::connect(&daemon));
    assert_eq!(idle.get("/a"), Status(302));
    for _ in 0..10 {
        assert_eq!(RawClient::connect(&daemon).get("/a"), Status(302));
        assert_eq!(busy.get("/a"), Status(302));
    }
    assert_eq!(idle.until_ended(), Closed(NO_ERROR));
    assert_eq!([cut(&daemon, "limit"), daemon.metric("connections_open")], [9.0, 4.0]);
    assert_eq!(over_tcp.get("/a").status, 302);
}

#[test]
fn unfinished_requests_and_unread_responses_share_one_budget() {
    let hopd = serving(Hopd::new()).workers(1).file("static/default/large", vec![0; 1 << 20]);
    let daemon = hopd.args(["--static", "static", "--request-timeout", "60s"]).start();
    let (before, mut closed_window) = (daemon.peak_memory(), TransportConfig::default());
    closed_window.stream_receive_window(1_u32.into());
    let mut never_reads = config(&daemon);
    never_reads.transport_config(closed_window.into());
    let mut clients = Vec::new();
    while cut(&daemon, "limit") < 20.0 {
        let mut client = RawClient::start(daemon.quic(), never_reads.clone()).finish_handshake();
        for _ in 0..50 {
            client.open(Dir::Bi, &frame(HEADERS, &[0; 9000])[..8000]);
            let id = client.open(Dir::Bi, &head("GET", "/large", &[]));
            client.finish(id);
        }
        clients.push(client);
    }
    assert!(daemon.peak_memory() < before + 100, "{before} {}", daemon.peak_memory());
    assert_eq!(RawClient::connect(&daemon).get("/a"), Status(302));
    assert_eq!(daemon.get("/large").body.len(), 1 << 20);
}

#[test]
fn a_flood_of_resets_closes_its_connection() {
    let daemon = serving(Hopd::new()).start();
    let mut client = RawClient::connect(&daemon);
    while client.ending().is_none() {
        let id = client.open(Dir::Bi, &head("GET", "/a", &[]));
        _ = client.quic.send_stream(id).reset((REQUEST_CANCELLED as u32).into());
    }
    assert_eq!(client.ending(), Some(Closed(EXCESSIVE_LOAD)));
    eventually("it is forgotten", || daemon.metric("connections_open") == 0.0);
    assert_eq!([daemon.metric("answers_total"), cut(&daemon, "http3")], [0.0, 1.0]);
}
