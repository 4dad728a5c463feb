//! Gives each worker a socket of its own on each address.

use std::{
    io,
    net::{SocketAddr, TcpListener, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::worker::SocketOrigin;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// A UDP socket holds the datagrams of all its clients, and the usual buffer takes only a hundred.
/// The kernel caps this at `net.core.rmem_max` and `wmem_max`.
const UDP_BUFFER_BYTES: usize = 4 << 20;

/// Returns each worker's sockets, in the order of `addresses`.
pub(super) fn tcp(
    addresses: &[SocketAddr],
    workers: usize,
) -> anyhow::Result<Vec<Vec<TcpListener>>> {
    for_each_worker(addresses, workers, Type::STREAM)
}

pub(super) fn udp(addresses: &[SocketAddr], workers: usize) -> anyhow::Result<Vec<Vec<UdpSocket>>> {
    for_each_worker(addresses, workers, Type::DGRAM)
}

/// A socket for each worker, on the address of an inherited one, which the first worker gets. If no
/// others can be bound there, every worker gets that one. Each comes with its origin.
pub(super) fn beside(inherited: Socket, workers: usize) -> io::Result<Vec<(Socket, SocketOrigin)>> {
    let address = inherited.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
    let others = match (1..workers).map(|_| bind_beside(&inherited, address)).collect() {
        Ok(bound) => Vec::into_iter(bound).map(|it| (it, SocketOrigin::Bound)).collect(),
        Err(error) => {
            warn!(%address, "the workers share one socket, which is slower; use the hopd.service of this version ({error})");
            let copy = |_| Ok((inherited.try_clone()?, SocketOrigin::Inherited));
            (1..workers).map(copy).collect::<io::Result<Vec<_>>>()?
        }
    };
    Ok([(inherited, SocketOrigin::Inherited)].into_iter().chain(others).collect())
}

fn bind_beside(inherited: &Socket, address: SocketAddr) -> io::Result<Socket> {
    let socket = unbound(address, inherited.r#type()?, address.is_ipv6() && inherited.only_v6()?)?;
    socket.set_freebind_v4(true)?;
    if let Some(device) = inherited.device()? {
        socket.bind_device(Some(&device))?;
    }
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        Err(error) => return Err(error),
        Ok(()) => return Err(io::Error::other("it is in another network namespace")),
    }
    inherited.set_reuse_port(true)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    open(socket)
}

pub(super) fn cannot_listen(address: SocketAddr) -> String {
    format!("cannot listen on {address}")
}

fn for_each_worker<S: From<Socket>>(
    addresses: &[SocketAddr],
    workers: usize,
    kind: Type,
) -> anyhow::Result<Vec<Vec<S>>> {
    let mut by_worker: Vec<Vec<S>> = (0..workers).map(|_| Vec::new()).collect();
    for &requested in addresses {
        // `[::]` takes IPv4 too, unless IPv4 has a listener of its own on that port.
        let only_v6 = addresses.iter().any(|it| it.is_ipv4() && it.port() == requested.port());
        let mut address = requested;
        for (index, sockets) in by_worker.iter_mut().enumerate() {
            let protocol = if kind == Type::DGRAM { " for QUIC" } else { "" };
            let socket = bind(address, kind, only_v6, index == 0)
                .with_context(|| cannot_listen(requested) + protocol)?;
            address = socket.local_addr()?.as_socket().unwrap_or(address);
            sockets.push(socket.into());
        }
    }
    Ok(by_worker)
}

fn bind(address: SocketAddr, kind: Type, only_v6: bool, is_first: bool) -> io::Result<Socket> {
    let socket = unbound(address, kind, only_v6)?;
    // The first socket binds alone. With SO_REUSEPORT already set it would join a second daemon
    // on this address, and the two would silently share its visitors.
    socket.set_reuse_port(!is_first)?;
    // io_uring holds the sockets of a process for some milliseconds after it has exited.
    let gives_up_at = Instant::now() + Duration::from_millis(200);
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || Instant::now() > gives_up_at {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    socket.set_reuse_port(true)?;
    open(socket)
}

fn unbound(address: SocketAddr, kind: Type, only_v6: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    // For UDP, this option would let any other program bind the address too.
    socket.set_reuse_address(kind == Type::STREAM)?;
    Ok(socket)
}

fn open(socket: Socket) -> io::Result<Socket> {
    if socket.r#type()? == Type::STREAM {
        socket.set_tcp_nodelay(true)?;
        socket.listen(BACKLOG)?;
    } else {
        socket.set_recv_buffer_size(UDP_BUFFER_BYTES)?;
        socket.set_send_buffer_size(UDP_BUFFER_BYTES)?;
    }
    Ok(socket)
}
