//! A map from keys to entries that stays within a budget of bytes, and evicts by S3-FIFO.
//!
//! A new link enters a small probation queue, unless the main queue has spare space. If the link is
//! used while on probation, it moves to the main queue, where each use lets it escape eviction once
//! more. So a scan passes through without displacing links that are in use. Unknown keys (cached
//! "not found" results) have a third queue to themselves. The queues are ring buffers that hold the
//! entries' bytes, so the budget is real memory, and an insertion allocates nothing.

use std::{hash::BuildHasher, io};

use bytemuck::{Pod, Zeroable, bytes_of, from_bytes, from_bytes_mut};
use foldhash::quality::RandomState;
use memmap2::MmapMut;

use super::{
    index::{ALIGNMENT, Index},
    ring::Ring,
};
use crate::{
    link::Moment,
    system::memory::{self, Prefetch},
};

pub const MIN_BUDGET: usize = 64 << 10;
pub const MAX_BUDGET: usize = 32 << 30;
/// The fewest bytes that an entry takes. This limits the number of entries, so that the index,
/// which gets an eighth of the budget, is at most four fifths full.
const MIN_WEIGHT: usize = 72;
const MAX_USES: u8 = 3;
/// How many entries one insertion may requeue in the main queue. After that, the new entry is not
/// admitted to it.
const MAX_SECOND_CHANCES: usize = 32;

const PROBATION: usize = 0;
const MAIN: usize = 1;
const UNKNOWN: usize = 2;

/// What the cache's owner keeps about an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Metadata {
    pub read_at: i64,
    pub epoch: u32,
    /// Unix seconds of the last use.
    pub touched_at: u32,
    pub flags: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Header {
    metadata: Metadata,
    payload_len: u32,
    key_len: u16,
    uses: u8,
}

/// A bit of [`Metadata::flags`]: the entry goes in the queue for unknown keys, so that it never
/// evicts a link.
pub const EXPENDABLE: u8 = 1 << 7;
/// A bit of [`Metadata::flags`]: the entry takes only spare space in the main queue, and is evicted
/// however often it is used. So it never outlasts the many small entries that would fit in its place.
pub const BULKY: u8 = 1 << 6;
/// A value of `Header::uses`: the entry has been removed, but its space has not been reclaimed yet.
const REMOVED: u8 = u8::MAX;
const HEADER_BYTES: usize = size_of::<Header>();

#[derive(Debug, Clone, Copy)]
pub struct CacheEntry<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
    pub metadata: Metadata,
}

impl CacheEntry<'_> {
    /// The bytes that the entry takes in its queue.
    pub fn weight(&self) -> usize {
        (HEADER_BYTES + self.key.len() + self.payload.len())
            .next_multiple_of(ALIGNMENT)
            .max(MIN_WEIGHT)
    }
}

/// The location of an entry. It is valid until the next insertion or removal.
#[derive(Debug, Clone, Copy)]
pub struct Slot(usize);

#[derive(Debug)]
pub struct Fifo {
    memory: MmapMut,
    rings: [Ring; 3],
    index: Index,
    /// Fingerprints of links that were evicted from probation. A link that is inserted again while
    /// its fingerprint is here goes straight to the main queue.
    ghosts: Box<[u16]>,
    hasher: RandomState,
    entries: usize,
    evictions: u64,
}

