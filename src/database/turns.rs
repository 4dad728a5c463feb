//! Lets domains take turns, so that a busy one delays a quiet one by a single turn.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;
use uuid::Uuid;

/// One queue for each owner. The next item is that of the owner who was served longest ago.
pub struct FairQueue<T> {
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
        self.take_turn(VecDeque::pop_front)
    }

    /// Lets `take` have the queue of the owner whose turn it is. That queue is not empty.
    pub fn take_turn<R>(&mut self, take: impl FnOnce(&mut VecDeque<T>) -> Option<R>) -> Option<R> {
        while let Some((_, owner)) = self.waiting.pop_first() {
            let queue = self.queues.get_mut(&owner).filter(|it| !it.1.is_empty());
            let Some((last_turn, items)) = queue else { continue };
            let taken = take(items);
            self.turns += 1;
            *last_turn = self.turns;
            if !items.is_empty() {
                self.waiting.insert((self.turns, owner));
            }
            return taken;
        }
        debug_assert!(self.queues.values().all(|it| it.1.is_empty()), "an owner has lost its turn");
        self.queues.clear();
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quiet_owner_goes_before_all_the_busy_ones() {
        let (mut queue, id) = (FairQueue::default(), |name: char| Uuid::from_u128(name.into()));
        for owner in ['a', 'b', 'c'] {
            queue.of(id(owner)).extend([owner; 3]);
        }
        let mut order = String::from_iter((0..4).filter_map(|_| queue.pop()));
        queue.of(id('z')).push_back('z');
        order.extend(std::iter::from_fn(|| queue.pop()));
        assert_eq!(order, "abcazbcabc");
        assert!(queue.is_empty() && queue.queues.is_empty());
    }
}
