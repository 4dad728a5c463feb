//! The database's links and origins' responses in memory: each worker's cache, and the tier that they
//! share. Only `dump/writer.rs` and `shared/journal.rs` do I/O.

pub mod coherence;
pub mod dump;
mod refresh;
pub mod shared;
mod storage;
mod trust;

use std::{io, time::Duration};

use bytes::Bytes;
pub use refresh::RefreshPolicy;
pub use storage::{CacheEntry, EXPENDABLE, Fifo, MAX_BUDGET, MIN_BUDGET, Metadata, Slot};
pub use trust::Lifetimes;

use self::trust::Epochs;
use crate::link::{Moment, StoredLink};

/// A bit of [`Metadata::flags`]: edits may have been missed since the entry was read.
pub const UNCONFIRMED: u8 = 1;
/// A bit of [`Metadata::flags`]: a refresh of the entry has been requested.
const REFRESHING: u8 = 1 << 1;

/// A link of more than this never evicts one that is in use.
const BULKY_BYTES: usize = 4 << 10;

/// If an entry's time is further than this in the future, the clock has been set back.
pub const CLOCK_SLACK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    Fresh,
    /// Must be checked against Postgres first, but may be served if Postgres is unreachable.
    Stale,
    /// Must not be served until it has been checked against Postgres.
    Void,
}

/// What the admin API shows about an entry.
#[derive(Debug, Clone, Copy)]
pub struct EntryInfo {
    pub freshness: Freshness,
    pub age: Duration,
    /// The bytes that the entry takes in the cache.
    pub weight: usize,
    pub has_link: bool,
}

/// The value that Redis or Postgres returned for a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreValue {
    /// Empty if there is no such link. All who wait for it share one copy.
    pub payload: Bytes,
    /// When the value was read from Postgres. Copying it to or from Redis keeps this time.
    pub read_at: Moment,
    /// If false, `read_at` is when the value was last known to be current.
    pub is_confirmed: bool,
}

impl StoreValue {
    pub fn confirmed(payload: Vec<u8>, read_at: Moment) -> Self {
        Self { payload: payload.into(), read_at, is_confirmed: true }
    }
}

#[derive(Debug)]
pub struct Cache {
    pub fifo: Fifo,
    epochs: Epochs,
    pub lifetimes: Lifetimes,
    rng: fastrand::Rng,
}

impl Cache {
    pub fn new(budget: usize, lifetimes: Lifetimes, seed: u64) -> io::Result<Self> {
        let rng = fastrand::Rng::with_seed(seed);
        Ok(Self { fifo: Fifo::new(budget)?, epochs: Epochs::default(), lifetimes, rng })
    }

