//! Requests that come with a returning visitor's first packets, and copies of those packets.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use quinn_proto::{ClientConfig, Dir, StreamId};

use super::{
    raw::{Outcome::*, *},
    relay::{Relay, Sender},
    *,
};
use crate::{
    database::{comes_to_hear, seeded_database},
    support::{BROWSER, Postgres, TIMEOUT, eventually},
};

/// The settings of a client that has visited, and so has a session.
fn returning(daemon: &Daemon) -> ClientConfig {
    let config = config(daemon);
    let mut client = RawClient::start(daemon.quic(), config.clone()).finish_handshake();
    // The session comes with the first packets that follow the handshake.
    assert_eq!(client.get("/unknown"), Status(404));
    client.leave();
    config
}

fn ask_early(client: &mut RawClient, method: &str, path: &str) -> StreamId {
    assert!(client.quic.has_0rtt());
    let agent = BROWSER.split_once(": ").unwrap().1;
    let id = client.open(Dir::Bi, &head(method, path, &[("user-agent", agent)]));
    client.finish(id);
    id
}

/// Carries only the client's first flight until the flag is set, so the server's handshake cannot
/// complete. Every later packet has a connection id that the server chose.
fn holding_back(server: SocketAddr) -> (Relay, Arc<AtomicBool>) {
    let (is_open, mut first_id) = (Arc::new(AtomicBool::new(false)), None);
    let flag = Arc::clone(&is_open);
    let relay = Relay::new(server, move |sender, datagram| {
        let id = datagram[6..14].to_vec();
        let passes = sender == Sender::Server || *first_id.get_or_insert(id.clone()) == id;
        (passes || is_open.load(SeqCst)).then_some(Duration::ZERO)
    });
    (relay, flag)
}

fn database() -> Postgres {
    let postgres = seeded_database();
    postgres.sql(
        r#"INSERT INTO links (alias, primary_url, one_time) VALUES ('once', '/o', true);
           INSERT INTO links (alias, primary_url, split) VALUES
               ('turns', '/t', '{"kind": "sequential", "arms": [{"target": "/1"}, {"target": "/2"}]}')"#,
    );
    postgres
}

fn replica(postgres: &Postgres, own: &Certificates) -> Daemon {
    let replica = postgres.replica().with_quic(own).start();
    comes_to_hear(&replica);
    eventually("it has every link", || replica.metric("shared_complete") == 1.0);
    eventually("every worker has them", || {
        let before = replica.metric("postgres_queries_total");
        (0..20).for_each(|_| _ = replica.get(&format!("/unknown-{}", fastrand::u64(..))));
        replica.metric("postgres_queries_total") == before
    });
    replica
}

/// The clicks on each link. The replicas are stopped first, which stores all that they have.
fn clicks(postgres: &Postgres, replicas: impl IntoIterator<Item = Daemon>) -> Vec<String> {
    replicas.into_iter().for_each(Daemon::stop);
    postgres.sql("SELECT alias || ' ' || count(*) FROM click_events JOIN links l ON l.id = link_id GROUP BY alias ORDER BY alias")
}

#[test]
fn a_returning_visitor_is_answered_after_one_round_trip_on_any_worker() {
    let daemon = serving(Hopd::new()).workers(4).start();
    for _ in 0..8 {
        let (relay, _) = holding_back(daemon.quic());
        let mut client = RawClient::start(relay.address, returning(&daemon));
        let id = ask_early(&mut client, "GET", "/a");
        assert_eq!(client.outcome(id), Status(302));
    }
}

#[test]
fn an_early_request_needs_a_certificate_for_its_host_like_any_other() {
    let daemon = serving(Hopd::new()).start();
    let (relay, _) = holding_back(daemon.quic());
    let mut client = RawClient::start(relay.address, returning(&daemon));
    let id = client.open(Dir::Bi, &head("GET", "/a", &[(":authority", "other.example")]));
    client.finish(id);
    assert_eq!(client.outcome(id), Status(421));
}

