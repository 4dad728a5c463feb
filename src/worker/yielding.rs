//! Letting the other connections have their turn.
//!
//! A task that wakes itself runs again before the driver looks at any socket, so it takes a timer. One serves
//! the whole worker, since monoio's is so aligned that it would add a kilobyte to each connection.

use std::time::Duration;

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Yielder {
    wanted: Notify,
    over: Notify,
}

impl Yielder {
    pub async fn yield_now(&self) {
        let over = self.over.notified();
        self.wanted.notify_one();
        over.await;
    }

    pub async fn keep(&self) {
        loop {
            self.wanted.notified().await;
            monoio::time::sleep(Duration::ZERO).await;
            self.over.notify_waiters();
        }
    }
}
