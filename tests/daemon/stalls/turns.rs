//! Two connections each send many costly requests while the daemon is frozen. The access log then shows
//! whether the worker went back and forth between them.

use std::fs;

use quinn_proto::Dir;
use rustix::process::Signal;

use crate::{
    http3::raw::{Outcome, RawClient, head},
    support::{Certificates, Daemon, Hopd, eventually, http2::Http2Client, on_both_drivers},
};

const EACH: usize = 10;
const PATHS: [&str; 2] = ["/loop-a", "/loop-b"];

fn start(hopd: Hopd) -> Daemon {
    let hopd = hopd.links(".htaccess", "RewriteEngine on\nRewriteRule ^loop(.*)$ loop$1 [N]");
    let hopd = hopd.with_quic(&Certificates::for_names(&["s.example"])).workers(1);
    hopd.args(["--access-log", "access.log", "--request-timeout", "60s"]).start()
}

fn took_turns(daemon: &Daemon) {
    let mut order = Vec::new();
    eventually("all are logged", || {
        let log = fs::read_to_string(daemon.path("access.log")).unwrap();
        order =
            log.lines().filter_map(|line| PATHS.iter().position(|it| line.contains(it))).collect();
        order.len() == 2 * EACH
    });
    assert!(order.chunk_by(|a, b| a == b).all(|run| run.len() <= EACH / 2), "{order:?}");
}

#[test]
fn pipelined_requests_take_turns() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut clients = PATHS.map(|_| daemon.connect());
        for it in &mut clients {
            assert_eq!(it.get("/other").status, 404);
        }
        daemon.freeze();
        for (client, path) in clients.iter_mut().zip(PATHS) {
            client.send(format!("GET {path} HTTP/1.1\r\nHost: s.example\r\n\r\n").repeat(EACH));
        }
        daemon.signal(Signal::CONT);
        for client in &mut clients {
            (0..EACH).for_each(|_| assert_eq!(client.response().status, 414));
        }
        took_turns(&daemon);
    });
}

#[test]
fn http2_streams_take_turns() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut clients = PATHS.map(|_| Http2Client::connect(daemon.address));
        for client in &mut clients {
            assert_eq!(client.get("/other").status, 404);
            client.round_trip();
        }
        daemon.freeze();
        let streams =
            [0, 1].map(|at| [(); EACH].map(|()| clients[at].start("GET", PATHS[at], &[])));
        daemon.signal(Signal::CONT);
        for (client, ids) in clients.iter_mut().zip(streams) {
            assert_eq!(ids.map(|id| client.response(id).status), [414; EACH]);
        }
        took_turns(&daemon);
    });
}

#[test]
fn http3_streams_take_turns() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let mut clients = PATHS.map(|_| RawClient::connect(&daemon));
        for it in &mut clients {
            assert_eq!(it.get("/other"), Outcome::Status(404));
        }
        daemon.freeze();
        let streams = [0, 1].map(|at| {
            let quic = &mut clients[at].quic;
            let ids = [(); EACH].map(|()| {
                let id = quic.streams().open(Dir::Bi).unwrap();
                quic.send_stream(id).write(&head("GET", PATHS[at], &[])).unwrap();
                quic.send_stream(id).finish().unwrap();
                id
            });
            clients[at].flush();
            ids
        });
        daemon.signal(Signal::CONT);
        for (client, ids) in clients.iter_mut().zip(streams) {
            for id in ids {
                assert_eq!(client.outcome(id), Outcome::Status(414));
            }
        }
        took_turns(&daemon);
    });
}
