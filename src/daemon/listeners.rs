//! Listening sockets, and the descriptors left over for connections.

use std::{
    io,
    net::{SocketAddr, TcpListener},
};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Gives each worker a socket of its own on each address.
pub(super) fn bind(
    addresses: &[SocketAddr],
    workers: usize,
) -> anyhow::Result<Vec<Vec<TcpListener>>> {
    let mut by_worker: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
    for &requested in addresses {
        // `[::]` takes IPv4 too, unless IPv4 has a listener of its own on that port.
        let only_v6 = addresses.iter().any(|it| it.is_ipv4() && it.port() == requested.port());
        let mut address = requested;
        for (index, listeners) in by_worker.iter_mut().enumerate() {
            let listener =
                listen(address, only_v6, index == 0).with_context(|| cannot_listen(requested))?;
            address = listener.local_addr()?;
            listeners.push(listener);
        }
    }
    Ok(by_worker)
}

pub(super) fn cannot_listen(address: SocketAddr) -> String {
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

pub(super) fn describe(by_worker: &[Vec<TcpListener>]) -> io::Result<String> {
    let addresses =
        by_worker.iter().take(1).flatten().map(|socket| Ok(socket.local_addr()?.to_string()));
    Ok(addresses.collect::<io::Result<Vec<_>>>()?.join(","))
}

pub(super) fn connections_per_worker(
    wanted: Option<usize>,
    workers: usize,
    addresses: usize,
) -> usize {
    let room = connection_room(workers, addresses);
    if wanted.is_some_and(|wanted| wanted > room) {
        tracing::warn!(room, "the descriptor limit has no room for --max-connections");
    }
    (wanted.unwrap_or(room).min(room) / workers).max(1)
}

/// Raises the descriptor limit as far as allowed, and returns how many connections it has room for.
fn connection_room(workers: usize, addresses: usize) -> usize {
    const FOR_THE_BACKEND: usize = 64;
    const FOR_EACH_WORKER: usize = 24;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let reserved = FOR_THE_BACKEND + workers * (FOR_EACH_WORKER + 2 * addresses);
    limit - reserved.min(limit / 2)
}
