//! A worker: one thread pinned to a core, with its own runtime, listeners and connections.

mod accept;
mod budget;
mod buffers;
mod clock;
mod connection;
mod deadlines;
mod driver;
mod idle;
mod mail;
mod quic;
mod responder;
mod yielding;

use std::{
    cell::{Cell, RefCell},
    os::fd::{BorrowedFd, RawFd},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

pub use accept::{Listener, ListenerKind, SocketOrigin};
pub use driver::Driver;
use futures_util::future::AbortHandle;
pub use mail::Inboxes;
pub use quic::QuicListeners;
pub use responder::{Responder, Session};
use rustix::net::Shutdown;
use tokio::sync::Notify;

use self::{
    budget::Budget,
    buffers::Buffers,
    clock::Clock,
    deadlines::{Deadlines, Waiting},
    idle::Idle,
    quic::Quic,
    yielding::{Bell, Yielder},
};
use crate::{
    access_log::Logger,
    clicks::Recorder,
    http::{Limits, Peer, Timeouts},
    metrics::{CloseReason, WorkerMetrics},
    protocol::tls,
    resolve::{Resolver, Shared, StoreChannels, Stores},
};

/// How often deadlines are checked, and so how late a timeout can fire.
const TICK: Duration = Duration::from_millis(50);
/// During shutdown, a connection stays open until it has been idle for this long. Its client can
/// then send one more request, and gets `Connection: close` with the response.
const DRAIN_GRACE: Duration = Duration::from_millis(500);
/// A new connection gets longer, since it is sure to have a request, whose packet may have been lost.
const FIRST_BYTE_GRACE: Duration = Duration::from_secs(1);
/// The memory that the slow clients of TCP may hold on one worker.
const BUDGET_BYTES: usize = 256 << 20;

#[derive(Debug, Clone)]
pub struct Settings {
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub connections_per_worker: usize,
    /// How long it polls after its last work for a visitor, before it sleeps.
    pub busy_poll: Duration,
    pub tls: Option<tls::Server>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            connections_per_worker: usize::MAX,
            busy_poll: Duration::ZERO,
            tls: None,
        }
    }
}

/// What a worker is given besides the state that all workers share.
#[derive(Default)]
pub struct WorkerConfig {
    pub index: usize,
    pub listeners: Vec<Listener>,
    pub quic: Option<QuicListeners>,
    pub settings: Settings,
    /// `None` if only files are served.
    pub stores: Option<(StoreChannels, Inboxes)>,
    pub recorder: Option<Recorder>,
    pub logger: Option<Logger>,
}

/// Serves on the calling thread until the daemon has drained. Calls `on_ready` once it is accepting
/// connections.
pub fn run(
    shared: Arc<Shared>,
    driver: Driver,
    config: WorkerConfig,
    on_ready: impl FnOnce(),
) -> std::io::Result<()> {
    let WorkerConfig { index, listeners, quic, settings, stores, recorder, logger } = config;
    let (channels, inboxes) = stores.unzip();
    let stores =
        channels.map(|channels| Stores::new(channels, &shared.pipeline.origins)).transpose()?;
    let mut resolver = Resolver::new(Arc::clone(&shared), index, stores, recorder);
    resolver.logger = logger;
    let (quic, passed_on) = quic.map(|it| Quic::new(it, &settings, index)).transpose()?.unzip();
    let worker = Rc::new(Worker {
        responder: RefCell::new(Responder::new(resolver, settings.limits, settings.timeouts)),
        idle: Idle::new(&settings),
        settings,
        deadlines: RefCell::default(),
        buffers: Buffers::default(),
        budget: Budget::new(BUDGET_BYTES),
        quic,
        clock: Clock::new(),
        yielder: Yielder::default(),
        last_sent_at: Cell::new(Instant::now()),
        listening: Cell::new(0),
        drain_started: Notify::new(),
        shared,
        index,
        driver,
    });
    driver.block_on(async {
        let acceptors = listeners.into_iter().map(|listener| accept::spawn(&worker, listener));
        let acceptors = acceptors.collect::<Result<Vec<_>, _>>()?;
        if let Some((quic, passed_on)) = worker.quic.as_ref().zip(passed_on) {
            quic.start(&worker, passed_on)?;
        }
        let last_dump = inboxes.map(|inboxes| inboxes.spawn(&worker));
        let (owner, bell) = (Rc::clone(&worker), Bell::new(driver)?);
        monoio::spawn(async move { owner.yielder.run(bell).await });
        let (owner, bell) = (Rc::clone(&worker), Bell::new(driver)?);
        monoio::spawn(async move { owner.idle.run(bell).await });
        on_ready();
        worker.serve_then_drain(&acceptors).await;
        if let Some(last_dump) = last_dump {
            last_dump.await;
        }
        Ok(())
    })?
}

