//! Redis as a shared cache for the workers' misses, behind a circuit breaker.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use super::Backend;
use crate::{
    cache::{
        StoreValue,
        coherence::{FoundIn, LookupBatch, LookupKind},
    },
    database::{
        Change, Position,
        redis::{RedisConnection, RedisEntry, RedisServer},
    },
    link::{Moment, StoredKey},
};

/// This many failed reads in a row open the circuit breaker. It stays open until the Redis sync
/// task has reconnected.
const FAILURES_TO_OPEN: u32 = 3;
/// The most writes to Redis that may be in progress. A further one is skipped.
const MAX_FILLS: usize = 32;
/// The most changes that may wait to be sent to Redis. More are replaced by one [`Change::All`].
const MAX_UNSENT: usize = 1000;
const FILL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RedisTier {
    pub server: RedisServer,
    /// `None` while the circuit breaker is open.
    pub connection: RefCell<Option<RedisConnection>>,
    /// Wakes the Redis sync task.
    pub needs_update: Notify,
    /// In a database with no change log, the changes that Redis has not been told of yet.
    pub unsent: RefCell<Vec<Change>>,
    /// Whether any change has yet to reach Redis, including one that is being sent. While this is
    /// set, Redis is not read.
    pub has_unsent: Cell<bool>,
    failures: Cell<u32>,
    fills: Arc<Semaphore>,
}

impl RedisTier {
    pub fn new(server: RedisServer) -> Self {
        let fills = Arc::new(Semaphore::new(MAX_FILLS));
        Self {
            server,
            connection: RefCell::default(),
            needs_update: Notify::new(),
            unsent: RefCell::default(),
            has_unsent: Cell::new(false),
            failures: Cell::new(0),
            fills,
        }
    }

    pub fn catch_up(&self) {
        self.needs_update.notify_one();
    }

    pub fn queue_changes(&self, changes: impl IntoIterator<Item = Change>) {
        let mut unsent = self.unsent.borrow_mut();
        unsent.extend(changes);
        if unsent.len() > MAX_UNSENT {
            *unsent = vec![Change::All];
        }
        self.has_unsent.update(|has_unsent| has_unsent || !unsent.is_empty());
        self.catch_up();
    }

    /// Completes the lookups of kind [`LookupKind::Miss`] that Redis can answer, and leaves the
    /// rest in `batch`. Redis is used only while edits are being heard.
    pub async fn answer_misses(&self, backend: &Backend, batch: &mut LookupBatch) {
        let is_within_lease =
            |now| backend.heard_at.get().is_some_and(|at| now < at + backend.lifetimes.lease);
        if !backend.coordinator.borrow().is_hearing() || !is_within_lease(Moment::now()) {
            return;
        }
        let value = |(payload, read_at): RedisEntry| {
            let now = Moment::now();
            let is_alive = now < read_at + backend.lifetimes.of(&payload);
            // The key may have been made under a matching that its domain no longer has.
            let is_early = payload.is_empty()
                && backend.schema().has_change_log()
                && backend.domains_through() < backend.position.get();
            (is_alive && !is_early).then(|| StoreValue::confirmed(payload, read_at.min(now)))
        };
        self.answer(backend, batch, |kind| kind == LookupKind::Miss, value).await;
    }

    /// Completes what it can of a batch that Postgres did not answer. If Redis is at the last
    /// position that this replica heard, its links are as good as the cache's own unconfirmed
    /// entries.
    pub async fn answer_in_outage(&self, backend: &Backend, batch: &mut LookupBatch) {
        let value = |(payload, read_at): RedisEntry| {
            let heard_at = backend.heard_at.get().filter(|_| !payload.is_empty())?;
            let read_at = backend.lifetimes.current_until(&payload, read_at, heard_at);
            Some(StoreValue { payload: payload.into(), read_at, is_confirmed: false })
        };
        self.answer(backend, batch, |kind| kind != LookupKind::Refresh, value).await;
    }

    async fn answer(
        &self,
        backend: &Backend,
        batch: &mut LookupBatch,
        is_eligible: impl Fn(LookupKind) -> bool,
        value: impl Fn(RedisEntry) -> Option<StoreValue>,
    ) {
        let keys: Vec<_> =
            batch.keys.iter().filter(|(_, kind)| is_eligible(*kind)).map(|(key, _)| key).collect();
        let Some(entries) = self.read(backend, &keys).await else { return };
        let (mut entries, mut found) = (entries.into_iter(), Vec::new());
        for (key, kind) in std::mem::take(&mut batch.keys) {
            let entry = if is_eligible(kind) { entries.next().flatten() } else { None };
            match entry.and_then(&value) {
                Some(hit) => found.push((key, Some((FoundIn::Redis, hit)))),
                None => batch.keys.push((key, kind)),
            }
        }
        backend.metrics.backend.redis_hits.add(found.len() as u64);
        backend.complete(found);
    }

    /// Returns `None` if Redis cannot be used, or is not at this replica's position.
    async fn read(
        &self,
        backend: &Backend,
        keys: &[&StoredKey],
    ) -> Option<Vec<Option<RedisEntry>>> {
        let mut connection = self
            .connection
            .borrow()
            .clone()
            .filter(|_| !keys.is_empty() && !self.has_unsent.get())?;
        backend.metrics.backend.redis_keys.add(keys.len() as u64);
        let Ok(Ok(read)) = timeout(backend.timeouts.redis, connection.read(keys)).await else {
            backend.metrics.backend.redis_errors.add(1);
            self.failures.update(|failures| (failures + 1) % FAILURES_TO_OPEN);
            if self.failures.get() == 0 {
                self.connection.take();
            }
            return None;
        };
        self.failures.set(0);
        let (state, entries) = read?;
        if !backend.schema().has_change_log() {
            backend.position.set(state.position);
        }
        (state.position == backend.position.get()).then_some(entries)
    }

    /// Writes to Redis, in the background, values that were read from Postgres at position
    /// `read_in`.
    pub fn fill(&self, backend: &Backend, read_in: Position, values: &[(StoredKey, StoreValue)]) {
        let (Some(mut connection), Ok(permit)) =
            (self.connection.borrow().clone(), Arc::clone(&self.fills).try_acquire_owned())
        else {
            return;
        };
        // A refresh may ask for a link of an erased domain, whose path must not be stored again.
        let has_domain = |key: &StoredKey| {
            !backend.schema().has_change_log()
                || key.parts().is_some_and(|it| backend.domains.has(it.0))
        };
        let entry = |(key, it): &(StoredKey, StoreValue)| {
            (key.clone(), (it.payload.to_vec(), it.read_at), backend.lifetimes.of(&it.payload))
        };
        let entries: Vec<_> = values.iter().filter(|it| has_domain(&it.0)).map(entry).collect();
        tokio::spawn(async move {
            _ = timeout(FILL_TIMEOUT, connection.fill(read_in, &entries)).await;
            drop(permit);
        });
    }
}
