//! Starts, stops and crashes, inherited sockets, and clients that move or return.

use std::{net::UdpSocket, os::fd::OwnedFd};

use quinn_proto::Dir;
use rustix::process::Signal;

use super::{
    raw::{Outcome::*, *},
    *,
};
use crate::{
    origin::{Scripted, answer, configured},
    support::{drivers, eventually, on_both_drivers, pause},
    systemd::{launched, sockets_on},
};

fn inheriting(socket: &UdpSocket, name: &str, own: &Certificates) -> Hopd {
    let script =
        format!("LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES={name} exec \"$@\" 3<&0 </dev/null");
    let mut hopd = launched(&script).with_quic(own);
    hopd.command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    hopd
}

#[test]
fn a_connection_survives_changes_of_address_and_keeps_the_one_that_it_proved() {
    let own = Certificates::for_names(&["s.example"]);
    for driver in drivers() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        for hopd in [serving(Hopd::new()), inheriting(&socket, "quic", &own)] {
            let logged = ["--access-log", "log", "--access-log-visitors"];
            let daemon = hopd.workers(4).args(["--driver", driver]).args(logged).start();
            for mut client in [(); 4].map(|()| RawClient::connect(&daemon)) {
                for host in 2..7 {
                    assert_eq!(client.get("/a"), Status(302));
                    client.change_address([127, 0, 0, host]);
                }
            }
            let log = || std::fs::read_to_string(daemon.path("log")).unwrap();
            eventually("all are logged", || log().matches("\"127.0.0.1\"").count() == 20);
        }
    }
}

#[test]
fn the_kernel_gives_each_datagram_to_the_worker_that_has_its_connection() {
    let (socket, own) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), Certificates::for_names(&["s.example"]));
    for hopd in [serving(Hopd::new()), inheriting(&socket, "quic", &own)] {
        let daemon = hopd.workers(3).start();
        // A frozen daemon leaves the datagrams in the queues of the sockets that they reached.
        daemon.freeze();
        let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
        let queues = || {
            let mut queues = Vec::from_iter(sockets_on("udp", daemon.quic().port()).map(|it| it.1));
            queues.sort();
            queues
        };
        for datagram in [&b"\x40\0\x01......"[..], b"\xc0\0\0\0\x01\x08\0\x04."] {
            sender.send_to(datagram, daemon.quic()).unwrap();
        }
        let [0, 0, two] = queues()[..] else { panic!("{:?}", queues()) };
        for datagram in [b"\x40\x01\x01......", b"\x40\0\x03......"] {
            sender.send_to(datagram, daemon.quic()).unwrap();
        }
        assert_eq!(queues(), [two / 2, two / 2, two]);
    }
}

#[test]
fn an_inherited_socket_spreads_its_connections_and_keeps_new_ones_for_the_next_process() {
    let (socket, own) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), Certificates::for_names(&["s.example"]));
    let (address, mut early) = (socket.local_addr().unwrap(), None::<RawClient>);
    for (driver, workers) in drivers().flat_map(|it| [(it, 4), (it, 1)]) {
        // With four workers, none may keep more than 30 of the 40 connections.
        let hopd = inheriting(&socket, "quic", &own).args([
            "--driver",
            driver,
            "--max-connections",
            "120",
        ]);
        let daemon = hopd.workers(workers).start();
        let mut clients = Vec::from_iter(early.map(RawClient::finish_handshake));
        clients.resize_with(40, || RawClient::connect(&daemon));
        for client in &mut clients {
            assert_eq!(client.get("/a"), Status(302));
        }
        clients.iter_mut().for_each(RawClient::leave);
        let config = config(&daemon);
        daemon.stop();
        early = Some(RawClient::start(address, config));
    }
}

#[test]
fn a_stop_tells_each_client_and_answers_what_is_on_its_way() {
    on_both_drivers(|hopd| {
        let mut daemon = serving(hopd).start();
        let [mut idle, mut busy] = [(); 2].map(|()| RawClient::connect(&daemon));
        for it in [&mut idle, &mut busy] {
            assert_eq!(it.get("/a"), Status(302));
        }

        daemon.signal(Signal::TERM);
        while !busy.has_goaway() {
            assert_eq!(busy.get("/a"), Status(302));
        }
        assert_eq!([idle.until_ended(), busy.until_ended()], [Closed(NO_ERROR), Closed(NO_ERROR)]);
        assert_eq!(idle.goaways(), [(1 << 62) - 4, 4]);
        assert!(daemon.wait().success());
    });
}

