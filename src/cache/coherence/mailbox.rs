use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

use super::{Message, Sequence};

/// A bounded queue of messages for one worker. Serving a cache hit never touches its lock.
#[derive(Debug)]
pub struct Mailbox<M = (Sequence, Message)> {
    queue: Mutex<VecDeque<M>>,
    capacity: usize,
    arrival: Notify,
}

impl<M: Clone> Mailbox<M> {
    pub fn new(capacity: usize) -> Self {
        Self { queue: Mutex::default(), capacity, arrival: Notify::new() }
    }

    /// Queues `message`. If the mailbox is full, it is emptied and `overflow` is queued instead, so
    /// `overflow` must invalidate at least as much as the dropped messages would have.
    pub fn post(&self, message: &M, overflow: &M) {
        let mut queue = self.lock();
        let is_full = queue.len() >= self.capacity;
        if is_full {
            queue.clear();
        }
        queue.push_back(if is_full { overflow } else { message }.clone());
        debug_assert!(queue.len() <= self.capacity.max(1));
        drop(queue);
        self.arrival.notify_one();
    }

    pub fn take(&self) -> Option<M> {
        self.lock().pop_front()
    }

    pub fn depth(&self) -> usize {
        self.lock().len()
    }

    /// Waits for a message to be posted.
    pub async fn arrival(&self) {
        self.arrival.notified().await;
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<M>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
