//! What a worker does while no visitor needs it: it makes keys for the next handshakes, and with
//! `--busy-poll` it polls instead of sleeping.

use std::{
    cell::Cell,
    net::IpAddr,
    os::fd::{BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use rustix::{
    net::RecvFlags,
    time::{ClockId, clock_gettime},
};
use tokio::sync::Notify;

use super::{Settings, yielding::Bell};
use crate::protocol::tls::spare_keys;

/// A poll that takes longer than this has found work that was no visitor's, such as mail.
const LONGEST_EMPTY_POLL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Idle {
    poll_for: Duration,
    makes_keys: bool,
    has_worked: Cell<bool>,
    wakes_on_work: Cell<bool>,
    woken: Notify,
    /// The socket on which a network card last delivered something.
    last_remote: Cell<Option<RawFd>>,
    /// The time in polls that found nothing, since the last tick.
    spent_polling: Cell<Duration>,
    cpu_time_at_tick: Cell<Duration>,
}

impl Idle {
    pub fn new(settings: &Settings) -> Self {
        Self { poll_for: settings.busy_poll, makes_keys: settings.tls.is_some(), ..Self::default() }
    }

    /// Call this whenever something is done for a visitor.
    pub fn note_work(&self) {
        self.has_worked.set(true);
        if self.wakes_on_work.replace(false) {
            self.woken.notify_one();
        }
    }

    /// Like [`note_work`](Self::note_work). The socket must be [forgotten](Self::forget) before it closes.
    pub fn note_arrival(&self, socket: RawFd, from: IpAddr) {
        self.note_work();
        if !from.is_loopback() {
            self.last_remote.set(Some(socket));
        }
    }

    pub fn forget(&self, socket: RawFd) {
        self.last_remote.update(|last| last.filter(|&it| it != socket));
    }

    /// Returns the CPU time that real work has taken since the last tick.
    pub fn tick(&self) -> Duration {
        // Keys are replaced here, and not after each handshake, since many at once cost less.
        if self.lacks_keys() {
            self.woken.notify_one();
        }
        let cpu_time =
            Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let used = cpu_time.saturating_sub(self.cpu_time_at_tick.replace(cpu_time));
        used.saturating_sub(self.spent_polling.take())
    }

    /// This must be spawned once on each worker.
    pub async fn run(&self, bell: Bell) {
        loop {
            self.stay_awake(&bell).await;
            self.wakes_on_work.set(!self.poll_for.is_zero());
            self.woken.notified().await;
        }
    }

    async fn stay_awake(&self, bell: &Bell) {
        let (mut last_work, mut last_poll) = (Instant::now(), Instant::now());
        loop {
            bell.poll_driver().await;
            let now = Instant::now();
            let took = now - std::mem::replace(&mut last_poll, now);
            if self.has_worked.take() {
                last_work = now;
            } else if self.lacks_keys() && spare_keys::make_one() {
                last_poll = Instant::now();
            } else if now - last_work >= self.poll_for {
                return;
            } else {
                if took < LONGEST_EMPTY_POLL {
                    self.spent_polling.update(|spent| spent + took);
                }
                self.poll_network_card();
            }
        }
    }

    fn lacks_keys(&self) -> bool {
        self.makes_keys && spare_keys::are_short()
    }

    /// With `SO_BUSY_POLL`, a read first polls the card's queue that the socket's packets came from.
    /// io_uring and epoll can do that too, but only on their way to sleep, where this worker never gets.
    #[expect(unsafe_code)]
    fn poll_network_card(&self) {
        if let Some(fd) = self.last_remote.get() {
            // SAFETY: a socket is forgotten before it closes, on this thread.
            let socket = unsafe { BorrowedFd::borrow_raw(fd) };
            _ = rustix::net::recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        }
    }
}
