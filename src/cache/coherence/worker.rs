//! A worker's side of the cache protocol: its cache, and the requests that are waiting for lookups.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use hashbrown::HashMap;
use uuid::Uuid;

use super::{Fill, FoundIn, LookupKind, LookupRequest, Message, Sequence};
use crate::{
    cache::{Cache, CacheEntry, EntryInfo, Freshness, StoreValue, shared::SharedReader},
    link::{Domain, Moment, StoredKey, StoredLink, packing},
    system::memory::Prefetch,
    table::{LinkLookup, StoredLinks},
};

/// The most refreshes that may wait to be sent. A further one is dropped, and a later use of its
/// entry asks again.
const MAX_REFRESHES: usize = 1024;
/// How many positions of the index one step of the sweep scans, and how many entries it examines.
const SWEEP_POSITIONS: usize = 32_768;
const SWEEP_ENTRIES: usize = 1024;

/// One request's wait for the backend's lookups. It keeps its own copy of the fills, since the
/// cache may reject or evict them before the request runs again.
#[derive(Default)]
pub struct PendingLookup {
    /// The last message that the worker had read when the request first missed.
    seen: Sequence,
    /// A lookup that started before this time was stalled somewhere, and is too old to answer this
    /// request.
    oldest_usable: Moment,
    fills: RefCell<Vec<Fill>>,
    /// How many keys the request is still waiting for.
    outstanding: Cell<usize>,
    waker: Cell<Option<Waker>>,
}

/// The requests that are waiting for one key.
struct Waiters {
    since: Moment,
    pending_lookups: Vec<Rc<PendingLookup>>,
}

pub struct WorkerCache {
    index: usize,
    pub cache: Cache,
    pub(super) shared: SharedReader,
    seen: Sequence,
    outage: bool,
    pending: HashMap<StoredKey, Waiters>,
    refreshes: Vec<StoredKey>,
    /// The index position that the sweep has reached, if one is in progress. The sweep walks the
    /// cache to find unconfirmed entries to refresh.
    sweep: Option<usize>,
    /// The last key that was looked up. A prefetch guesses that the next key has the same domain.
    key: Vec<u8>,
    /// The keys that the current request could not get from the cache, each prefixed by its length.
    missed_keys: Vec<u8>,
}

/// The lookups of one attempt to answer a request.
pub struct Lookups<'a> {
    worker: &'a mut WorkerCache,
    fills: &'a [Fill],
    now: Moment,
    /// Whether any key was looked up.
    pub was_asked: bool,
    /// Where a key's answer came from, if not from this worker's cache.
    pub fetched_from: Option<FoundIn>,
    pub served_stale: bool,
    /// The backend's lookup of a key gave no usable result, so asking again is pointless.
    pub failed: bool,
    /// A key that needs a lookup is cached as a link or has been edited, so a scanner did not make it up.
    pub rechecks_link: bool,
}

impl PendingLookup {
    pub fn poll(&self, context: &Context) -> Poll<()> {
        if self.outstanding.get() == 0 {
            return Poll::Ready(());
        }
        self.waker.set(Some(context.waker().clone()));
        Poll::Pending
    }

