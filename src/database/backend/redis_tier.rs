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
        redis::{RedisEntry, RedisServer},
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

pub(super) struct RedisTier {
    pub server: RedisServer,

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
        Self {
            server,

            needs_update: Notify::new(),
            unsent: RefCell::default(),
            has_unsent: Cell::new(false),
            failures: Cell::new(0),
            fills: Arc::new(Semaphore::new(MAX_FILLS)),
        }
    }

    pub fn catch_up(&self) {
        self.needs_update.notify_one();
    }
}

impl Backend {
    /// Queues a change for Redis, unless the change log has it.
    pub(super) fn tell_redis(&self, change: Change) {
        let redis = self.redis.as_ref().filter(|_| !self.connections.schema().has_change_log());
        let Some(redis) = redis else { return };
        let mut unsent = redis.unsent.borrow_mut();
        unsent.push(change);
        if unsent.len() > MAX_UNSENT {
            *unsent = vec![Change::All];
        }
        redis.has_unsent.set(true);
        redis.catch_up();
    }

    /// Completes the lookups of kind [`LookupKind::Miss`] that Redis can answer, and leaves the
    /// rest in `batch`. Redis is used only while edits are being heard.
    pub(super) async fn answer_misses_from_redis(&self, batch: &mut LookupBatch) {
        let is_within_lease = |now| self.heard_at.get().is_some_and(|at| now < at + self.lease());
        if !self.coordinator.borrow().is_hearing() || !is_within_lease(Moment::now()) {
            return;
        }
        let value = |(payload, read_at): RedisEntry| {
            let now = Moment::now();
            let is_alive = now < read_at + self.lifetimes.of(&payload);
            // The key may have been made under a matching that its domain no longer has.
            let is_early = payload.is_empty()
                && self.connections.schema().has_change_log()
                && self.domains_through() < self.position.get();
            (is_alive && !is_early).then(|| StoreValue::confirmed(payload, read_at.min(now)))
        };
        self.answer_from_redis(batch, |kind| kind == LookupKind::Miss, value).await;
    }

    /// Completes what it can of a batch that Postgres did not answer. If Redis is at the last
    /// position that this replica heard, its links are as good as the cache's own unconfirmed
    /// entries.
    pub(super) async fn answer_outage_from_redis(&self, batch: &mut LookupBatch) {
        let value = |(payload, read_at): RedisEntry| {
            let heard_at = self.heard_at.get().filter(|_| !payload.is_empty())?;
            let read_at = self.lifetimes.current_until(&payload, read_at, heard_at);
            Some(StoreValue { payload: payload.into(), read_at, is_confirmed: false })
        };
        self.answer_from_redis(batch, |kind| kind != LookupKind::Refresh, value).await;
    }

    async fn answer_from_redis(
        &self,
        batch: &mut LookupBatch,
        is_eligible: impl Fn(LookupKind) -> bool,
        value: impl Fn(RedisEntry) -> Option<StoreValue>,
    ) {
        let Some(redis) = &self.redis else { return };
        let keys: Vec<_> =
            batch.keys.iter().filter(|(_, kind)| is_eligible(*kind)).map(|(key, _)| key).collect();
        let Some(entries) = self.read_redis(redis, &keys).await else { return };
        let (mut entries, mut found) = (entries.into_iter(), Vec::new());
        for (key, kind) in std::mem::take(&mut batch.keys) {
            let entry = if is_eligible(kind) { entries.next().flatten() } else { None };
            match entry.and_then(&value) {
                Some(hit) => found.push((key, Some((FoundIn::Redis, hit)))),
                None => batch.keys.push((key, kind)),
            }
        }
        self.metrics.backend.redis_hits.add(found.len() as u64);
        self.complete(found);
    }

    /// Returns `None` if Redis cannot be used, or is not at this replica's position.
    async fn read_redis(
        &self,
        redis: &RedisTier,
        keys: &[&StoredKey],
    ) -> Option<Vec<Option<RedisEntry>>> {
        let mut connection =
            self.connections.redis().filter(|_| !keys.is_empty() && !redis.has_unsent.get())?;
        self.metrics.backend.redis_keys.add(keys.len() as u64);
        let Ok(Ok(read)) = timeout(self.connections.timeouts.redis, connection.read(keys)).await
        else {
            self.metrics.backend.redis_errors.add(1);
            redis.failures.update(|failures| (failures + 1) % FAILURES_TO_OPEN);
            if redis.failures.get() == 0 {
                self.connections.redis.take();
            }
            return None;
        };
        redis.failures.set(0);
        let (state, entries) = read?;
        if !self.connections.schema().has_change_log() {
            self.position.set(state.position);
        }
        let has_all = state.position >= self.announced.get() && !self.log_has_gap.get();
        (has_all && state.position == self.position.get()).then_some(entries)
    }

    /// Writes to Redis, in the background, values that were read from Postgres at position
    /// `read_in`.
    pub(super) fn fill_redis(&self, read_in: Position, values: &[(StoredKey, StoreValue)]) {
        let permit =
            self.redis.as_ref().and_then(|it| Arc::clone(&it.fills).try_acquire_owned().ok());
        let (Some(mut connection), Some(permit)) = (self.connections.redis(), permit) else {
            return;
        };
        // A refresh may ask for a link of an erased domain, whose path must not be stored again.
        let has_domain = |key: &StoredKey| {
            !self.connections.schema().has_change_log()
                || key.parts().is_some_and(|it| self.domains.has(it.0))
        };
        let entry = |(key, it): &(StoredKey, StoreValue)| {
            (key.clone(), (it.payload.to_vec(), it.read_at), self.lifetimes.of(&it.payload))
        };
        let entries: Vec<_> = values.iter().filter(|it| has_domain(&it.0)).map(entry).collect();
        tokio::spawn(async move {
            _ = timeout(FILL_TIMEOUT, connection.fill(read_in, &entries)).await;
            drop(permit);
        });
    }
}
