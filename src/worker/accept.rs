//! Taking connections off a listener, within the worker's limit.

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

/// Accepted in one turn. It bounds both the others' wait and the overshoot of the limit.
pub(super) const BURST: usize = 16;
/// Accepted in one turn while stopping.
const MAX_QUEUED: usize = 4096;
const BACK_OFF: Duration = Duration::from_millis(5);

/// What comes before and around HTTP on a listener.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ListenerKind {
    pub tls: bool,
    pub proxy_protocol: bool,
}

#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    pub kind: ListenerKind,
    /// It outlives this process, and whoever is queued on it waits for the next.
    pub is_inherited: bool,
}

enum Backlog {
    Empty,
    More,
    /// Out of descriptors or memory.
    Stuck,
}

/// Accepts until aborted. A socket of our own is then emptied, and stops listening.
pub(super) fn spawn(worker: &Rc<Worker>, listener: Listener) -> io::Result<AbortHandle> {
    let Listener { socket: listener, kind, is_inherited } = listener;
    listener.set_nonblocking(true)?;
    socket::defer_accept(&listener)?;
    // Waiting for readiness, unlike waiting in accept, can be dropped without losing a connection.
    let readiness = monoio::net::TcpListener::from_std(listener.try_clone()?)?;
    let acceptor = Rc::new(Acceptor { worker: Rc::clone(worker), listener, kind });
    let (accepting, handle) = abortable(Rc::clone(&acceptor).accept_forever(readiness));
    monoio::spawn(async move {
        _ = accepting.await;
        if is_inherited {
            return;
        }
        // The kernel holds back visitors who have connected and not yet sent, and would reset them.
        let (listening, until) =
            (&acceptor.worker.listening, Instant::now() + DRAIN_GRACE - 2 * TICK);
        listening.update(|count| count + 1);
        loop {
            // Nobody is answered meanwhile, so even under load the queue is empty when listening ends.
            _ = (0..MAX_QUEUED / BURST).all(|_| matches!(acceptor.burst(), Backlog::More));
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
            match self.burst() {
                Backlog::Empty => {}
                // Under io_uring the next wait yields. Under epoll it would return at once.
                Backlog::More if self.worker.driver == Driver::IoUring => {}
                Backlog::More => monoio::time::sleep(Duration::ZERO).await,
                Backlog::Stuck => monoio::time::sleep(BACK_OFF).await,
            }
        }
    }

    fn burst(&self) -> Backlog {
        let worker = &self.worker;
        let flags = match worker.driver {
            Driver::IoUring => SocketFlags::CLOEXEC,
            Driver::Epoll => SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        };
        for accepted in 0..BURST {
            // A failing accept has built a socket before it finds nobody, so it pays to look first.
            if accepted > 0 && !socket::is_readable(&self.listener) {
                return Backlog::Empty;
            }
            match rustix::net::acceptfrom_with(&self.listener, flags) {
                Ok((socket, peer)) => {
                    if worker.deadlines.borrow().staying() >= worker.settings.connections_per_worker
                    {
                        self.make_room();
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
                // The descriptor limit is reported even when nobody is waiting, so ask again.
                Err(_) if accepted > 0 => return Backlog::More,
                Err(error) => {
                    if matches!(error, Errno::MFILE | Errno::NFILE) {
                        self.make_room();
                    }
                    return Backlog::Stuck;
                }
            }
        }
        Backlog::More
    }

    fn make_room(&self) {
        if let Some(fd) = self.worker.deadlines.borrow_mut().take_longest_waiting() {
            self.worker.cut_off(fd, CloseReason::Limit);
        }
    }
}