    pub fn fills(&self) -> std::cell::Ref<'_, Vec<Fill>> {
        self.fills.borrow()
    }

    /// Ends the wait for one key. If the fill is absent or unusable, the request will ask again.
    fn settle(&self, fill: Option<&Fill>) {
        let usable = fill.filter(|fill| {
            fill.asked_at >= self.oldest_usable && fill.outdated.is_none_or(|it| self.seen < it.by)
        });
        self.fills.borrow_mut().extend(usable.cloned());
        self.outstanding.update(|count| count - 1);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl WorkerCache {
    pub fn new(index: usize, cache: Cache) -> Self {
        Self {
            index,
            shared: SharedReader::default(),
            cache,
            seen: Sequence::default(),
            outage: false,
            pending: HashMap::new(),
            refreshes: Vec::new(),
            sweep: None,
            key: Uuid::nil().into(),
            missed_keys: Vec::new(),
        }
    }

    pub fn prefetch(&mut self, path: &[u8], what: Prefetch) {
        self.key.truncate(size_of::<Uuid>());
        self.key.extend_from_slice(path);
        if !self.shared.prefetch(&self.key, what) {
            self.cache.fifo.prefetch(&self.key, what);
        }
    }

    /// Describes the entry that would answer `key`, or else whichever there is.
    pub fn entry_info(&self, key: &[u8], now: Moment) -> Option<EntryInfo> {
        let entries = [self.shared.entry(key), self.cache.find(key)].into_iter().flatten();
        entries.map(|entry| self.cache.describe(&entry, now)).min_by_key(|it| it.freshness)
    }

    /// Starts an attempt to answer a request. `fills` are what its pending lookup has received so
    /// far.
    pub fn lookups<'a>(&'a mut self, fills: &'a [Fill], now: Moment) -> Lookups<'a> {
        self.missed_keys.clear();
        Lookups {
            worker: self,
            fills,
            now,
            was_asked: false,
            fetched_from: None,
            served_stale: false,
            failed: false,
            rechecks_link: false,
        }
    }

    /// Whether the last attempt missed a key that this worker has not yet requested.
    pub fn needs_new_lookup(&self) -> bool {
        packing::items(&self.missed_keys).any(|key| !self.pending.contains_key(key))
    }

    pub fn pending_lookup(&self, now: Moment) -> Rc<PendingLookup> {
        let oldest_usable = now - self.cache.lifetimes.lease;
        Rc::new(PendingLookup { seen: self.seen, oldest_usable, ..PendingLookup::default() })
    }

    /// Makes `pending_lookup` wait for the keys that the last attempt missed. Returns a request for
    /// those that have not been requested yet, which the caller must send or [`fail`](Self::fail).
    pub fn wait(
        &mut self,
        pending_lookup: &Rc<PendingLookup>,
        now: Moment,
    ) -> Option<LookupRequest> {
        let mut request =
            LookupRequest { keys: Vec::new(), kind: LookupKind::Miss, worker: self.index };
        for key in packing::items(&self.missed_keys).map(StoredKey::from_bytes) {
            let pending = self.pending.entry(key).or_insert_with_key(|key| {
                if self.cache.find(key.as_bytes()).is_some_and(|entry| {
                    !entry.payload.is_empty() || !self.cache.is_confirmed(&entry)
                }) {
                    request.kind = LookupKind::Recheck;
                }
                request.keys.push(key.clone());
                Waiters { since: now, pending_lookups: Vec::new() }
            });
            pending.pending_lookups.push(Rc::clone(pending_lookup));
            pending_lookup.outstanding.update(|count| count + 1);
        }
        (!request.keys.is_empty()).then_some(request)
    }

    pub fn fail(&mut self, keys: Vec<StoredKey>) {
        for key in keys {
            self.fill(&Fill::failed(key));
        }
    }

    /// Fails the lookups that the backend has left unanswered for too long.
    pub fn fail_overdue(&mut self, timeout: Duration, now: Moment) {
        // A lookup may wait for a free connection, and then for its answer.
        let timeout = timeout + 2 * self.cache.lifetimes.allowance;
        let overdue = self.pending.iter().filter(|(_, pending)| now.since(pending.since) > timeout);
        self.fail(overdue.map(|(key, _)| key.clone()).collect());
    }

    pub fn receive(&mut self, sequence: Sequence, message: &Message) {
        debug_assert!(
            sequence >= self.seen,
            "messages arrive in the order in which they were posted"
        );
        debug_assert!(self.refreshes.len() <= MAX_REFRESHES);
        self.seen = sequence;
        match *message {
            Message::Fills(ref fills) => fills.iter().for_each(|fill| self.fill(fill)),
            Message::Edited(ref keys) => {
                keys.iter().for_each(|key| self.invalidate(key));
                self.shared.edited(keys, sequence);
            }
            Message::ManyEdited(ref keys, ref set) => {
                // With a complete tier, the cache is usually empty.
                if self.cache.fifo.entries() > 0 {
                    keys.iter().for_each(|key| self.invalidate(key));
                }
                self.shared.many_edited(Arc::clone(set), sequence);
            }
            Message::Shared(ref publication) => {
                self.shared.receive(publication.as_ref(), &mut self.cache)
            }
            Message::AllEdited => {
                self.shared.all_edited(sequence);
                self.cache.invalidate_all();
                self.sweep = Some(0);
            }
            Message::Epoch(heard_at) => {
                self.cache.begin_epoch(heard_at);
                self.shared.begin_epoch(sequence);
                self.sweep = heard_at.map(|_| 0);
            }
            Message::Heard(at) => self.cache.heard(at),
            Message::Outage(outage) => self.outage = outage,
            Message::Lifetimes(lifetimes) => self.cache.lifetimes = lifetimes,
            Message::Overflow { heard_at, outage, lifetimes } => {
                self.cache.lifetimes = lifetimes;
                self.receive(sequence, &Message::Epoch(heard_at));
                self.shared.all_edited(sequence);
                self.cache.invalidate_all();
                self.outage = outage;
                let pending_lookups =
                    self.pending.drain().flat_map(|(_, pending)| pending.pending_lookups);
                pending_lookups.for_each(|pending_lookup| pending_lookup.settle(None));
            }
        }
    }

    /// Drops the key's entry. If that was a link, it is fetched again in the background, so that it
    /// can still be served in an outage.
    fn invalidate(&mut self, key: &StoredKey) {
        if self.cache.invalidate(key.as_bytes()) && self.refreshes.len() < MAX_REFRESHES {
            self.refreshes.push(key.clone());
        }
    }

    fn fill(&mut self, fill: &Fill) {
        let key = fill.key.as_bytes();
        self.cache.abandon_refresh(key);
        fill.store_in(&mut self.cache);
        if let Some(pending) = self.pending.remove(key) {
            pending
                .pending_lookups
                .iter()
                .for_each(|pending_lookup| pending_lookup.settle(Some(fill)));
        }
    }

    /// Returns a request to refresh up to `limit` keys: first the queued refreshes (ageing entries
    /// in use, and edited links), then the unconfirmed links that the sweep finds.
    pub fn background(&mut self, limit: usize) -> Option<LookupRequest> {
        if self.outage {
            return None;
        }
        let mut keys = self.refreshes.split_off(self.refreshes.len().saturating_sub(limit));
        let fifo = &self.cache.fifo;
        if let Some(start) = self.sweep {
            let mut positions = start..fifo.positions().min(start + SWEEP_POSITIONS);
            let entries = positions
                .by_ref()
                .filter_map(|at| fifo.at(at))
                .take(SWEEP_ENTRIES)
                .map(|slot| fifo.entry(slot));
            let unconfirmed = entries.filter(|it| {
                !it.payload.is_empty()
                    && !StoredKey::is_response(it.key)
                    && !self.cache.is_confirmed(it)
            });
            keys.extend(
                unconfirmed.take(limit - keys.len()).map(|entry| StoredKey::from_bytes(entry.key)),
            );
            self.sweep = Some(positions.start).filter(|&next| next < fifo.positions());
        }
        (!keys.is_empty()).then_some(LookupRequest {
            keys,
            kind: LookupKind::Refresh,
            worker: self.index,
        })
    }
}

/// Copies each payload that it reads, so that a request waiting at a gate survives their eviction.
pub struct RecordingLookups<'a> {
    lookups: Lookups<'a>,
    pub values: Vec<Fill>,
}

