//! A worker's cache, and its channels to the threads that fill it.

use std::{io, rc::Rc, sync::Arc, time::Duration};

use tokio::sync::mpsc;

use crate::{
    cache::{
        Cache, EntryInfo, Lifetimes,
        coherence::{LookupRequest, Mailbox, PendingLookup, WorkerCache},
        dump::{self, Dump},
    },
    gates::GateClient,
    link::{Host, Moment, StoredKey},
    metrics::WorkerMetrics,
    origin::{OriginCache, OriginChannels, OriginRules},
};

/// How many keys all workers together may ask to have refreshed in one tick.
const REFRESHES_PER_TICK: usize = 512;

/// What a worker is given in order to serve a database or an origin.
pub struct StoreChannels {
    pub worker: usize,
    pub mailbox: Arc<Mailbox>,
    /// When this queue is full, a miss fails at once.
    pub lookups: mpsc::Sender<LookupRequest>,
    pub gates: GateClient,
    /// Names that `/tls-check` was asked about. When this queue is full, a name stays pending until
    /// it is asked about again.
    pub certificate_asks: mpsc::Sender<Host>,
    pub origin: Option<OriginChannels>,
    /// The dump that the cache is restored from at start.
    pub dump: Option<Arc<Vec<u8>>>,
    pub cache_bytes: usize,
    pub lifetimes: Lifetimes,
    /// How long a request waits for a lookup, in case the backend never answers.
    pub lookup_timeout: Duration,
}

/// A worker's access to the database's links, the gates and the origins.
pub struct Stores {
    pub(super) links: WorkerCache,
    pub(super) origins: Option<OriginCache>,
    /// Its `origin` and `dump` are `None`, since [`new`](Self::new) has taken them.
    pub(super) channels: StoreChannels,
}

impl Stores {
    /// Call this on the worker's thread, so that the cache's memory is near its CPU.
    pub fn new(mut channels: StoreChannels, rules: &OriginRules) -> io::Result<Self> {
        let mut cache = Cache::new(channels.cache_bytes, channels.lifetimes, fastrand::u64(..))?;
        let origins = channels.origin.take().map(OriginCache::new);
        if let Some(bytes) = channels.dump.take()
            && let Ok(dump) = Dump::read(&bytes)
        {
            dump.restore_links(&mut cache);
            if let Some(origins) = &origins {
                origins.storage.restore(&mut cache, &dump, rules);
            }
        }
        let mut stores =
            Self { links: WorkerCache::new(channels.worker, cache), origins, channels };
        stores.read_mail();
        Ok(stores)
    }

    /// Applies everything that the backend and the fetcher have sent.
    pub fn read_mail(&mut self) {
        while let Some((sequence, message)) = self.channels.mailbox.take() {
            self.links.receive(sequence, &message);
        }
        if let Some(origins) = &mut self.origins {
            origins.apply_updates(&mut self.links.cache);
        }
    }

    /// Describes a cache entry for the admin API.
    pub fn inspect(&mut self, key: Option<StoredKey>, now: Moment) -> Option<EntryInfo> {
        self.read_mail();
        self.links.entry_info(key?.as_bytes(), now)
    }

    /// One section of the dump: see [`dump::collect`].
    pub fn dump_from(&mut self, position: usize) -> (Vec<u8>, Option<usize>) {
        // An edit that was appended to the old dump will not be appended to this one, so apply it
        // first.
        self.read_mail();
        dump::collect(&self.links.cache, position, |entry| {
            self.origins.as_ref()?.storage.dump_time(entry)
        })
    }

    /// Makes `lookup` wait for the keys that the last search lacked.
    pub(super) fn look_up(&mut self, lookup: &Rc<PendingLookup>, now: Moment) {
        let request = self.links.wait(lookup, now);
        self.send(request);
    }

    pub(super) fn tick(&mut self, workers: usize, now: Moment, metrics: &WorkerMetrics) {
        // This also makes up for any wake-up that was lost between threads.
        self.read_mail();
        if let Some(origins) = &mut self.origins {
            origins.tick(now);
        }
        self.links.fail_overdue(self.channels.lookup_timeout, now);
        let refresh = self.links.background(REFRESHES_PER_TICK.div_ceil(workers));
        metrics.cache_refreshes.add(refresh.as_ref().map_or(0, |it| it.keys.len() as u64));
        self.send(refresh);
        self.update_metrics(metrics);
    }

    pub(super) fn update_metrics(&self, metrics: &WorkerMetrics) {
        let fifo = &self.links.cache.fifo;
        metrics.cache_entries.set(fifo.entries() as u64);
        metrics.cache_bytes.set(fifo.bytes() as u64);
        metrics.cache_evictions.set(fifo.evictions());
    }

    fn send(&mut self, request: Option<LookupRequest>) {
        if let Some(Err(unsent)) = request.map(|it| self.channels.lookups.try_send(it)) {
            self.links.fail(unsent.into_inner().keys);
        }
    }
}
