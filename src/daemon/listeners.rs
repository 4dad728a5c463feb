//! Listening sockets.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use super::{
    bind::{self, cannot_listen},
    quic::QuicSockets,
    systemd::Inherited,
};
use crate::{
    certificates::ChallengePorts,
    http::TrustedProxies,
    worker::{Listener, ListenerKind, Settings, SocketOrigin},
};

const DEFAULT_ADDRESS: ([u8; 4], u16) = ([127, 0, 0, 1], 8080);

pub struct Listen {
    pub addresses: Vec<(SocketAddr, ListenerKind)>,
    pub quic: Vec<SocketAddr>,
    pub accepts_early_data: bool,
    pub admin: SocketAddr,
    pub admin_tls: Option<SocketAddr>,
    pub tls_dir: Option<PathBuf>,
    pub redirects_to_https: bool,
}

pub(super) struct Sockets {
    pub by_worker: Vec<Vec<Listener>>,
    pub quic: QuicSockets,
    pub admin: TcpListener,
    pub admin_tls: Option<TcpListener>,
}

impl Sockets {
    /// Inherited sockets replace the addresses of their kind.
    pub fn open(
        listen: &Listen,
        Inherited { tcp: mut inherited, quic }: Inherited,
        workers: usize,
        state_dir: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let quic = QuicSockets::open(&listen.quic, quic, workers, state_dir)?;
        let mut admin: Vec<_> = inherited.extract_if(.., |(name, _)| name == "admin").collect();
        ensure!(
            admin.len() <= 1,
            "hopd takes one socket named admin, and systemd gave it {}",
            admin.len()
        );
        let inherited = Vec::from_iter(inherited.into_iter().map(|(name, socket)| {
            let tls = matches!(name.as_str(), "tls" | "proxy-tls");
            (
                socket,
                ListenerKind {
                    tls,
                    proxy_protocol: matches!(name.as_str(), "proxy" | "proxy-tls"),
                },
            )
        }));
        let mut addresses = listen.addresses.clone();
        addresses.retain(|(_, kind)| inherited.iter().all(|(_, other)| other != kind));
        if addresses.is_empty() && inherited.is_empty() && quic.addresses.is_empty() {
            addresses.push((DEFAULT_ADDRESS.into(), ListenerKind::default()));
        }
        let (addresses, kinds): (Vec<_>, Vec<_>) = addresses.into_iter().unzip();
        let bound = |(socket, &kind)| Listener { socket, kind, origin: SocketOrigin::Bound };
        let by_worker = bind::tcp(&addresses, workers)?.into_iter();
        let mut by_worker: Vec<Vec<_>> =
            by_worker.map(|it| it.into_iter().zip(&kinds).map(bound).collect()).collect();
        for (socket, kind) in inherited {
            let sockets = bind::beside(socket.into(), workers)?;
            for (listeners, (socket, origin)) in by_worker.iter_mut().zip(sockets) {
                listeners.push(Listener { socket: socket.into(), kind, origin });
            }
        }
        let admin = match admin.pop() {
            Some((_, socket)) => socket,
            None => TcpListener::bind(listen.admin)
                .with_context(|| cannot_listen(listen.admin) + " (--admin-listen)")?,
        };
        let bind_tls = |address| {
            TcpListener::bind(address)
                .with_context(|| cannot_listen(address) + " (--admin-tls-listen)")
        };
        let admin_tls = listen.admin_tls.map(bind_tls).transpose()?;
        admin_tls.iter().chain([&admin]).try_for_each(|it| it.set_nonblocking(true))?;
        Ok(Self { by_worker, quic, admin, admin_tls })
    }

    pub fn of_one_worker(&self) -> &[Listener] {
        self.by_worker.first().map_or(&[], Vec::as_slice)
    }

    /// Fails if a listener lacks a setting without which it could serve nobody.
    pub fn check(&self, settings: &Settings, proxies: &TrustedProxies) -> anyhow::Result<()> {
        let kinds = || self.of_one_worker().iter().map(|it| it.kind);
        for (is_used, what) in [
            (self.admin_tls.is_some(), "--admin-tls-listen"),
            (!self.quic.addresses.is_empty(), "a QUIC listener"),
            (kinds().any(|it| it.tls), "a TLS listener"),
        ] {
            ensure!(!is_used || settings.tls.is_some(), "{what} needs --acme-email or --tls-dir");
        }
        let has_proxy = kinds().any(|it| it.proxy_protocol);
        ensure!(!has_proxy || !proxies.0.is_empty(), "a PROXY listener needs --trusted-proxy");
        Ok(())
    }

    pub fn challenge_ports(&self) -> ChallengePorts {
        let has = |tls| self.of_one_worker().iter().any(|it| it.kind.tls == tls);
        ChallengePorts { http: has(false), tls: has(true) }
    }

    /// The port on which visitors connect with TLS directly, and not through a proxy.
    pub fn tls_port(&self) -> Option<u16> {
        let listener =
            self.of_one_worker().iter().find(|it| it.kind.tls && !it.kind.proxy_protocol)?;
        listener.socket.local_addr().ok().map(|it| it.port())
    }

    pub fn describe_quic(&self) -> Option<String> {
        let addresses = Vec::from_iter(self.quic.addresses.iter().map(SocketAddr::to_string));
        (!addresses.is_empty()).then(|| addresses.join(","))
    }

    pub fn describe(&self) -> io::Result<String> {
        let addresses =
            self.of_one_worker().iter().map(|it| Ok(it.socket.local_addr()?.to_string()));
        Ok(addresses.collect::<io::Result<Vec<_>>>()?.join(","))
    }
}
