//! Gives each worker a socket of its own on each address.

use std::{
    fs, io,
    net::{SocketAddr, TcpListener, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::{
    system::socket::{BY_ADDRESS, steer},
    worker::SocketOrigin,
};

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
    let own = |_| Ok((bind_beside(&inherited, address)?, SocketOrigin::Beside));
    let copy = |_| Ok((inherited.try_clone()?, SocketOrigin::Inherited));
    let others = (1..workers).map(own).collect::<anyhow::Result<Vec<_>>>().or_else(|error| {
        warn!(%address, "the workers share one socket, which is slower: {error:#}");
        (1..workers).map(copy).collect::<io::Result<_>>()
    })?;
    Ok([(inherited, SocketOrigin::Inherited)].into_iter().chain(others).collect())
}

fn bind_beside(inherited: &Socket, address: SocketAddr) -> anyhow::Result<Socket> {
    let kind = inherited.r#type()?;
    ensure!(
        kind == Type::DGRAM || migrates_connections()?,
        "net.ipv4.tcp_migrate_req is not 1, as hopd.service sets it"
    );
    let socket = unbound(address, kind, address.is_ipv6() && inherited.only_v6()?)?;
    socket.set_freebind_v4(true)?;
    if let Some(device) = inherited.device()? {
        socket.bind_device(Some(&device))?;
    }
    // Until the two may share the address, this must fail. Otherwise they could not see each other.
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        Err(error) => bail!(error),
        Ok(()) => bail!("the inherited socket is in another network namespace"),
    }
    inherited.set_reuse_port(true)?;
    socket.set_reuse_port(true)?;
    socket
        .bind(&address.into())
        .context("without CAP_CHOWN, which hopd.service grants, it cannot bind beside that one")?;
    let socket = open(socket)?;
    if kind == Type::STREAM {
        // The last process sent every connection to the inherited socket when it stopped.
        steer(inherited, &BY_ADDRESS)?;
    }
    Ok(socket)
}

/// Whether the kernel moves a closing listener's waiting connections to another on the same address.
/// If it does not, it resets them.
fn migrates_connections() -> anyhow::Result<bool> {
    let path = "/proc/sys/net/ipv4/tcp_migrate_req";
    Ok(fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?.trim() == "1")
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
