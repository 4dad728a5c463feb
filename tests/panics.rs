//! A panic ends only its own connection, and the worker keeps serving. No request is known to cause
//! a panic, so this test plants one in the TLS certificate resolver.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
};

use hopd::{
    protocol::tls,
    resolve::Shared,
    table::HostTable,
    worker::{self, Driver, Listener, ListenerKind, Settings, WorkerConfig},
};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

#[derive(Debug)]
struct Trap;

impl ResolvesServerCert for Trap {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        panic!("planted");
    }
}

impl tls::Certificates for Trap {
    fn covers(&self, _: &str, _: &str) -> bool {
        false
    }
}

#[test]
fn a_panic_in_one_connection_spares_the_others() {
    for driver in [Driver::best(), Driver::Epoll] {
        let listeners = [false, true].map(|tls| Listener {
            socket: TcpListener::bind("127.0.0.1:0").unwrap(),
            kind: ListenerKind { tls, proxy_protocol: false },
            origin: hopd::worker::SocketOrigin::Bound,
        });
        let [mut bystander, mut victim] = listeners
            .each_ref()
            .map(|it| TcpStream::connect(it.socket.local_addr().unwrap()).unwrap());
        let shared = Shared::standalone(HostTable::default());
        let tls = Some(tls::Server::new(Arc::new(Trap), Arc::default()).unwrap());
        let (health, post) = (
            Arc::clone(&shared.health),
            WorkerConfig {
                listeners: listeners.into(),
                settings: Settings { tls, ..Settings::default() },
                ..WorkerConfig::default()
            },
        );
        let worker = std::thread::spawn(move || worker::run(shared.into(), driver, post, || {}));

        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
        let mut hello =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        hello.write_tls(&mut victim).unwrap();
        assert_eq!(victim.read(&mut [0]).unwrap(), 0, "closed, without even an alert");

        let mut answer = String::new();
        bystander.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
        bystander.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        health.start_draining();
        worker.join().unwrap().unwrap();
    }
}