impl RecordingLookups<'_> {
    fn record(&mut self, domain: Uuid, key: &[u8], keyed_after: Sequence) -> LinkLookup<'_> {
        let (now, asked_after) = (self.lookups.now, self.lookups.worker.seen);
        let payload = self.lookups.payload(domain, key, keyed_after);
        self.values.extend(payload.map(|payload| Fill {
            key: StoredKey::new(domain, key),
            found: Some((FoundIn::Postgres, StoreValue::confirmed(payload.to_vec(), now))),
            asked_at: now,
            asked_after,
            outdated: None,
        }));
        to_link_lookup(payload)
    }
}

impl StoredLinks for RecordingLookups<'_> {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_> {
        self.record(domain, key, Sequence::default())
    }

    fn get_in(&mut self, domain: &Domain, key: &[u8]) -> LinkLookup<'_> {
        self.record(domain.id, key, Sequence(domain.keyed_after))
    }
}

impl StoredLinks for Lookups<'_> {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_> {
        to_link_lookup(self.payload(domain, key, Sequence::default()))
    }

    fn get_in(&mut self, domain: &Domain, key: &[u8]) -> LinkLookup<'_> {
        to_link_lookup(self.payload(domain.id, key, Sequence(domain.keyed_after)))
    }
}

#[inline(always)]
fn to_link_lookup(payload: Option<&[u8]>) -> LinkLookup<'_> {
    payload.map_or(LinkLookup::Unknown, |it| {
        StoredLink::unpack(it).map_or(LinkLookup::Absent, LinkLookup::Link)
    })
}

