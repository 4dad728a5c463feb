//! Accepts connections from a listener, within the worker's connection limit.

use std::{
    cell::Cell,
    io,
    net::{SocketAddr, TcpListener},
    os::fd::OwnedFd,
    rc::Rc,
    sync::Mutex,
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
/// The most connections that are accepted in one go during shutdown, which is a whole backlog.
const MAX_QUEUED: usize = 65_536;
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
/// sees to the connections that are left in the backlog, and stops listening.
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
        let listening = &acceptor.worker.listening;
        listening.update(|count| count + 1);
        match origin {
            SocketOrigin::Inherited => {}
            SocketOrigin::Beside => acceptor.hand_over().await,
            SocketOrigin::Bound => acceptor.accept_the_rest().await,
        }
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
        // The last process may have left an inherited socket deferring.
        self.defer(false);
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
        let (mut counting_since, mut is_busy) = (Instant::now(), false);
        loop {
            let arrival = self.worker.yielder.yielding(readiness.readable(false));
            let has_arrived = if is_busy {
                // Without a timeout, the end of a rush would go unnoticed until the next visitor.
                monoio::time::timeout(TICK, arrival).await.is_ok()
            } else {
                _ = arrival.await;
                true
            };
            let mut backlog = if has_arrived { self.accept_one() } else { Backlog::Empty };
            if backlog == Backlog::More {
                // This visitor gets their answer before the search for others.
                after_ready_tasks().await;
                backlog = self.accept_burst();
            }
            if backlog == Backlog::More {
                // monoio runs timers only when no task is ready. If the next wait began now, it would
                // end before this burst had been answered, and so on until the backlog was empty.
                after_ready_tasks().await;
            }
            if backlog == Backlog::Stuck {
                monoio::time::sleep(BACK_OFF).await;
            }
            let counted_for = counting_since.elapsed();
            if counted_for >= TICK {
                counting_since += counted_for;
                is_busy = f64::from(self.accepted.take()) / counted_for.as_secs_f64() > BUSY_RATE;
                self.defer(is_busy);
            }
        }
    }

    /// A connection that is accepted while its request is on the way is answered sooner. One that the
    /// kernel holds back until then costs one wake-up instead of two.
    fn defer(&self, defers: bool) {
        _ = socket::defer_accept(&self.listener, defers);
    }

    /// Stops listening, so that the kernel moves the backlog to the inherited socket.
    async fn hand_over(&self) {
        // The kernel cannot move a connection that completes in the instant of the close.
        _ = socket::steer(&self.listener, &socket::TO_FIRST);
        monoio::time::sleep(BACK_OFF).await;
        // It moves the others to any listener on the address, and resets them if that is closing too.
        static CLOSING: Mutex<()> = Mutex::new(());
        let _alone = CLOSING.lock();
        _ = rustix::net::shutdown(&self.listener, Shutdown::Read);
    }

    /// Empties the backlog, whose connections the kernel would reset, and then stops listening.
    async fn accept_the_rest(&self) {
        // Clients that the kernel already holds back need time to send their first bytes.
        let until = Instant::now() + DRAIN_GRACE - 2 * TICK;
        self.defer(false);
        loop {
            // While there is room, this does not yield, so no client gets a response and reconnects
            // meanwhile. Even under load, the backlog is then empty when listening ends.
            for _ in 0..MAX_QUEUED / BURST {
                if self.room() < BURST {
                    // Otherwise, connections would be evicted before their requests were read.
                    self.worker.yielder.yield_now().await;
                }
                if self.accept_burst() != Backlog::More {
                    break;
                }
            }
            if Instant::now() >= until {
                break;
            }
            monoio::time::sleep(BACK_OFF).await;
        }
        _ = rustix::net::shutdown(&self.listener, Shutdown::Read);
    }

    /// How many more connections the worker can take without evicting one.
    fn room(&self) -> usize {
        let staying = self.worker.deadlines.borrow().staying();
        self.worker.settings.connections_per_worker.saturating_sub(staying)
    }

    fn accept_burst(&self) -> Backlog {
        // The kernel allocates a socket before it finds the backlog empty, so polling first is
        // cheaper than a failed accept. It also reports the descriptor limit first.
        let next = |_| {
            if socket::is_readable(&self.listener) { self.accept_one() } else { Backlog::Empty }
        };
        let burst = BURST.min(self.worker.settings.connections_per_worker);
        (0..burst).map(next).find(|it| *it != Backlog::More).unwrap_or(Backlog::More)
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
        if self.room() == 0 {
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
