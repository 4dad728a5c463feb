//! Listening sockets.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use socket2::{Domain, Socket, Type};

use crate::{
    certificates::ChallengePorts,
    http::TrustedProxies,
    worker::{Distributor, Listener, ListenerKind, Settings, SocketOrigin},
};

const DEFAULT_ADDRESS: ([u8; 4], u16) = ([127, 0, 0, 1], 8080);
/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub struct Listen {
    pub addresses: Vec<(SocketAddr, ListenerKind)>,
    pub admin: SocketAddr,
    pub admin_tls: Option<SocketAddr>,
    pub tls_dir: Option<PathBuf>,
    pub redirects_to_https: bool,
}

pub(super) struct Sockets {
    pub by_worker: Vec<Vec<Listener>>,
    pub admin: TcpListener,
    pub admin_tls: Option<TcpListener>,
    pub distributors: Vec<Distributor>,
}

impl Sockets {
    /// Inherited sockets are shared by all workers, and replace the addresses of their kind.
    pub fn open(
        listen: &Listen,
        mut inherited: Vec<(String, TcpListener)>,
        workers: usize,
    ) -> anyhow::Result<Self> {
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
        if addresses.is_empty() && inherited.is_empty() {
            addresses.push((DEFAULT_ADDRESS.into(), ListenerKind::default()));
        }
        let mut by_worker = bind(&addresses, workers)?;
        let mut distributors = Vec::new();
        for (socket, kind) in inherited {
            let origins = if workers == 1 {
                vec![SocketOrigin::Inherited]
            } else {
                let (distributor, handoffs) = Distributor::new(socket.try_clone()?, kind, workers)?;
                distributors.push(distributor);
                handoffs.into_iter().map(SocketOrigin::Shared).collect()
            };
            for (listeners, origin) in by_worker.iter_mut().zip(origins) {
                listeners.push(Listener { socket: socket.try_clone()?, kind, origin });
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
        Ok(Self { by_worker, admin, admin_tls, distributors })
    }

    pub fn of_one_worker(&self) -> &[Listener] {
        self.by_worker.first().map_or(&[], Vec::as_slice)
    }

    /// Fails if a listener lacks a setting without which it could serve nobody.
    pub fn check(&self, settings: &Settings, proxies: &TrustedProxies) -> anyhow::Result<()> {
        ensure!(
            self.admin_tls.is_none() || settings.tls.is_some(),
            "--admin-tls-listen needs --acme-email or --tls-dir"
        );
        for Listener { kind, .. } in self.of_one_worker() {
            ensure!(
                !kind.tls || settings.tls.is_some(),
                "a TLS listener needs --acme-email or --tls-dir"
            );
            ensure!(
                !kind.proxy_protocol || !proxies.0.is_empty(),
                "a PROXY listener needs --trusted-proxy"
            );
        }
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

    pub fn describe(&self) -> io::Result<String> {
        let addresses =
            self.of_one_worker().iter().map(|it| Ok(it.socket.local_addr()?.to_string()));
        Ok(addresses.collect::<io::Result<Vec<_>>>()?.join(","))
    }
}

/// Gives each worker a socket of its own on each address.
fn bind(
    addresses: &[(SocketAddr, ListenerKind)],
    workers: usize,
) -> anyhow::Result<Vec<Vec<Listener>>> {
    let mut by_worker: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
    for &(requested, kind) in addresses {
        // `[::]` takes IPv4 too, unless IPv4 has a listener of its own on that port.
        let only_v6 = addresses.iter().any(|(it, _)| it.is_ipv4() && it.port() == requested.port());
        let mut address = requested;
        for (index, listeners) in by_worker.iter_mut().enumerate() {
            let socket =
                listen(address, only_v6, index == 0).with_context(|| cannot_listen(requested))?;
            address = socket.local_addr()?;
            listeners.push(Listener { socket, kind, origin: SocketOrigin::Bound });
        }
    }
    Ok(by_worker)
}

fn cannot_listen(address: SocketAddr) -> String {
    format!("cannot listen on {address}")
}

fn listen(address: SocketAddr, only_v6: bool, is_first: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    // The first socket binds alone. With SO_REUSEPORT already set it would join a second daemon
    // on this address, and the two would silently share its visitors.
    socket.set_reuse_port(!is_first)?;
    socket.bind(&address.into())?;
    socket.set_reuse_port(true)?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
