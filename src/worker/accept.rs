//! Accepts connections from a listener, within the worker's connection limit.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::fd::OwnedFd,
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{AbortHandle, Abortable, abortable},
};
use rustix::{
    io::Errno,
    net::{Shutdown, SocketFlags},
};

use super::{
    DRAIN_GRACE, Driver, TICK, Worker, connection,
    handoff::{Accepted, Handoff},
};
use crate::{metrics::CloseReason, system::socket};

/// The most connections that are accepted in one go. This bounds both how long open connections
/// have to wait, and how far the connection limit can be overshot.
pub(super) const BURST: usize = 16;
/// The most connections that are accepted in one go during shutdown.
const MAX_QUEUED: usize = 4096;
pub(super) const BACK_OFF: Duration = Duration::from_millis(5);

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
    pub origin: SocketOrigin,
}

/// A socket from systemd outlives this process, so connections that are queued on it can wait for
/// the next process.
#[derive(Debug)]
pub enum SocketOrigin {
    /// hopd bound it for this worker alone.
    Bound,
    /// It is inherited, and this is the only worker.
    Inherited,
    /// It is inherited, and another thread accepts from it for all workers.
    Shared(Handoff),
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
    let Listener { socket: listener, kind, origin } = listener;
    let acceptor = Acceptor { worker: Rc::clone(worker), listener, kind };
    if let SocketOrigin::Shared(handoff) = origin {
        return Ok(spawn_taker(acceptor, handoff));
    }
    let is_inherited = matches!(origin, SocketOrigin::Inherited);
    prepare(&acceptor.listener, kind)?;
    // A wait for readiness can be cancelled without losing a connection, which a pending accept
    // cannot.
    let readiness = monoio::net::TcpListener::from_std(acceptor.listener.try_clone()?)?;
    let (handle, registration) = AbortHandle::new_pair();
    monoio::spawn(async move {
        _ = Abortable::new(acceptor.accept_forever(readiness), registration).await;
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

/// Takes the connections that are handed over. When aborted, it still takes those that are on their way.
fn spawn_taker(acceptor: Acceptor, mut connections: Handoff) -> AbortHandle {
    let (stop, handle) = abortable(std::future::pending::<()>());
    acceptor.worker.listening.update(|count| count + 1);
    monoio::spawn(async move {
        let mut stop = pin!(stop.fuse());
        loop {
            tokio::select! {
                biased;
                _ = &mut stop => connections.close(),
                accepted = connections.recv() => match accepted {
                    Some(Ok(connection)) => acceptor.admit(connection),
                    Some(Err(error)) => acceptor.make_room(error),
                    None => break,
                },
            }
        }
        acceptor.worker.listening.update(|count| count - 1);
    });
    handle
}

pub(super) fn prepare(listener: &TcpListener, kind: ListenerKind) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    socket::defer_accept(listener)?;
    if kind.tls && !kind.proxy_protocol {
        // The server's reply acknowledges the ClientHello, so it needs no packet of its own. On
        // other listeners, a client may be waiting for an acknowledgement before it sends the rest.
        socket2::SockRef::from(listener).set_tcp_quickack(false)?;
    }
    Ok(())
}

pub(super) fn accept(listener: &TcpListener, driver: Driver) -> Accepted {
    let flags = match driver {
        Driver::IoUring => SocketFlags::CLOEXEC,
        Driver::Epoll => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
    };
    let (socket, peer) = rustix::net::acceptfrom_with(listener, flags)?;
    Ok((socket, peer.and_then(|it| it.try_into().ok())))
}

struct Acceptor {
    worker: Rc<Worker>,
    listener: TcpListener,
    kind: ListenerKind,
}

impl Acceptor {
    async fn accept_forever(&self, readiness: monoio::net::TcpListener) {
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
        for accepted in 0..BURST {
            // The kernel allocates a socket before it finds the backlog empty, so polling first is
            // cheaper than a failed accept.
            if accepted > 0 && !socket::is_readable(&self.listener) {
                return Backlog::Empty;
            }
            match accept(&self.listener, self.worker.driver) {
                Ok(connection) => self.admit(connection),
                Err(Errno::AGAIN) => return Backlog::Empty,
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                // Accept reports the descriptor limit even when the backlog is empty, so wait for
                // readiness again before evicting a connection.
                Err(_) if accepted > 0 => return Backlog::More,
                Err(error) => {
                    self.make_room(error);
                    return Backlog::Stuck;
                }
            }
        }
        Backlog::More
    }

    fn admit(&self, (socket, peer): (OwnedFd, Option<SocketAddr>)) {
        let worker = &self.worker;
        if worker.deadlines.borrow().staying() >= worker.settings.connections_per_worker {
            self.evict_longest_waiting();
        }
        if let Some(peer) = peer {
            connection::spawn(worker, socket.into(), peer.ip().to_canonical(), self.kind);
        }
    }

    fn make_room(&self, error: Errno) {
        if matches!(error, Errno::MFILE | Errno::NFILE) {
            self.evict_longest_waiting();
        }
    }

    fn evict_longest_waiting(&self) {
        if let Some(fd) = self.worker.deadlines.borrow_mut().take_longest_waiting() {
            self.worker.cut_off(fd, CloseReason::Limit, Shutdown::Both);
        }
    }
}
