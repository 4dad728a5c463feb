//! Lets a busy connection yield to the worker's other connections.
//!
//! A task that wakes itself runs again before the driver polls any socket, so yielding needs a
//! timer. The whole worker shares one, since the alignment of monoio's timer would add a kilobyte
//! to each connection's task.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Yielder {
    requested: Notify,
    elapsed: Notify,
}

impl Yielder {
    pub async fn yield_now(&self) {
        let elapsed = self.elapsed.notified();
        self.requested.notify_one();
        elapsed.await;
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

    /// Runs the shared timer. This must be spawned once on each worker.
    pub async fn run_timer(&self) {
        loop {
            self.requested.notified().await;
            monoio::time::sleep(Duration::ZERO).await;
            self.elapsed.notify_waiters();
        }
    }
}