impl Fifo {
    pub fn new(budget: usize) -> io::Result<Self> {
        let budget = budget.clamp(MIN_BUDGET, MAX_BUDGET);
        let share = |in_128: usize| budget / 128 * in_128 / ALIGNMENT * ALIGNMENT;
        let mut end = ALIGNMENT;
        let rings = [share(10), share(94), share(7)].map(|len| {
            end += len;
            Ring::new(end - len..end)
        });
        Ok(Self {
            memory: memory::allocate(end)?,
            rings,
            index: Index::new(share(16))?,
            ghosts: vec![0; share(1) / size_of::<u16>()].into(),
            hasher: RandomState::default(),
            entries: 0,
            evictions: 0,
        })
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    pub fn bytes(&self) -> usize {
        self.rings.iter().map(|ring| ring.live_bytes).sum()
    }

    pub fn is_half_empty(&self) -> bool {
        self.rings[MAIN].live_bytes < self.rings[MAIN].bounds.len() / 2
    }

    /// How many entries have been evicted to free space.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    pub fn prefetch(&self, key: &[u8], what: Prefetch) {
        match what {
            Prefetch::Slot => self.index.prefetch(self.hash(key)),
            Prefetch::Record => _ = self.candidates(key).next(),
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        self.candidates(key).find(|&slot| self.entry(slot).key == key)
    }

    pub fn entry(&self, slot @ Slot(at): Slot) -> CacheEntry<'_> {
        let Header { metadata, payload_len, key_len, .. } = *self.header(slot);
        let (key, rest) = self.memory[at + HEADER_BYTES..].split_at(key_len.into());
        CacheEntry { key, payload: &rest[..payload_len as usize], metadata }
    }

    pub fn metadata_mut(&mut self, slot: Slot) -> &mut Metadata {
        &mut self.header_mut(slot).metadata
    }

    pub fn touch(&mut self, slot: Slot, now: Moment) {
        let header = self.header_mut(slot);
        debug_assert!(header.uses <= MAX_USES, "the slot is that of a removed entry");
        header.uses = (header.uses + 1).min(MAX_USES);
        header.metadata.touched_at = now.seconds() as u32;
    }

    /// The number of positions in the index, for use with [`at`](Self::at).
    pub fn positions(&self) -> usize {
        self.index.capacity()
    }

    /// The entry at this position of the index, if any, for iterating in steps. If the cache
    /// changes between steps, an entry may be missed or seen twice.
    pub fn at(&self, position: usize) -> Option<Slot> {
        self.index.offset_in(position).map(Slot)
    }

    pub fn remove(&mut self, slot @ Slot(at): Slot) {
        debug_assert_ne!(self.header(slot).uses, REMOVED);
        let entry = self.entry(slot);
        let (hash, weight) = (self.hash(entry.key), entry.weight());
        self.index.remove(hash, at);
        self.ring_of(slot).live_bytes -= weight;
        self.header_mut(slot).uses = REMOVED;
        self.entries -= 1;
    }

    /// Inserts the entry. If the same payload is already cached, only its metadata is updated.
    pub fn renew(&mut self, entry: CacheEntry) {
        match self.find(entry.key).filter(|&slot| self.entry(slot).payload == entry.payload) {
            Some(slot) => {
                let metadata = self.metadata_mut(slot);
                *metadata = Metadata { touched_at: metadata.touched_at, ..entry.metadata };
            }
            None => self.insert(entry),
        }
    }

    /// Replaces any entry with the same key. An entry too large for its queue is not kept.
    pub fn insert(&mut self, entry: CacheEntry) {
        let (hash, weight) = (self.hash(entry.key), entry.weight());
        let uses = self.find(entry.key).map_or(0, |old| {
            let uses = self.header(old).uses;
            self.remove(old);
            uses
        });
        let (Ok(key_len), Ok(payload_len)) =
            (entry.key.len().try_into(), entry.payload.len().try_into())
        else {
            return;
        };
        let (ghost, fingerprint) = self.ghost(hash);
        let is_proven =
            (uses > 0 || self.ghosts[ghost] == fingerprint) && entry.metadata.flags & BULKY == 0;
        let offset = if entry.payload.is_empty() || entry.metadata.flags & EXPENDABLE != 0 {
            self.reserve_in_unknown(weight)
        } else {
            let in_main = self.reserve_in_main(weight, is_proven);
            in_main.or_else(|| self.reserve_in_probation(weight))
        };
        let Some(at) = offset else {
            // The entry did not fit in probation. Its fingerprint lets it enter the main queue if
            // it is inserted again.
            self.ghosts[ghost] = fingerprint;
            return;
        };
        let header = Header { metadata: entry.metadata, payload_len, key_len, uses };
        let mut end = at;
        for part in [bytes_of(&header), entry.key, entry.payload] {
            self.memory[end..][..part.len()].copy_from_slice(part);
            end += part.len();
        }
        self.index.insert(hash, at);
        self.ring_of(Slot(at)).live_bytes += weight;
        self.entries += 1;
        debug_assert!(self.rings.iter().all(|ring| ring.live_bytes <= ring.bounds.len()));
        debug_assert!(self.entries * MIN_WEIGHT <= self.bytes() && self.entries < self.positions());
    }

