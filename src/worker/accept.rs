//! Accepts connections from a listener, within the worker's connection limit.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::{AbortHandle, abortable};
use rustix::{
    io::Errno,
    net::{Shutdown, SocketFlags},
};

use super::{DRAIN_GRACE, Driver, TICK, Worker, connection};
use crate::{metrics::CloseReason, system::socket};

/// The most connections that are accepted in one go. This bounds both how long open connections
/// have to wait, and how far the connection limit can be overshot.
pub(super) const BURST: usize = 16;
/// The most connections that are accepted in one go during shutdown.
const MAX_QUEUED: usize = 4096;
const BACK_OFF: Duration = Duration::from_millis(5);

/// Whether a listener's connections use TLS, and whether they begin with a PROXY header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ListenerKind {
    pub tls: bool,
    pub proxy_protocol: bool,
}

#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    pub kind: ListenerKind,
    /// The socket came from systemd and outlives this process, so connections that are queued on it
    /// can wait for the next process.
    pub is_inherited: bool,
}

enum Backlog {
    Empty,
    More,
    /// Out of descriptors or memory.
    Stuck,
}

/// Spawns a task that accepts until it is aborted. Unless the socket is inherited, the task then
/// accepts what is left in the backlog, and stops listening.
pub(super) fn spawn(worker: &Rc<Worker>, listener: Listener) -> io::Result<AbortHandle> {
    let Listener { socket: listener, kind, is_inherited } = listener;
    listener.set_nonblocking(true)?;
    socket::defer_accept(&listener)?;
    if kind.tls && !kind.proxy_protocol {
        // The server's reply acknowledges the ClientHello, so it needs no packet of its own. On
        // other listeners, a client may be waiting for an acknowledgement before it sends the rest.
        socket2::SockRef::from(&listener).set_tcp_quickack(false)?;
    }
    // A wait for readiness can be cancelled without losing a connection, which a pending accept
    // cannot.
    let readiness = monoio::net::TcpListener::from_std(listener.try_clone()?)?;
    let acceptor = Rc::new(Acceptor { worker: Rc::clone(worker), listener, kind });
    let (accepting, handle) = abortable(Rc::clone(&acceptor).accept_forever(readiness));
    monoio::spawn(async move {
        _ = accepting.await;
        if is_inherited {
            return;
        }
        // With `TCP_DEFER_ACCEPT`, the kernel holds back clients that have connected but not yet
        // sent, and would reset them if listening stopped at once. So keep accepting for a while.
        let (listening, until) =
            (&acceptor.worker.listening, Instant::now() + DRAIN_GRACE - 2 * TICK);
        listening.update(|count| count + 1);
        loop {
            // This does not yield, so no client gets a response and reconnects meanwhile. Even
            // under load, the backlog is then empty when listening ends.
            _ = (0..MAX_QUEUED / BURST).all(|_| matches!(acceptor.accept_burst(), Backlog::More));
            if Instant::now() >= until {
                break;
            }
            monoio::time::sleep(BACK_OFF).await;
        }
        _ = rustix::net::shutdown(&acceptor.listener, Shutdown::Read);
        listening.update(|count| count - 1);
    });
    Ok(handle)
}

struct Acceptor {
    worker: Rc<Worker>,
    listener: TcpListener,
    kind: ListenerKind,
}

impl Acceptor {
    async fn accept_forever(self: Rc<Self>, readiness: monoio::net::TcpListener) {
        loop {
            _ = readiness.readable(false).await;
            match self.accept_burst() {
                Backlog::Empty => {}
                // Under io_uring the next wait yields. Under epoll it would return at once.
                Backlog::More if self.worker.driver == Driver::IoUring => {}
                Backlog::More => monoio::time::sleep(Duration::ZERO).await,
                Backlog::Stuck => monoio::time::sleep(BACK_OFF).await,
            }
        }
    }

    fn accept_burst(&self) -> Backlog {
        let worker = &self.worker;
        let flags = match worker.driver {
            Driver::IoUring => SocketFlags::CLOEXEC,
            Driver::Epoll => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        };
        for accepted in 0..BURST {
            // The kernel allocates a socket before it finds the backlog empty, so polling first is
            // cheaper than a failed accept.
            if accepted > 0 && !socket::is_readable(&self.listener) {
                return Backlog::Empty;
            }
            match rustix::net::acceptfrom_with(&self.listener, flags) {
                Ok((socket, peer)) => {
                    if worker.deadlines.borrow().staying() >= worker.settings.connections_per_worker
                    {
                        self.evict_longest_waiting();
                    }
                    if let Some(Ok(peer)) = peer.map(SocketAddr::try_from) {
                        connection::spawn(
                            worker,
                            socket.into(),
                            peer.ip().to_canonical(),
                            self.kind,
                        );
                    }
                }
                Err(Errno::AGAIN) => return Backlog::Empty,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                // Accept reports the descriptor limit even when the backlog is empty, so wait for
                // readiness again before evicting a connection.
                Err(_) if accepted > 0 => return Backlog::More,
                Err(error) => {
                    if matches!(error, Errno::MFILE | Errno::NFILE) {
                        self.evict_longest_waiting();
                    }
                    return Backlog::Stuck;
                }
            }
        }
        Backlog::More
    }

    fn evict_longest_waiting(&self) {
        if let Some(fd) = self.worker.deadlines.borrow_mut().take_longest_waiting() {
            self.worker.cut_off(fd, CloseReason::Limit, Shutdown::Both);
        }
    }
}
