//! Many clients download one large static file.

use quinn_proto::{Dir, TransportConfig};

use crate::{
    http3::raw::{self, Outcome, RawClient},
    support::{
        Certificates, Daemon, Hopd, eventually,
        http2::{Http2Client, WINDOW_UPDATE, frame},
    },
};

const CLIENTS: usize = 100;
const BYTES: usize = 4 << 20;

fn start() -> (Daemon, String) {
    let body = String::from_iter((0..BYTES / 8).map(|it| format!("{it:07}\n")));
    let hopd = Hopd::new().workers(1).links("l.csv", "a,/1").file("static/default/large", &body);
    let hopd = hopd.with_quic(&Certificates::for_names(&["s.example"]));
    (hopd.args(["--static", "static", "--request-timeout", "120s"]).start(), body)
}

/// Waits until that many downloads have begun.
fn hold_no_copies(daemon: &Daemon, downloads: usize, memory_before: u64) {
    eventually("they begin", || daemon.metric("answers_total") >= downloads as f64);
    assert!(daemon.peak_memory() < memory_before + 50, "{memory_before} {}", daemon.peak_memory());
    assert_eq!(daemon.metric("connections_cut_total"), 0.0);
}

#[test]
fn over_http1() {
    let (daemon, body) = start();
    let (before, mut clients) = (daemon.peak_memory(), [(); CLIENTS].map(|()| daemon.connect()));
    for client in &mut clients {
        let request = |path, more| format!("GET {path} HTTP/1.1\r\nHost: s.example\r\n{more}\r\n");
        client.send(
            request("/large", "")
                + &request("/a", "")
                + &request("/large", "Connection: close\r\n"),
        );
    }
    hold_no_copies(&daemon, CLIENTS, before);
    assert_eq!(daemon.get("/a").status, 302);
    for client in &mut clients {
        assert!(client.response().body == body);
        assert_eq!(client.response().status, 302);
        assert!(client.response().body == body && client.is_closed());
    }
}

#[test]
fn over_http2() {
    let (daemon, body) = start();
    let before = daemon.peak_memory();
    let mut clients = [(); CLIENTS].map(|()| Http2Client::with_window(daemon.address, 1000));
    let streams = clients.each_mut().map(|it| [(); 2].map(|()| it.start("GET", "/large", &[])));
    hold_no_copies(&daemon, 2 * CLIENTS, before);
    for (client, [id, _]) in clients.iter_mut().zip(streams) {
        assert_eq!(client.get("/a").status, 302);
        client.send(frame(WINDOW_UPDATE, 0, id, &(BYTES as u32).to_be_bytes()));
        assert!(client.response(id).body == body);
    }
}

#[test]
fn over_http3() {
    let (daemon, body) = start();
    let (before, mut small_window) = (daemon.peak_memory(), TransportConfig::default());
    small_window.stream_receive_window(1000_u32.into());
    let mut slow = raw::config(&daemon);
    slow.transport_config(small_window.into());
    let ask = |client: &mut RawClient| {
        let id = client.open(Dir::Bi, &raw::head("GET", "/large", &[]));
        client.finish(id);
        id
    };
    let mut stalled =
        [(); 32].map(|()| RawClient::start(daemon.quic(), slow.clone()).finish_handshake());
    for client in &mut stalled {
        let [_, id] = [ask(client), ask(client)];
        client.until(|it| (!it.received(id).is_empty()).then_some(()));
        assert_eq!(client.get("/a"), Outcome::Status(302));
    }
    hold_no_copies(&daemon, 64, before);
    let mut client = RawClient::connect(&daemon);
    let id = ask(&mut client);
    assert_eq!(client.get("/a"), Outcome::Status(302));
    assert_eq!(client.outcome(id), Outcome::Status(200));
    assert!(client.received(id).ends_with(body.as_bytes()));
}
