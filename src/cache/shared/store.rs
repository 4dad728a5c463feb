//! The writer's side of the shared tier. It turns changed links into new shards, within a budget.

use std::{io, sync::Arc};

use bytes::Bytes;
use foldhash::quality::RandomState;
use hashbrown::HashSet;
use uuid::Uuid;

use super::{
    NO_ROOM, Record, Records, Segment, Shard, View,
    room::{self, Evicted, Loss},
};
use crate::link::StoredLink;

/// A shard of this size is rebuilt in a few milliseconds.
const BUDGET_PER_SHARD: usize = 4 << 20;
/// Recent changes are merged into a shard's base once they are this fraction of its size.
const RECENT_SHARE: usize = 32;
/// While many links are added, a shard is rebuilt each time that it would grow by this fraction. So
/// each link is copied only a few times.
const WAITING_SHARE: usize = 4;
const MIN_WAITING_BYTES: usize = 32 << 10;
/// This is above the size of any link that hopd accepts.
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

pub struct SharedStore {
    view: View,
    /// For each shard, the records that are not in it yet.
    waiting: Vec<Vec<u8>>,
    shard_budget: usize,
    /// The most that any shard has given up.
    loss: Loss,
    evicted: Evicted,
}

impl SharedStore {
    pub fn new(budget: usize) -> Self {
        let shards = (budget / BUDGET_PER_SHARD).clamp(1, 1 << 16);
        Self {
            view: View { shards: vec![Shard::default(); shards], hasher: RandomState::default() },
            waiting: vec![Vec::new(); shards],
            shard_budget: (budget / shards).min(2 * BUDGET_PER_SHARD),
            loss: Loss::Nothing,
            evicted: Evicted::default(),
        }
    }

    /// A link with a larger payload is never held. It is looked up, and the tier counts as complete.
    pub fn max_payload(&self) -> usize {
        MAX_PAYLOAD_BYTES.min(self.shard_budget)
    }

    /// A later record replaces an earlier one with the same key, and an empty payload deletes it.
    pub fn put(&mut self, mut record: Record) -> io::Result<()> {
        if record.payload.len() > self.max_payload() {
            record.payload = StoredLink::TOO_LARGE;
        } else if record.payload == NO_ROOM {
            self.loss = self.loss.max(Loss::LargePayloads);
        }
        self.evicted.forget(record.key);
        let (_, index) = self.view.place(record.key);
        record.write(&mut self.waiting[index]);
        if self.waiting[index].len()
            > MIN_WAITING_BYTES + self.view.shards[index].base.table.size() / WAITING_SHARE
        {
            self.rebuild(index)
        } else {
            Ok(())
        }
    }

    /// Deletes the domain's links, and leaves no record of their keys.
    pub fn erase(&mut self, domain: Uuid) -> io::Result<()> {
        self.commit()?;
        self.evicted = Evicted::default();
        for index in 0..self.waiting.len() {
            let shard = &self.view.shards[index];
            let is_kept = |record: &Record| !record.key.starts_with(domain.as_bytes());
            let without = |segment: &Segment| {
                if segment.records().all(|it| is_kept(&it)) {
                    return Ok(segment.clone());
                }
                Segment::build(
                    &Vec::from_iter(segment.records().filter(is_kept)),
                    &self.view.hasher,
                )
            };
            self.view.shards[index] =
                Shard { base: without(&shard.base)?, recent: without(&shard.recent)?, ..*shard };
        }
        Ok(())
    }

    /// Takes in all that has been put.
    pub fn commit(&mut self) -> io::Result<Arc<View>> {
        for index in 0..self.waiting.len() {
            if !self.waiting[index].is_empty() {
                self.rebuild(index)?;
            }
        }
        Ok(Arc::new(self.view.clone()))
    }

    /// The links that have lost their place since the last call, as of the last commit.
    pub fn take_evicted(&mut self) -> Bytes {
        self.evicted.take()
    }

    /// Counts the links of `former` that this store lacks as having lost their place. They take the
    /// place of those that were pushed out while this store was filled, which nobody has been served.
    pub fn take_over_from(&mut self, former: &Self) {
        self.evicted = Evicted::default();
        let is_lost = |it: &Record| it.is_link() && self.view.get(it.key).is_none();
        former.export().filter(is_lost).for_each(|record| self.evicted.add(record));
    }

