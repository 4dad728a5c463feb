//! Lets a busy task yield to the worker's sockets, its timers and its mail.
//!
//! monoio attends to those only when no task is ready, so a task that woke itself would starve them.
//! It has to wait for I/O instead, and a [`Bell`] is I/O that is over at once.

use std::{
    future::poll_fn,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    pin::pin,
    task::Poll,
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::Notify;

use super::Driver;

/// An eventfd that one task rings for itself.
pub(super) struct Bell {
    counter: OwnedFd,
    /// monoio can wait for any descriptor, but only through its types of socket.
    readiness: monoio::net::UnixStream,
    driver: Driver,
}

impl Bell {
    pub fn new(driver: Driver) -> io::Result<Self> {
        let counter = eventfd(1, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let readiness = monoio::net::UnixStream::from_std(UnixStream::from(counter.try_clone()?))?;
        Ok(Self { counter, readiness, driver })
    }

    /// Returns once the driver has looked at everything that it waits for, without sleeping.
    pub async fn poll_driver(&self) {
        let mut rung = pin!(self.readiness.readable(false));
        // Under epoll, a wait for a descriptor that is readable already would not reach the driver.
        if self.driver == Driver::Epoll {
            _ = rustix::io::read(&self.counter, &mut [0; 8]);
            let wait = poll_fn(|context| Poll::Ready(rung.as_mut().poll(context))).await;
            _ = rustix::io::write(&self.counter, &1_u64.to_ne_bytes());
            // A signal has interrupted it.
            if wait.is_ready() {
                return;
            }
        }
        _ = rung.await;
    }
}

/// Shares one bell among all the tasks of a worker.
#[derive(Default)]
pub(super) struct Yielder {
    requested: Notify,
    polled: Notify,
}

impl Yielder {
    pub async fn yield_now(&self) {
        let polled = self.polled.notified();
        self.requested.notify_one();
        polled.await;
    }

    /// Awaits `work`, and then yields if `work` was ready at once and so did not yield itself.
    pub async fn yielding<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut polls) = (pin!(work), 0);
        let output = poll_fn(|context| {
            polls += 1;
            work.as_mut().poll(context)
        })
        .await;
        if polls == 1 {
            self.yield_now().await;
        }
        output
    }

    /// This must be spawned once on each worker.
    pub async fn run(&self, bell: Bell) {
        loop {
            self.requested.notified().await;
            bell.poll_driver().await;
            self.polled.notify_waiters();
        }
    }
}

/// Lets the tasks that are ready go first. Unlike a yield, this makes no system call.
pub(super) async fn after_ready_tasks() {
    monoio::spawn(async {}).await;
}