struct Worker {
    shared: Arc<Shared>,
    settings: Settings,
    index: usize,
    driver: Driver,
    responder: RefCell<Responder>,
    deadlines: RefCell<Deadlines<RawFd>>,
    buffers: Buffers,
    budget: Budget,
    quic: Option<Rc<Quic>>,
    clock: Clock,
    yielder: Yielder,
    idle: Idle,
    last_sent_at: Cell<Instant>,
    /// During shutdown, the number of listeners that are still accepting their last connections.
    listening: Cell<usize>,
    /// Wakes the HTTP/2 connections that have open streams, so that they send GOAWAY.
    drain_started: Notify,
}

impl Worker {
    fn metrics(&self) -> &WorkerMetrics {
        &self.shared.metrics.workers[self.index]
    }

    fn open_connections(&self) -> usize {
        self.deadlines.borrow().open() + self.quic.as_ref().map_or(0, |it| it.open_connections())
    }

    fn count_open_connections(&self) {
        self.metrics().connections_open.set(self.open_connections() as u64);
    }

    /// Whether a connection that can carry requests for several hosts may carry one for `authority`.
    ///
    /// A balancer sends every host's requests over the same connections, and a client that names no
    /// server is not relying on the certificate.
    fn serves(&self, server_name: Option<&str>, peer: Peer, authority: &[u8]) -> bool {
        let certified = self.settings.tls.as_ref().zip(server_name);
        certified.is_none_or(|(tls, server_name)| tls.serves(server_name, authority))
            || self.shared.trusted_proxies.contains(peer.address)
    }

    async fn serve_then_drain(&self, acceptors: &[AbortHandle]) {
        let Timeouts { request: request_timeout, idle: idle_timeout } = self.settings.timeouts;
        while !self.shared.health.is_draining() {
            self.tick(request_timeout, idle_timeout).await;
        }
        acceptors.iter().for_each(AbortHandle::abort);
        self.drain_started.notify_waiters();
        if let Some(quic) = &self.quic {
            quic.wake_all();
        }
        let deadline = Instant::now() + request_timeout + DRAIN_GRACE;
        loop {
            self.tick(FIRST_BYTE_GRACE, DRAIN_GRACE).await;
            if self.listening.get() + self.open_connections() == 0 || Instant::now() > deadline {
                return;
            }
        }
    }

    async fn tick(&self, first_byte_timeout: Duration, idle_timeout: Duration) {
        monoio::time::sleep(TICK).await;
        self.metrics().ticks.add(1);
        self.metrics().busy_nanos.add(self.idle.tick().as_nanos() as u64);
        let now = self.clock.resynchronise();
        self.responder.borrow_mut().resolver.tick(self.clock.wall(now));
        // An idle HTTP/2 connection is left able to write, so that it can still send GOAWAY.
        for (waiting, timeout, why, how) in [
            (Waiting::FirstByte, first_byte_timeout, CloseReason::Idle, Shutdown::Both),
            (Waiting::NextRequest, idle_timeout, CloseReason::Idle, Shutdown::Both),
            (Waiting::NextStream, idle_timeout, CloseReason::Idle, Shutdown::Read),
            (Waiting::Progress, self.settings.timeouts.request, CloseReason::Slow, Shutdown::Both),
        ] {
            while let Some(fd) = self.deadlines.borrow_mut().take_overdue(waiting, timeout, now) {
                self.cut_off(fd, why, how);
            }
        }
    }

    /// Shuts the socket down. The connection's pending read or write then fails, and its own task
    /// closes it, so no request needs a timer or a cancellation handle.
    #[expect(unsafe_code)]
    fn cut_off(&self, fd: RawFd, why: CloseReason, how: Shutdown) {
        // SAFETY: a connection leaves `deadlines` before it closes its socket, on this thread.
        let socket = unsafe { BorrowedFd::borrow_raw(fd) };
        _ = rustix::net::shutdown(socket, how);
        self.metrics().closed_connections(why).add(1);
    }
}