#[test]
fn the_click_and_all_that_a_copy_could_harm_wait_for_the_handshake() {
    let postgres = database();
    let replica = replica(&postgres, &Certificates::for_names(&["s.example"]));
    let (relay, is_open) = holding_back(replica.quic());
    let mut client = RawClient::start(relay.address, returning(&replica));
    let waiting =
        [("GET", "/once", 302), ("GET", "/turns", 302), ("GET", "/none", 404), ("POST", "/a", 405)]
            .map(|(method, path, status)| (ask_early(&mut client, method, path), status));
    let plain = ask_early(&mut client, "GET", "/a");
    assert_eq!(client.outcome(plain), Status(302));
    assert!(waiting.iter().all(|&(id, _)| client.received(id).is_empty()));

    is_open.store(true, SeqCst);
    for (id, status) in waiting {
        assert_eq!(client.outcome(id), Status(status));
    }
    client.leave();
    assert_eq!(clicks(&postgres, [replica]), ["a 1", "once 1", "turns 1"]);
}

#[test]
fn copies_of_the_first_packets_spend_and_count_nothing_on_any_replica() {
    let (postgres, own) = (database(), Certificates::for_names(&["s.example"]));
    let replicas = [(); 2].map(|()| replica(&postgres, &own));
    let [known, other] = &replicas;
    let listener = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut client = RawClient::start(listener.local_addr().unwrap(), returning(known));
    for path in ["/once", "/turns", "/a"] {
        ask_early(&mut client, "GET", path);
    }
    listener.set_nonblocking(true).unwrap();
    let mut buffer = [0; 2048];
    let next = || listener.recv(&mut buffer).ok().map(|len| buffer[..len].to_vec());
    let flight = Vec::from_iter(std::iter::from_fn(next));

    let redirects = |replica: &Daemon| replica.metric("answers_total{outcome=\"redirect\"");
    for replica in [known, other] {
        let copier = UdpSocket::bind("127.0.0.1:0").unwrap();
        copier.set_read_timeout(Some(TIMEOUT)).unwrap();
        for datagram in flight.iter().chain(&flight) {
            copier.send_to(datagram, replica.quic()).unwrap();
        }
        copier.recv(&mut [0; 2048]).unwrap();
    }
    eventually("the first copy is answered", || redirects(known) == 1.0);

    // The visitor got no answer, and asks the other replica.
    let agent = [BROWSER];
    let answers = ["/once", "/turns", "/a"].map(|path| other.visit(path, &agent).summary());
    assert_eq!(answers, ["302 /o", "302 /1", "302 /1"]);
    assert_eq!([known, other].map(redirects), [1.0, 3.0]);
    assert_eq!(clicks(&postgres, replicas), ["a 1", "once 1", "turns 1"]);
}

#[test]
fn a_copy_of_a_visit_that_is_over_gets_no_answer() {
    let daemon = serving(Hopd::new()).workers(2).start();
    let (copies, flight) = std::sync::mpsc::channel();
    let relay = Relay::new(daemon.quic(), move |sender, datagram| {
        if sender == Sender::Client {
            _ = copies.send(datagram.to_vec());
        }
        Some(Duration::ZERO)
    });
    let mut client = RawClient::start(relay.address, returning(&daemon));
    let id = ask_early(&mut client, "GET", "/a");
    assert_eq!(client.outcome(id), Status(302));
    client.leave();
    eventually("the visit is over", || daemon.metric("connections_open") == 0.0);

    let copier = UdpSocket::bind("127.0.0.1:0").unwrap();
    for datagram in flight.try_iter() {
        copier.send_to(&datagram, daemon.quic()).unwrap();
    }
    eventually("the copy is accepted", || daemon.metric("connections_accepted_total") >= 3.0);
    assert_eq!(RawClient::connect(&daemon).get("/unknown"), Status(404));
    assert_eq!(daemon.metric("answers_total{outcome=\"redirect\""), 1.0);
}

#[test]
fn an_early_answer_whose_handshake_never_completes_is_counted_apart() {
    let daemon = serving(Hopd::new()).args(["--request-timeout", "2s"]).start();
    let (relay, _) = holding_back(daemon.quic());
    let mut client = RawClient::start(relay.address, returning(&daemon));
    let id = ask_early(&mut client, "GET", "/a");
    assert_eq!(client.outcome(id), Status(302));
    eventually("it is given up", || daemon.metric("quic_unconfirmed_answers_total") == 1.0);
}

#[test]
fn a_stop_does_not_wait_for_an_early_client_that_has_gone_silent() {
    let daemon = serving(Hopd::new()).args(["--request-timeout", "10m"]).start();
    let (relay, _) = holding_back(daemon.quic());
    let mut client = RawClient::start(relay.address, returning(&daemon));
    ask_early(&mut client, "GET", "/unknown");
    let id = ask_early(&mut client, "GET", "/a");
    assert_eq!(client.outcome(id), Status(302));
    daemon.stop();
}