    fn rebuild(&mut self, index: usize) -> io::Result<()> {
        let (shard, hasher) = (&self.view.shards[index], &self.view.hasher);
        let mut changes =
            Vec::from_iter(shard.recent.records().chain(Records(&self.waiting[index])));
        let mut changed = HashSet::with_capacity(changes.len());
        changes.reverse();
        changes.retain(|record| changed.insert(record.key));
        changes.reverse();

        // A deletion is small, but the link that it hides keeps its memory until they are merged.
        let hidden = |&Record { key, .. }: &Record| {
            shard
                .base
                .get(self.view.place(key).0, key)
                .map_or(0, |payload| Record { key, payload }.weight())
        };
        let weight = changes.iter().map(|it| it.weight().max(hidden(it))).sum::<usize>();
        let rebuilt = if weight <= shard.base.table.size() / RECENT_SHARE {
            Shard { recent: Segment::build(&changes, hasher)?, ..shard.clone() }
        } else {
            let unchanged = shard.base.records().filter(|record| !changed.contains(record.key));
            let mut all =
                Vec::from_iter(unchanged.chain(changes).filter(|it| !it.payload.is_empty()));
            // Some room stays free for recent changes.
            let room = self.shard_budget - self.shard_budget / RECENT_SHARE;
            let loss = room::make_fit(&mut all, room, &mut self.evicted);
            self.loss = self.loss.max(loss);
            let is_partial = shard.is_partial || loss > Loss::LargePayloads;
            Shard { base: Segment::build(&all, hasher)?, recent: Segment::default(), is_partial }
        };
        drop(changed);
        debug_assert!(
            rebuilt.base.table.size() <= self.shard_budget,
            "the shard exceeds its budget"
        );
        (self.view.shards[index], self.waiting[index]) = (rebuilt, Vec::new());
        Ok(())
    }

    /// Records that the database has links which will not be put.
    pub fn set_partial(&mut self) {
        self.view.shards.iter_mut().for_each(|shard| shard.is_partial = true);
        self.loss = self.loss.max(Loss::LargeLinks);
    }

    /// Whether a key that the tier lacks may have a link.
    pub fn is_partial(&self) -> bool {
        self.loss > Loss::LargePayloads
    }

    /// Whether any link is missing for want of room.
    pub fn is_full(&self) -> bool {
        self.loss > Loss::Nothing
    }

    /// Whether the small links alone do not fit.
    pub fn is_full_of_small_links(&self) -> bool {
        self.loss == Loss::SmallLinks
    }

    pub fn bytes(&self) -> usize {
        self.view
            .shards
            .iter()
            .map(|shard| shard.base.table.size() + shard.recent.table.size())
            .sum()
    }

    /// How many links there are, as of the last commit.
    pub fn links(&self) -> usize {
        let of_shard = |Shard { base, recent, .. }: &Shard| {
            let is_replacement = |&Record { key, .. }: &Record| {
                base.get(self.view.place(key).0, key)
                    .is_some_and(|payload| Record { key, payload }.is_link())
            };
            base.links + recent.links - recent.records().filter(is_replacement).count()
        };
        self.view.shards.iter().map(of_shard).sum()
    }