impl<'a> Lookups<'a> {
    pub fn recording(self) -> RecordingLookups<'a> {
        RecordingLookups { lookups: self, values: Vec::new() }
    }

    /// Returns the key's payload, which is empty if there is no such link. `None` means that there
    /// is no usable answer, and the key is then noted as missed. Only what is as new as the message
    /// `keyed_after` is usable.
    #[inline(always)]
    fn payload(&mut self, domain: Uuid, key: &[u8], keyed_after: Sequence) -> Option<&[u8]> {
        self.was_asked = true;
        let (worker, now) = (&mut *self.worker, self.now);
        domain.as_bytes().as_slice().clone_into(&mut worker.key);
        worker.key.extend_from_slice(key);

        let is_usable = |fill: &&Fill| {
            let is_link = fill.found.as_ref().is_some_and(|(_, it)| !it.payload.is_empty());
            fill.key.as_bytes() == worker.key && (is_link || fill.asked_after >= keyed_after)
        };
        let fill = self.fills.iter().rfind(is_usable);
        if let Some((store, value)) = fill.and_then(|fill| fill.found.as_ref())
            && (value.is_confirmed
                || worker.cache.may_serve_stale(&value.payload, value.read_at, now))
        {
            self.fetched_from = Some(*store);
            self.served_stale |= !value.is_confirmed;
            return Some(&value.payload);
        }

        if worker.seen < keyed_after {
            self.rechecks_link = true;
            self.failed |= fill.is_some();
            packing::put(&worker.key, &mut worker.missed_keys);
            return None;
        }

        let shared =
            worker.shared.entry(&worker.key).map(|it| (worker.cache.freshness(&it, now), it));
        if let Some((Freshness::Fresh, entry)) = shared {
            self.fetched_from.get_or_insert(FoundIn::Shared);
            return Some(entry.payload);
        }

        let may_be_stale = worker.outage || fill.is_some();
        let slot = worker.cache.fifo.find(&worker.key);
        if let Some((freshness, entry)) = shared {
            // An entry that this worker has read since knows better, even if it says "not found".
            let is_newer = |own: CacheEntry| own.metadata.read_at > entry.metadata.read_at;
            if freshness == Freshness::Stale
                && may_be_stale
                && !slot.is_some_and(|it| is_newer(worker.cache.fifo.entry(it)))
            {
                self.served_stale = true;
                self.fetched_from.get_or_insert(FoundIn::Shared);
                return Some(entry.payload);
            }
            self.rechecks_link |= !entry.payload.is_empty();
        }

        if let Some(slot) = slot {
            let entry = worker.cache.fifo.entry(slot);
            let is_link = !entry.payload.is_empty();
            match worker.cache.freshness(&entry, now) {
                Freshness::Fresh => {
                    if worker.cache.record_use(slot, now) {
                        if worker.refreshes.len() < MAX_REFRESHES {
                            worker.refreshes.push(StoredKey::from_bytes(&worker.key))
                        } else {
                            worker.cache.abandon_refresh(&worker.key)
                        }
                    }
                    return Some(worker.cache.fifo.entry(slot).payload);
                }
                Freshness::Stale if may_be_stale => {
                    self.served_stale = true;
                    worker.cache.fifo.touch(slot, now);
                    return Some(worker.cache.fifo.entry(slot).payload);
                }
                _ => self.rechecks_link |= is_link,
            }
        }
        self.rechecks_link |= worker.shared.is_edited(&worker.key);
        self.failed |= fill.is_some();
        packing::put(&worker.key, &mut worker.missed_keys);
        None
    }
}