    pub fn freshness(&self, entry: &CacheEntry, now: Moment) -> Freshness {
        let read_at = Moment(entry.metadata.read_at);
        let Some(current_until) =
            self.current_until(entry).filter(|&until| until <= now + CLOCK_SLACK)
        else {
            return Freshness::Void;
        };
        // The lease runs out by itself, so a stalled backend or a frozen process cannot extend it.
        let is_within_lease =
            self.epochs.heard_at.is_none() || now < current_until + self.lifetimes.lease;
        if self.is_confirmed(entry) && is_within_lease && now < read_at + self.lifetime(entry) {
            Freshness::Fresh
        } else if self.may_serve_stale(entry.payload, current_until, now) {
            Freshness::Stale
        } else {
            Freshness::Void
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<CacheEntry<'_>> {
        Some(self.fifo.entry(self.fifo.find(key)?))
    }

    pub fn describe(&self, entry: &CacheEntry, now: Moment) -> EntryInfo {
        EntryInfo {
            freshness: self.freshness(entry, now),
            age: now.since(Moment(entry.metadata.read_at)),
            weight: entry.weight(),
            has_link: !entry.payload.is_empty(),
        }
    }

    /// Whether any link could be served if Postgres were down.
    pub fn has_link_to_serve(&self, now: Moment) -> bool {
        let entries = (0..self.fifo.positions()).filter_map(|at| self.fifo.at(at));
        self.fifo.entries() > 0
            && entries
                .map(|slot| self.fifo.entry(slot))
                .any(|it| self.freshness(&it, now) != Freshness::Void)
    }

    pub fn may_serve_stale(&self, payload: &[u8], current_until: Moment, now: Moment) -> bool {
        StoredLink::may_be_stale(payload) && now < current_until + self.lifetimes.outage
    }

    /// When the entry was last known to be current, or `None` if it is known not to be.
    pub fn current_until(&self, entry: &CacheEntry) -> Option<Moment> {
        let read_at = Moment(entry.metadata.read_at);
        let until = self.epochs.current_until(entry.metadata.epoch, read_at)?;
        Some(if entry.metadata.flags & UNCONFIRMED == 0 {
            self.lifetimes.current_until(entry.payload, read_at, until)
        } else {
            read_at
        })
    }

    pub fn is_confirmed(&self, entry: &CacheEntry) -> bool {
        entry.metadata.flags & UNCONFIRMED == 0 && entry.metadata.epoch == self.epochs.current
    }

    /// Counts a use of a fresh entry. Returns true if the caller should request a refresh, which
    /// happens only once until that refresh completes or is abandoned.
    pub fn record_use(&mut self, slot: Slot, now: Moment) -> bool {
        let lifetime = self.lifetime(&self.fifo.entry(slot));
        self.record_use_with(slot, lifetime, RefreshPolicy::DEFAULT, now)
    }

    /// Like [`record_use`](Self::record_use), for an entry with its own lifetime and refresh policy.
    pub fn record_use_with(
        &mut self,
        slot: Slot,
        lifetime: Duration,
        refresh: RefreshPolicy,
        now: Moment,
    ) -> bool {
        self.fifo.touch(slot, now);
        let age = now.since(Moment(self.fifo.metadata_mut(slot).read_at));
        refresh.is_due(age, lifetime, || self.rng.f64()) && self.claim_refresh(slot)
    }

    /// Like [`record_use`](Self::record_use), for an entry whose refreshes are failing. It asks for
    /// another at most once a second.
    pub fn record_failing_use(&mut self, slot: Slot, now: Moment) -> bool {
        let last_used = self.fifo.metadata_mut(slot).touched_at;
        self.fifo.touch(slot, now);
        last_used != now.seconds() as u32 && self.claim_refresh(slot)
    }

    /// Marks the entry as being refreshed. Returns false if it already was.
    fn claim_refresh(&mut self, slot: Slot) -> bool {
        let flags = &mut self.fifo.metadata_mut(slot).flags;
        std::mem::replace(flags, *flags | REFRESHING) & REFRESHING == 0
    }

    /// Lets a later use request a refresh again, after one that failed or was dropped.
    pub fn abandon_refresh(&mut self, key: &[u8]) {
        if let Some(slot) = self.fifo.find(key) {
            self.fifo.metadata_mut(slot).flags &= !REFRESHING;
        }
    }

    /// The metadata of an entry that is stored now.
    fn metadata(&self, read_at: Moment, is_confirmed: bool) -> Metadata {
        let flags = if is_confirmed { 0 } else { UNCONFIRMED };
        Metadata { read_at: read_at.0, epoch: self.epochs.current, touched_at: 0, flags }
    }

    /// Caches a payload. An unconfirmed one does not replace an entry that is at least as recent.
    pub fn store(&mut self, key: &[u8], payload: &[u8], read_at: Moment, is_confirmed: bool) {
        let mut metadata = self.metadata(read_at, is_confirmed);
        if key.len() + payload.len() > BULKY_BYTES {
            metadata.flags |= storage::BULKY;
        }
        let is_newer = |old| self.current_until(&self.fifo.entry(old)) >= Some(read_at);
        if is_confirmed || !self.fifo.find(key).is_some_and(is_newer) {
            self.fifo.renew(CacheEntry { key, payload, metadata });
        }
    }

    /// Removes the key's entry. Returns true if that was a link, and not a cached "not found".
    pub fn invalidate(&mut self, key: &[u8]) -> bool {
        let Some(slot) = self.fifo.find(key) else { return false };
        let was_link = !self.fifo.entry(slot).payload.is_empty();
        self.fifo.remove(slot);
        was_link
    }

    pub fn invalidate_all(&mut self) {
        self.epochs.void();
    }

    /// A subscription began or, with `None`, was lost. Either way every entry becomes unconfirmed.
    pub fn begin_epoch(&mut self, heard_at: Option<Moment>) {
        self.epochs.begin(heard_at);
    }

    /// Records that every edit made before `at` has been applied.
    pub fn heard(&mut self, at: Moment) {
        self.epochs.heard_at = self.epochs.heard_at.and(Some(at));
    }

    fn lifetime(&self, entry: &CacheEntry) -> Duration {
        let own = self.lifetimes.of(entry.payload);
        match self.epochs.heard_at {
            Some(_) => own,
            None => own.min(self.lifetimes.while_unheard(Moment(entry.metadata.read_at))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Freshness::*, *};

    fn at(seconds: i64) -> Moment {
        Moment(seconds * 1_000_000)
    }

    /// Holds a link and an unknown key, both read at time zero while edits were heard.
    fn cache() -> Cache {
        let mut cache = Cache::new(MIN_BUDGET, Lifetimes::default(), 1).unwrap();
        cache.begin_epoch(Some(at(0)));
        cache.store(b"link", b"payload", at(0), true);
        cache.store(b"none", b"", at(0), true);
        cache
    }

    fn freshness_at(cache: &Cache, seconds: i64) -> [Freshness; 2] {
        [b"link", b"none"].map(|key| {
            cache.freshness(&cache.fifo.entry(cache.fifo.find(key).unwrap()), at(seconds))
        })
    }

    #[test]
    fn entries_live_while_probes_are_answered() {
        let mut cache = cache();
        assert_eq!(freshness_at(&cache, 2), [Fresh, Fresh]);
        assert_eq!(freshness_at(&cache, 3), [Stale, Void]);
        cache.heard(at(58));
        assert_eq!(freshness_at(&cache, 59), [Fresh, Fresh]);
        assert_eq!(freshness_at(&cache, 60), [Fresh, Void]);
        cache.heard(at(86_399));
        assert_eq!(freshness_at(&cache, 86_400), [Stale, Void]);
    }

    #[test]
    fn the_outage_limit_counts_from_the_last_answered_probe() {
        let mut cache = cache();
        cache.heard(at(1000));
        cache.begin_epoch(None);
        cache.begin_epoch(Some(at(4000)));
        assert_eq!(freshness_at(&cache, 4599), [Stale, Void]);
        assert_eq!(freshness_at(&cache, 4600), [Void, Void]);
    }

    #[test]
    fn what_is_read_unheard_lives_briefly() {
        let mut cache = cache();
        cache.begin_epoch(None);
        cache.store(b"link", b"payload", at(10), true);
        assert_eq!([freshness_at(&cache, 12)[0], freshness_at(&cache, 13)[0]], [Fresh, Stale]);
        cache.lifetimes.subscribing_until = at(11);
        assert_eq!([freshness_at(&cache, 10)[0], freshness_at(&cache, 11)[0]], [Fresh, Stale]);
        assert_eq!(freshness_at(&cache, 0)[0], Void, "the clock was set back");
    }

    #[test]
    fn after_a_bulk_edit_nothing_serves_even_stale() {
        let mut cache = cache();
        cache.invalidate_all();
        assert_eq!(freshness_at(&cache, 1), [Void, Void]);
    }

    #[test]
    fn a_refresh_is_asked_for_once_and_not_before_half_time() {
        let mut cache = cache();
        let slot = cache.fifo.find(b"link").unwrap();
        let mut asked = |seconds| (0..100).filter(|_| cache.record_use(slot, at(seconds))).count();
        assert_eq!([asked(43_199), asked(43_200), asked(50_000)], [0, 1, 0]);
    }
}
