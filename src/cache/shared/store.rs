//! The writer's side of the shared tier. It turns changed links into new shards, within a budget.

use std::{io, sync::Arc};

use foldhash::quality::RandomState;
use hashbrown::HashSet;

use super::{Record, Records, Segment, Shard, View};

/// A shard of this size is rebuilt in a few milliseconds.
const BUDGET_PER_SHARD: usize = 4 << 20;
/// Recent changes are merged into a shard's base once they are this fraction of its size.
const RECENT_SHARE: usize = 32;
/// While many links are added, a shard is rebuilt each time that it would grow by this fraction. So
/// each link is copied only a few times.
const WAITING_SHARE: usize = 4;
const MIN_WAITING_BYTES: usize = 32 << 10;

pub struct SharedStore {
    view: View,
    /// For each shard, the records that are not in it yet.
    waiting: Vec<Vec<u8>>,
    shard_budget: usize,
}

impl SharedStore {
    pub fn new(budget: usize) -> Self {
        let shards = (budget / BUDGET_PER_SHARD).clamp(1, 1 << 16);
        Self {
            view: View { shards: vec![Shard::default(); shards], hasher: RandomState::default() },
            waiting: vec![Vec::new(); shards],
            shard_budget: (budget / shards).min(2 * BUDGET_PER_SHARD),
        }
    }

    /// A later record replaces an earlier one with the same key, and an empty payload deletes it.
    pub fn put(&mut self, record: Record) -> io::Result<()> {
        let (_, index) = self.view.place(record.key);
        record.write(&mut self.waiting[index]);
        match self.waiting[index].len()
            > MIN_WAITING_BYTES + self.view.shards[index].base.size() / WAITING_SHARE
        {
            true => self.rebuild(index),
            false => Ok(()),
        }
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

    fn rebuild(&mut self, index: usize) -> io::Result<()> {
        self.view.shards[index] =
            self.with_changes(&self.view.shards[index], Records(&self.waiting[index]))?;
        self.waiting[index] = Vec::new();
        Ok(())
    }

    fn with_changes(&self, shard: &Shard, waiting: Records) -> io::Result<Shard> {
        let hasher = &self.view.hasher;
        let mut changes = Vec::from_iter(shard.recent.records().chain(waiting));
        let mut changed = HashSet::with_capacity(changes.len());
        changes.reverse();
        changes.retain(|record| changed.insert(record.key));
        changes.reverse();

        let weight = |records: &[Record]| records.iter().map(|it| it.weight()).sum::<usize>();
        Ok(if weight(&changes) <= shard.base.size() / RECENT_SHARE {
            Shard { recent: Segment::build(&changes, hasher)?, ..shard.clone() }
        } else {
            let unchanged = shard.base.records().filter(|record| !changed.contains(record.key));
            let all = Vec::from_iter(unchanged.chain(changes).filter(|it| !it.payload.is_empty()));
            // The oldest are left out. Some room stays free for recent changes.
            let mut room = self.shard_budget - self.shard_budget / RECENT_SHARE;
            let fits = |record: &&Record| {
                room.checked_sub(record.weight()).map(|rest| room = rest).is_some()
            };
            let left_out = all.len() - all.iter().rev().take_while(fits).count();
            let base = Segment::build(&all[left_out..], hasher)?;
            Shard { base, recent: Segment::default(), is_partial: shard.is_partial || left_out > 0 }
        })
    }

    /// Records that the database has links which will not be put.
    pub fn set_partial(&mut self) {
        self.view.shards.iter_mut().for_each(|shard| shard.is_partial = true);
    }

    pub fn is_partial(&self) -> bool {
        self.view.shards.iter().any(|shard| shard.is_partial)
    }

    pub fn bytes(&self) -> usize {
        self.view.shards.iter().map(|shard| shard.base.size() + shard.recent.size()).sum()
    }

    /// How many links there are, as of the last commit.
    pub fn links(&self) -> usize {
        let of_shard = |Shard { base, recent, .. }: &Shard| {
            let replaced =
                recent.records().filter(|it| base.get(self.view.place(it.key).0, it.key).is_some());
            base.count + recent.records().filter(|it| !it.payload.is_empty()).count()
                - replaced.count()
        };
        self.view.shards.iter().map(of_shard).sum()
    }

    /// Each shard's links, as written records. Nothing of a deleted or replaced link is among them.
    pub fn export(&self) -> impl Iterator<Item = Vec<u8>> {
        self.view.shards.iter().map(|Shard { base, recent, .. }| {
            let is_unchanged =
                |it: &Record| recent.get(self.view.place(it.key).0, it.key).is_none();
            let mut bytes = Vec::with_capacity(base.size());
            let records = base.records().filter(is_unchanged).chain(recent.records());
            records.filter(|it| !it.payload.is_empty()).for_each(|it| it.write(&mut bytes));
            bytes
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
                earlier
                    .extend((round % 20 == 19).then(|| (view, model.clone(), store.is_partial())));
            }
            assert_eq!(store.is_partial(), budget == 20_000);
            assert!(
                store.is_partial()
                    || store.links() == model.values().filter(|it| !it.is_empty()).count()
            );
            let exported = Vec::from_iter(store.export().flatten());
            assert_eq!(Records(&exported).count(), store.links());
            assert!(Records(&exported).all(|it| model[it.key] == it.payload));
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
    fn the_oldest_links_make_room() {
        let mut store = SharedStore::new(10_000);
        (0..5000_u16)
            .for_each(|n| store.put(Record { key: &n.to_le_bytes(), payload: b"link" }).unwrap());
        let view = store.commit().unwrap();
        let kept = Vec::from_iter((0..5000_u16).filter(|n| view.get(&n.to_le_bytes()).is_some()));
        assert!(kept.len() > 400 && usize::from(kept[0]) == 5000 - kept.len(), "{kept:?}");
    }
}
