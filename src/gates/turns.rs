//! Shares one resource among domains, so that a busy one delays a quiet one by a single turn.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use hashbrown::HashMap;
use tokio::sync::oneshot;
use uuid::Uuid;

/// One queue for each owner. The next item is that of the owner who was served longest ago.
pub(super) struct FairQueue<T> {
    /// Each owner's last turn, and its items. An owner is forgotten once nobody is waiting.
    queues: HashMap<Uuid, (u64, VecDeque<T>)>,
    /// The owners who have items, by their last turn.
    waiting: BTreeSet<(u64, Uuid)>,
    turns: u64,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { queues: HashMap::new(), waiting: BTreeSet::new(), turns: 0 }
    }
}

impl<T> FairQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The owner's queue, for the caller to add to.
    pub fn of(&mut self, owner: Uuid) -> &mut VecDeque<T> {
        let (last_turn, items) = self.queues.entry(owner).or_default();
        self.waiting.insert((*last_turn, owner));
        items
    }

    pub fn pop(&mut self) -> Option<T> {
        while let Some((_, owner)) = self.waiting.pop_first() {
            let Some((last_turn, items)) = self.queues.get_mut(&owner) else { continue };
            let Some(item) = items.pop_front() else { continue };
            self.turns += 1;
            *last_turn = self.turns;
            if !items.is_empty() {
                self.waiting.insert((self.turns, owner));
            }
            return Some(item);
        }
        self.queues.clear();
        None
    }
}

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
    fn a_quiet_owner_goes_before_all_the_busy_ones() {
        let mut queue = FairQueue::default();
        for owner in ['a', 'b', 'c'] {
            queue.of(id(owner)).extend([owner; 3]);
        }
        let mut order = String::from_iter((0..4).filter_map(|_| queue.pop()));
        queue.of(id('z')).push_back('z');
        order.extend(std::iter::from_fn(|| queue.pop()));
        assert_eq!(order, "abcazbcabc");
        assert!(queue.is_empty() && queue.queues.is_empty());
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
