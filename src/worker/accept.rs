//! Accepts connections from a listener, within the worker's connection limit.

use std::{
    cell::Cell,
    io,
    net::{SocketAddr, TcpListener},
    os::fd::OwnedFd,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::{AbortHandle, Abortable};
use rustix::{
    io::Errno,
    net::{Shutdown, SocketFlags},
};

use super::{DRAIN_GRACE, Driver, TICK, Worker, connection, yielding::after_ready_tasks};
use crate::{metrics::CloseReason, system::socket};

/// The most connections that are accepted in one go. This bounds both how long open connections
/// have to wait, and how far the connection limit can be overshot.
const BURST: usize = 16;
/// The most connections that are accepted in one go during shutdown.
const MAX_QUEUED: usize = 4096;
const BACK_OFF: Duration = Duration::from_millis(5);
/// Above this many connections a second, waking twice for each takes over 1% of a core.
const BUSY_RATE: f64 = 2000.0;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SocketOrigin {
    /// hopd bound it for this worker alone.
    Bound,
    /// It outlives this process, so connections that are queued on it can wait for the next one.
    Inherited,
    /// hopd bound it beside an inherited one, which takes over its connections when it closes.
    Beside,
}

#[derive(PartialEq, Eq)]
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
    let acceptor = Acceptor { worker: Rc::clone(worker), listener, kind, accepted: Cell::new(0) };
    acceptor.prepare()?;
    // A wait for readiness can be cancelled without losing a connection, which a pending accept
    // cannot.
    let readiness = monoio::net::TcpListener::from_std(acceptor.listener.try_clone()?)?;
    let (handle, registration) = AbortHandle::new_pair();
    monoio::spawn(async move {
        _ = Abortable::new(acceptor.accept_forever(readiness), registration).await;
        let grace = match origin {
            SocketOrigin::Inherited => return,
            SocketOrigin::Beside => {
                // The kernel cannot move a connection that completes in the instant of the close.
                _ = socket::steer(&acceptor.listener, &socket::TO_FIRST);
                BACK_OFF
            }
            // With `TCP_DEFER_ACCEPT`, the kernel holds back clients that have connected but not yet
            // sent, and would reset them if listening stopped at once.
            SocketOrigin::Bound => DRAIN_GRACE - 2 * TICK,
        };
        let (listening, until) = (&acceptor.worker.listening, Instant::now() + grace);
        listening.update(|count| count + 1);
        loop {
            // This does not yield, so no client gets a response and reconnects meanwhile. Even
            // under load, the backlog is then empty when listening ends.
            _ = (0..MAX_QUEUED / BURST).all(|_| acceptor.accept_burst() == Backlog::More);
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
    /// How many connections it has accepted since the rate was last worked out.
    accepted: Cell<u32>,
}

impl Acceptor {
    fn prepare(&self) -> io::Result<()> {
        let Self { listener, kind, worker, .. } = self;
        listener.set_nonblocking(true)?;
        if !worker.settings.busy_poll.is_zero() {
            socket::allow_busy_poll(listener);
        }
        if kind.tls && !kind.proxy_protocol {
            // The server's reply acknowledges the ClientHello, so it needs no packet of its own. On
            // other listeners, a client may be waiting for an acknowledgement before it sends the rest.
            socket2::SockRef::from(listener).set_tcp_quickack(false)?;
        }
        Ok(())
    }

    async fn accept_forever(&self, readiness: monoio::net::TcpListener) {
        let mut counting_since = Instant::now();
        loop {
            _ = self.worker.yielder.yielding(readiness.readable(false)).await;
            let mut backlog = self.accept_one();
            if backlog == Backlog::More {
                // This visitor gets their answer before the search for others.
                after_ready_tasks().await;
                backlog = self.accept_burst();
            }
            if backlog == Backlog::Stuck {
                monoio::time::sleep(BACK_OFF).await;
            }
            let counted_for = counting_since.elapsed();
            if counted_for >= TICK {
                counting_since += counted_for;
                self.defer_if_busy(counted_for);
            }
        }
    }

    /// A connection that is accepted while its request is on the way is answered sooner. One that the
    /// kernel holds back until then costs one wake-up instead of two.
    fn defer_if_busy(&self, counted_for: Duration) {
        let rate = f64::from(self.accepted.take()) / counted_for.as_secs_f64();
        _ = socket::defer_accept(&self.listener, rate > BUSY_RATE);
    }

    fn accept_burst(&self) -> Backlog {
        // The kernel allocates a socket before it finds the backlog empty, so polling first is
        // cheaper than a failed accept. It also reports the descriptor limit first.
        let next = |_| {
            if socket::is_readable(&self.listener) { self.accept_one() } else { Backlog::Empty }
        };
        (0..BURST).map(next).find(|it| *it != Backlog::More).unwrap_or(Backlog::More)
    }

    fn accept_one(&self) -> Backlog {
        let flags = match self.worker.driver {
            Driver::IoUring => SocketFlags::CLOEXEC,
            Driver::Epoll => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        };
        match rustix::net::acceptfrom_with(&self.listener, flags) {
            Ok((socket, peer)) => self.admit(socket, peer.and_then(|it| it.try_into().ok())),
            Err(Errno::AGAIN) => return Backlog::Empty,
            Err(Errno::CONNABORTED | Errno::INTR) => {}
            Err(error) => {
                if matches!(error, Errno::MFILE | Errno::NFILE) {
                    self.evict_longest_waiting();
                }
                return Backlog::Stuck;
            }
        }
        Backlog::More
    }

    fn admit(&self, socket: OwnedFd, peer: Option<SocketAddr>) {
        let worker = &self.worker;
        worker.idle.note_work();
        self.accepted.update(|count| count + 1);
        if worker.deadlines.borrow().staying() >= worker.settings.connections_per_worker {
            self.evict_longest_waiting();
        }
        if let Some(peer) = peer {
            connection::spawn(worker, socket, peer.ip().to_canonical(), self.kind);
        }
    }

    fn evict_longest_waiting(&self) {
        if let Some(fd) = self.worker.deadlines.borrow_mut().take_longest_waiting() {
            self.worker.cut_off(fd, CloseReason::Limit, Shutdown::Both);
        }
    }
}