    /// How many times the entry may escape eviction.
    fn credit(&self, slot: Slot) -> u8 {
        let Header { metadata, uses, .. } = *self.header(slot);
        if metadata.flags & BULKY == 0 { uses } else { 0 }
    }

    fn reserve_in_unknown(&mut self, weight: usize) -> Option<usize> {
        self.reserve(UNKNOWN, weight, |fifo, oldest, _| {
            fifo.evict(oldest);
            Some(())
        })
    }

    fn reserve_in_probation(&mut self, weight: usize) -> Option<usize> {
        self.reserve(PROBATION, weight, |fifo, oldest, weight| {
            let was_used = fifo.credit(oldest) > 0;
            match fifo.reserve_in_main(weight, was_used) {
                Some(at) => fifo.relocate(oldest, at, 0),
                None => {
                    let (ghost, fingerprint) = fifo.ghost(fifo.hash(fifo.entry(oldest).key));
                    fifo.ghosts[ghost] = fingerprint;
                    fifo.evict(oldest);
                }
            }
            Some(())
        })
    }

    /// Reserves space in the main queue. Any link may take spare space, but only a proven one (used
    /// before, or found among the ghosts) may evict another.
    fn reserve_in_main(&mut self, weight: usize, is_proven: bool) -> Option<usize> {
        let main = &mut self.rings[MAIN];
        let is_sparse = main.live_bytes + weight <= main.bounds.len() / 4 * 3;
        if !is_proven && !is_sparse {
            return main.push(weight);
        }
        let mut chances = 0..MAX_SECOND_CHANCES;
        self.reserve(MAIN, weight, |fifo, oldest, weight| {
            let uses = fifo.header(oldest).uses;
            if fifo.credit(oldest) == 0 && !is_sparse {
                fifo.evict(oldest);
                return Some(());
            }
            // Popping the entry freed enough space to push it again, at worst where it was.
            let at = fifo.rings[MAIN].push(weight)?;
            fifo.relocate(oldest, at, if is_sparse { uses } else { uses - 1 });
            chances.next().map(drop)
        })
    }

    /// Pops entries until `weight` bytes fit, and returns the offset of that space. `displace` must
    /// move or evict each popped entry, and may return `None` to give up.
    fn reserve(
        &mut self,
        ring: usize,
        weight: usize,
        mut displace: impl FnMut(&mut Self, Slot, usize) -> Option<()>,
    ) -> Option<usize> {
        if weight > self.rings[ring].bounds.len() / 2 {
            return None;
        }
        loop {
            if let Some(at) = self.rings[ring].push(weight) {
                return Some(at);
            }
            let oldest = Slot(self.rings[ring].front()?);
            let oldest_weight = self.entry(oldest).weight();
            self.rings[ring].pop(oldest_weight);
            if self.header(oldest).uses != REMOVED {
                displace(self, oldest, oldest_weight)?;
            }
        }
    }

    fn relocate(&mut self, from: Slot, to: usize, uses: u8) {
        let entry = self.entry(from);
        let (hash, weight) = (self.hash(entry.key), entry.weight());
        self.memory.copy_within(from.0..from.0 + weight, to);
        self.header_mut(Slot(to)).uses = uses;
        self.index.relocate(hash, from.0, to);
        self.ring_of(from).live_bytes -= weight;
        self.ring_of(Slot(to)).live_bytes += weight;
    }

    fn evict(&mut self, slot: Slot) {
        self.remove(slot);
        self.evictions += 1;
    }

