//! Shares one resource among domains, so that a busy one delays a quiet one by a single turn.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;
use uuid::Uuid;

use crate::database::turns::FairQueue;

/// A lock that is handed on in the order of a [`FairQueue`].
pub(super) struct FairLock {
    state: Arc<Mutex<State>>,
    max_waiting: usize,
}

struct State {
    is_taken: bool,
    waiting: FairQueue<oneshot::Sender<FairGuard>>,
}

/// Holds the lock until it is dropped, which may happen on another thread.
pub(super) struct FairGuard(Option<Arc<Mutex<State>>>);

impl FairLock {
    /// `max_waiting` applies to each owner.
    pub fn new(max_waiting: usize) -> Self {
        let state = State { is_taken: false, waiting: FairQueue::default() };
        Self { state: Arc::new(Mutex::new(state)), max_waiting }
    }

    /// Returns `None` at once if the owner has too many waiting. Dropping the future gives up its place.
    pub async fn take(&self, owner: Uuid) -> Option<FairGuard> {
        let (sender, turn) = oneshot::channel();
        let was_free = {
            let mut state = lock(&self.state);
            let queue = state.waiting.of(owner);
            if queue.len() >= self.max_waiting {
                queue.retain(|it| !it.is_closed());
            }
            if queue.len() >= self.max_waiting {
                return None;
            }
            queue.push_back(sender);
            !std::mem::replace(&mut state.is_taken, true)
        };
        if was_free {
            hand_on(&self.state);
        }
        turn.await.ok()
    }
}

impl Drop for FairGuard {
    fn drop(&mut self) {
        if let Some(state) = &self.0 {
            hand_on(state);
        }
    }
}

/// Gives the lock to the next who is still waiting, or else frees it.
fn hand_on(shared: &Arc<Mutex<State>>) {
    loop {
        let mut state = lock(shared);
        debug_assert!(state.is_taken, "only the holder hands the lock on");
        let Some(next) = state.waiting.pop() else {
            state.is_taken = false;
            return;
        };
        drop(state);
        match next.send(FairGuard(Some(Arc::clone(shared)))) {
            Ok(()) => return,
            // This loop hands the turn on. If its drop did that, the stack would grow with the queue.
            Err(mut unwanted) => unwanted.0 = None,
        }
    }
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn id(name: char) -> Uuid {
        Uuid::from_u128(name.into())
    }

    #[test]
    fn one_who_gives_up_frees_the_place_and_the_turn() {
        let turns = FairLock::new(1);
        let held = turns.take(id('a')).now_or_never().unwrap();
        let [mut gone, mut other] = ['a', 'b'].map(|it| Box::pin(turns.take(id(it))));
        assert!((&mut gone).now_or_never().is_none() && (&mut other).now_or_never().is_none());
        assert!(turns.take(id('a')).now_or_never().unwrap().is_none());
        drop(gone);
        let mut last = Box::pin(turns.take(id('a')));
        assert!((&mut last).now_or_never().is_none());
        drop(held);
        assert!((&mut last).now_or_never().is_none());
        drop(other);
        assert!(last.now_or_never().unwrap().is_some());
    }
}