    /// Every link. Nothing of a deleted or replaced one is among them.
    pub fn export(&self) -> impl Iterator<Item = Record<'_>> {
        self.view.shards.iter().flat_map(|Shard { base, recent, .. }| {
            let is_unchanged =
                |it: &Record| recent.get(self.view.place(it.key).0, it.key).is_none();
            let records = base.records().filter(is_unchanged).chain(recent.records());
            records.filter(|it| !it.payload.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_view_agrees_with_a_map_and_never_changes() {
        for (seed, budget) in [(1, 64 << 20), (2, 1 << 20), (3, 20_000)] {
            let (mut random, mut store) =
                (fastrand::Rng::with_seed(seed), SharedStore::new(budget));
            let (mut model, mut earlier) = (HashMap::new(), Vec::new());
            for round in 0..200 {
                for _ in 0..random.choice([1, 3, 500]).unwrap() {
                    let (key, payload) =
                        (random.u16(..3000).to_le_bytes(), vec![round; random.usize(..4) * 30]);
                    store.put(Record { key: &key, payload: &payload }).unwrap();
                    model.insert(key, payload);
                }
                let view = store.commit().unwrap();
                assert!(store.bytes() <= budget);
                assert!(Records(&store.take_evicted()).all(|it| model[it.key] == it.payload));
                earlier
                    .extend((round % 20 == 19).then(|| (view, model.clone(), store.is_partial())));
            }
            assert_eq!(store.is_partial(), budget == 20_000);
            assert!(
                store.is_partial()
                    || store.links() == model.values().filter(|it| !it.is_empty()).count()
            );
            assert_eq!(store.export().count(), store.links());
            assert!(store.export().all(|it| model[it.key] == it.payload));
            for (view, model, is_partial) in earlier {
                for key in (0..3100_u16).map(u16::to_le_bytes) {
                    let (found, expected) =
                        (view.get(&key), model.get(&key).map_or(&[][..], Vec::as_slice));
                    assert!(
                        found == Some(expected) || is_partial && found.is_none(),
                        "seed {seed}"
                    );
                }
            }
        }
    }

    #[test]
    fn large_links_make_room_before_small_ones_and_other_keys_stay_known() {
        let mut store = SharedStore::new(100_000);
        let sizes =
            [(0..1000_u16, 20), (1000..1010, 2000), (1010..1100, 20_000), (1100..1101, 200_000)];
        for (keys, size) in sizes {
            for key in keys.map(u16::to_le_bytes) {
                store.put(Record { key: &key, payload: &vec![7; size] }).unwrap();
            }
        }
        let view = store.commit().unwrap();
        let size = |key: u16| view.get(&key.to_le_bytes()).map(<[u8]>::len);
        assert!((0..1010).all(|key| size(key).is_some_and(|it| it > 0)));
        assert_eq!([1010, 1099, 1100, 1101].map(size), [None, Some(20_000), None, Some(0)]);
        assert_eq!((store.links(), store.is_full(), store.is_partial()), (1011, true, false));
    }

    #[test]
    fn large_links_that_lose_their_place_leave_room_to_hand_over_the_small_ones() {
        let mut store = SharedStore::new(1 << 20);
        let sizes = [(0..1000_u16, 900), (1000..1200, 30_000), (1200..1500, 900)];
        for (keys, size) in sizes {
            for key in keys.map(u16::to_le_bytes) {
                store.put(Record { key: &key, payload: &vec![7; size] }).unwrap();
            }
        }
        let (view, evicted) = (store.commit().unwrap(), store.take_evicted());
        let lost =
            (0..1000_u16).map(u16::to_le_bytes).filter(|key| view.get(key).is_none()).count();
        assert!(lost > 100);
        assert_eq!(Records(&evicted).filter(|it| it.payload.len() == 900).count(), lost);
    }

    #[test]
    fn a_new_store_hands_over_the_links_of_the_former_that_it_has_no_room_for() {
        let filled = |keys: std::ops::Range<u16>| {
            let mut store = SharedStore::new(10_000);
            for key in keys.map(u16::to_le_bytes) {
                store.put(Record { key: &key, payload: b"link" }).unwrap();
            }
            store.commit().unwrap();
            store
        };
        let mut store = filled(0..5000);
        store.take_over_from(&filled(4999..5001));
        let evicted = store.take_evicted();
        assert_eq!(Vec::from_iter(Records(&evicted).map(|it| it.key)), [5000_u16.to_le_bytes()]);
    }

    #[test]
    fn deleted_links_give_their_memory_back() {
        let mut store = SharedStore::new(4 << 20);
        for size in [100_000, 0] {
            for key in 0..20 {
                store.put(Record { key: &[key], payload: &vec![7; size] }).unwrap();
            }
            store.commit().unwrap();
        }
        assert!(store.bytes() < 100_000, "{}", store.bytes());
    }

    #[test]
    fn the_oldest_links_make_room() {
        let mut store = SharedStore::new(10_000);
        (0..5000_u16)
            .for_each(|n| store.put(Record { key: &n.to_le_bytes(), payload: b"link" }).unwrap());
        let view = store.commit().unwrap();
        let kept = Vec::from_iter((0..5000_u16).filter(|n| view.get(&n.to_le_bytes()).is_some()));
        assert!(kept.len() > 400 && usize::from(kept[0]) == 5000 - kept.len(), "{kept:?}");
    }
}