    fn candidates(&self, key: &[u8]) -> impl Iterator<Item = Slot> {
        let offsets = self.index.candidates(self.hash(key));
        offsets.inspect(|&at| memory::prefetch_record(&self.memory[at..])).map(Slot)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// Returns the index in `ghosts` for this hash, and its fingerprint, which is never zero.
    fn ghost(&self, hash: u32) -> (usize, u16) {
        (hash as usize % self.ghosts.len(), (hash >> 16) as u16 | 1)
    }

    fn ring_of(&mut self, Slot(at): Slot) -> &mut Ring {
        let before = self.rings.iter().filter(|ring| ring.bounds.end <= at).count();
        &mut self.rings[before]
    }

    fn header(&self, Slot(at): Slot) -> &Header {
        from_bytes(&self.memory[at..at + HEADER_BYTES])
    }

    fn header_mut(&mut self, Slot(at): Slot) -> &mut Header {
        from_bytes_mut(&mut self.memory[at..at + HEADER_BYTES])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn put(fifo: &mut Fifo, key: u32, payload: &[u8]) {
        fifo.insert(CacheEntry { key: &key.to_le_bytes(), payload, metadata: Metadata::zeroed() });
    }

    fn visit(fifo: &mut Fifo, key: u32) -> bool {
        fifo.find(&key.to_le_bytes()).map(|slot| fifo.touch(slot, Moment(0))).is_some()
    }

    #[test]
    fn random_operations_keep_the_books_and_never_give_an_old_payload() {
        let (mut rng, mut fifo) = (fastrand::Rng::with_seed(1), Fifo::new(MIN_BUDGET).unwrap());
        let mut latest = HashMap::new();
        for step in 0..60_000 {
            let key = rng.u32(..1500);
            match rng.u8(..10) {
                0 => {
                    if let Some(slot) = fifo.find(&key.to_le_bytes()) {
                        fifo.remove(slot);
                    }
                    latest.remove(&key);
                }
                1..5 => {
                    let longest = [0, 20, 200, 200, 200, 4000][rng.usize(..6)];
                    let payload = vec![step as u8; rng.usize(..=longest)];
                    put(&mut fifo, key, &payload);
                    latest.insert(key, payload);
                }
                _ => _ = visit(&mut fifo, key),
            }
            if step % 100 == 0 {
                let entries: Vec<_> =
                    (0..fifo.positions()).filter_map(|at| Some(fifo.entry(fifo.at(at)?))).collect();
                assert_eq!(entries.len(), fifo.entries());
                assert_eq!(entries.iter().map(CacheEntry::weight).sum::<usize>(), fifo.bytes());
                for entry in entries {
                    assert!(fifo.find(entry.key).is_some());
                    assert_eq!(
                        entry.payload,
                        latest[&u32::from_le_bytes(entry.key.try_into().unwrap())]
                    );
                }
            }
        }
        assert!(fifo.evictions() > 1000 && (MIN_BUDGET / 2..MIN_BUDGET).contains(&fifo.bytes()));
    }

    #[test]
    fn a_scan_displaces_no_link_that_is_in_use() {
        let mut fifo = Fifo::new(1 << 20).unwrap();
        for key in 0..3000 {
            put(&mut fifo, key, &[1; 100]);
            visit(&mut fifo, key);
        }
        for key in 10_000..100_000 {
            put(&mut fifo, key, if key % 2 == 0 { &[] } else { &[2; 100] });
        }
        assert!((0..3000).all(|key| visit(&mut fifo, key)));
    }

    #[test]
    fn a_full_cache_still_learns_a_new_working_set() {
        let mut fifo = Fifo::new(1 << 20).unwrap();
        let mut round = |keys: std::ops::Range<u32>| {
            keys.filter(|&key| visit(&mut fifo, key) || (put(&mut fifo, key, &[1; 100]), false).1)
                .count()
        };
        (0..4).for_each(|_| _ = round(0..6000));
        (0..5).for_each(|_| _ = round(10_000..14_000));
        assert!(round(10_000..14_000) > 3800);
    }
}