#[test]
fn a_stop_waits_for_the_first_request_of_a_slow_client() {
    let daemon = serving(Hopd::new()).start();
    let [mut served, mut slow] = [(); 2].map(|()| RawClient::connect(&daemon));
    assert_eq!(served.get("/a"), Status(302));
    daemon.signal(Signal::TERM);
    let ended = served.until(|it| {
        slow.quic.ping();
        slow.flush();
        it.ending()
    });
    assert_eq!([ended, slow.get("/a")], [Closed(NO_ERROR), Status(302)]);
}

#[test]
fn a_stop_gives_up_on_a_client_that_pings_but_never_asks() {
    let mut daemon = serving(Hopd::new()).args(["--request-timeout", "10m"]).start();
    let mut client = RawClient::connect(&daemon);
    daemon.signal(Signal::TERM);
    client.until(|it| {
        it.quic.ping();
        it.ending()
    });
    assert!(daemon.wait().success());
}

#[test]
fn a_stop_sends_all_of_a_response_that_its_client_waited_for_in_silence() {
    let (origin, release) = Scripted::held(answer(200, "", "x".repeat(100_000)));
    let mut daemon = configured(serving(Hopd::new()), &origin.url, "timeout = '5m'").start();
    let mut client = RawClient::connect(&daemon);
    let waiting = client.open(Dir::Bi, &head("GET", "/slow", &[]));
    client.finish(waiting);
    assert_eq!(client.get("/a"), Status(302));

    daemon.signal(Signal::TERM);
    client.until(|it| it.has_goaway().then_some(()));
    // This outlasts the second of silence after which a client is taken to be gone.
    pause(1200);
    drop(release);
    eventually("the response has begun", || daemon.metric("answers_total") == 2.0);
    assert_eq!(client.outcome(waiting), Status(200));
    assert_eq!(client.until_ended(), Closed(NO_ERROR));
    assert!(daemon.wait().success());
}

#[test]
fn a_stop_does_not_wait_for_a_client_that_never_acknowledges() {
    let daemon = serving(Hopd::new()).args(["--request-timeout", "10m"]).start();
    let mut client = RawClient::connect(&daemon);
    let id = client.open(Dir::Bi, &head("GET", "/a", &[]));
    client.finish(id);
    eventually("it is answered", || daemon.metric("answers_total") == 1.0);
    daemon.stop();
}

#[test]
fn after_a_crash_the_next_process_resets_the_old_connections() {
    let (socket, state) = (UdpSocket::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let own = Certificates::for_names(&["s.example"]);
    let start = |workers| {
        inheriting(&socket, "quic", &own)
            .workers(workers)
            .args(["--state-dir"])
            .args([state.path()])
            .start()
    };
    let first = start(4);
    let mut client = RawClient::connect(&first);
    assert_eq!(client.get("/a"), Status(302));
    drop(first);
    let _second = start(3);
    assert_eq!(client.get("/a"), Forgotten);
}

#[test]
fn without_early_data_a_returning_visitor_still_resumes_on_any_worker() {
    let daemon = serving(Hopd::new()).workers(4).args(["--no-early-data"]).start();
    let config = config(&daemon);
    let visit = || {
        let client = RawClient::start(daemon.quic(), config.clone());
        assert!(!client.quic.has_0rtt());
        assert_eq!(client.finish_handshake().get("/a"), Status(302));
    };
    visit();
    // From here on a full handshake would fail, since the client does not trust this certificate.
    let other = Certificates::for_names(&["s.example"]);
    std::fs::write(daemon.path("tls/own.crt"), other.certificate).unwrap();
    std::fs::write(daemon.path("tls/own.key"), other.key).unwrap();
    daemon.signal(Signal::HUP);
    eventually("the certificate is replaced", || {
        RawClient::start(daemon.quic(), raw::config(&daemon)).ends_in_refusal()
    });
    (0..8).for_each(|_| visit());
}

#[test]
fn a_listener_that_could_serve_nobody_stops_the_start() {
    let hopd = || Hopd::new().links("l.csv", "a,/b");
    hopd()
        .args(["--quic-listen", "127.0.0.1:0"])
        .run()
        .fails_saying("needs --acme-email or --tls-dir");
    let (own, first) = (Certificates::new(), serving(Hopd::new()).workers(2).start());
    let taken = ["--quic-listen", &first.quic().to_string()];
    hopd().with_quic(&own).args(taken).run().fails_saying("for QUIC: Address already in use");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    inheriting(&socket, "tls", &own).run().fails_saying("name a UDP socket quic");
}

#[test]
fn a_wildcard_listener_answers_from_the_address_that_was_asked() {
    for wildcard in ["0.0.0.0:0", "[::]:0"] {
        let daemon = serving(Hopd::new()).args(["--quic-listen", wildcard]).start();
        let address = ([127, 0, 0, 2], daemon.quic().port()).into();
        assert_eq!(
            RawClient::start(address, config(&daemon)).finish_handshake().get("/a"),
            Status(302)
        );
    }
}
