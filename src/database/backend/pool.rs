//! The pool of Postgres connections for lookups. Whenever a connection is free, it takes the
//! waiting misses as one batch. So batches grow with the load, and an idle daemon adds no delay.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::{anyhow, ensure};
use futures_util::future::join_all;
use tokio::{
    sync::mpsc,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{Backend, RETRY};
use crate::{
    cache::{
        StoreValue,
        coherence::{FoundIn, LookupBatch, LookupRequest},
    },
    database::{
        Position,
        feed::Event,
        native::changes::{self, Log},
        postgres::{Access, Connection},
    },
    link::{Moment, StoredKey, StoredLink},
};

const CONNECTIONS: usize = 3;
/// How often waiting misses are checked for having waited too long.
const WATCH_EVERY: Duration = Duration::from_millis(25);
/// Extra time for a new connection's first query, which also has to load the server's caches.
const FIRST_QUERY_GRACE: Duration = Duration::from_millis(750);

struct LookupPool {
    backend: Rc<Backend>,
    /// How many connections' last query succeeded. A failure while there are none starts an outage.
    ready: Cell<usize>,
}

/// What Postgres answered for a batch.
struct BatchRead {
    payloads: Vec<Vec<u8>>,
    position: Position,
    read_at: Moment,
    /// The domains with edits that the host table lacks. `None` stands for all.
    edited_domains: Option<BTreeSet<String>>,
}

pub(super) async fn run(backend: Rc<Backend>, mut lookup_requests: mpsc::Receiver<LookupRequest>) {
    let pool = LookupPool { backend, ready: Cell::new(0) };
    let queue_requests = async {
        while let Some(request) = lookup_requests.recv().await {
            pool.backend.coordinator.borrow_mut().request(request, Moment::now());
            pool.backend.work.notify_waiters();
        }
    };
    tokio::join!(
        queue_requests,
        join_all((0..CONNECTIONS).map(|index| pool.run_connection(index == 0))),
        pool.fail_unserved_misses()
    );
}

impl LookupPool {
    /// Runs batches on one connection, and reconnects whenever it fails. Only a connection with
    /// `does_background` takes refreshes, so the others stay free for visitors.
    async fn run_connection(&self, does_background: bool) {
        let servers = &self.backend.connections.database.servers;
        let mut reconnects = servers.reconnects.subscribe();
        loop {
            reconnects.mark_unchanged();
            let mut connection = match self.connect().await {
                Ok(connection) => connection,
                Err(error) => {
                    self.failed(&error);
                    self.backend.note_start(|it| it.has_failed_to_connect = true);
                    sleep(RETRY).await;
                    continue;
                }
            };
            self.ready.update(|ready| ready + 1);
            self.backend.set_outage(None);
            let mut successor = Box::pin(self.successor(connection.access));
            let failure = loop {
                let batch = tokio::select! {
                    biased;
                    _ = reconnects.changed() => break None,
                    _ = connection.notification() => break None,
                    better = &mut successor => {
                        successor = Box::pin(self.successor(better.access));
                        connection = better;
                        continue;
                    }
                    batch = self.next_batch(does_background) => batch,
                };
                match self.run_batch(&connection, batch).await {
                    Ok(()) => {}
                    Err(_) if connection.client.is_closed() => break None,
                    Err(error) => break Some(error),
                }
            };
            self.ready.update(|ready| ready - 1);
            if let Some(error) = failure {
                self.failed(&error);
            }
        }
    }

    /// A connection to the primary, in place of one to a standby or to a former primary. The old one
    /// serves until then, since connecting can take longer than a miss may wait.
    async fn successor(&self, access: Access) -> Connection {
        let servers = &self.backend.connections.database.servers;
        if access != Access::Standby {
            _ = servers.became_writable.subscribe().changed().await;
        }
        loop {
            sleep(RETRY).await;
            if !servers.is_read_only()
                && let Ok(connection) = self.connect().await
            {
                return connection;
            }
        }
    }

    /// Connects, and tests the connection with a real lookup. A locked table then counts as a
    /// failure, just as a dead server does.
    async fn connect(&self) -> anyhow::Result<Connection> {
        let backend = &self.backend;
        let connection = backend.connections.database.servers.connect().await?;
        let limit = backend.connections.timeouts.postgres + FIRST_QUERY_GRACE;
        let identified =
            timeout(limit + backend.time_to_identify(), backend.connections.identified());
        let schema = identified.await?.schema;
        let is_current = backend.check_is_current(&connection);
        tokio::join!(biased; is_current, backend.look_for_gap(&connection)).0?;
        connection.ask(limit, schema.look_up(&connection.client, &[])).await?;
        backend.note_distance();
        Ok(connection)
    }

    fn failed(&self, error: &anyhow::Error) {
        self.backend.metrics.backend.postgres_errors.add(1);
        if self.ready.get() == 0 {
            self.backend.set_outage(Some(error));
        }
    }

    async fn next_batch(&self, does_background: bool) -> LookupBatch {
        loop {
            let work = self.backend.work.notified();
            let awaited = self.backend.coordinator.borrow_mut().take_awaited(Moment::now());
            let background = || {
                does_background
                    .then(|| self.backend.coordinator.borrow_mut().take_background(Moment::now()))?
            };
            if let Some(batch) = awaited.or_else(background) {
                return batch;
            }
            work.await;
        }
    }

    async fn run_batch(
        &self,
        connection: &Connection,
        mut batch: LookupBatch,
    ) -> anyhow::Result<()> {
        let backend = &self.backend;
        backend.answer_misses_from_redis(&mut batch).await;
        if batch.keys.is_empty() {
            return Ok(());
        }
        match self.query(connection, &batch).await {
            Ok(read) => {
                self.deliver(batch, read);
                Ok(())
            }
            // This connection was closed, but the others may still work, so the batch is retried.
            Err(error) if connection.client.is_closed() && !self.is_overdue(batch.since) => {
                backend.coordinator.borrow_mut().requeue(batch);
                backend.work.notify_waiters();
                Err(error)
            }
            Err(error) => {
                self.fail(batch).await;
                Err(error)
            }
        }
    }

    async fn query(
        &self,
        connection: &Connection,
        batch: &LookupBatch,
    ) -> anyhow::Result<BatchRead> {
        let backend = &self.backend;
        let keys: Vec<&StoredKey> = batch.keys.iter().map(|(key, _)| key).collect();
        let schema = backend.connections.identified().await.schema;
        let (known, least) = (backend.position.get(), backend.least_position(connection.access));
        let read_at = Moment::now();
        backend.metrics.backend.postgres_queries.add(1);
        backend.metrics.backend.postgres_keys.add(keys.len() as u64);
        let limit = backend.connections.timeouts.postgres;
        let (position, payloads) =
            connection.ask(limit, schema.look_up(&connection.client, &keys)).await?;
        let has_log = position.is_some();
        let position = position.unwrap_or(known);
        ensure!(position >= least, "this server lacks an edit that was announced");
        let (through, mut edited_domains) = (backend.domains_through(), Some(BTreeSet::new()));
        if has_log && position > through && payloads.iter().any(Vec::is_empty) {
            let edits = changes::of_domains_since(&connection.client, through);
            edited_domains = connection.ask(limit, edits).await?.names;
        }
        Ok(BatchRead { payloads, position, read_at, edited_domains })
    }

    fn deliver(&self, batch: LookupBatch, read: BatchRead) {
        let (backend, BatchRead { payloads, position, read_at, edited_domains }) =
            (&self.backend, read);
        let is_edited = |key: &StoredKey| {
            let name = || backend.domains.name_of(key.parts()?.0);
            edited_domains.as_ref().is_none_or(|names| {
                !names.is_empty() && name().is_some_and(|name| names.contains(&name))
            })
        };
        let (mut found, mut early) = (Vec::new(), Vec::new());
        for ((key, _), payload) in batch.keys.into_iter().zip(payloads) {
            if payload == StoredLink::TOO_LARGE {
                backend.look_up_large(key);
            } else if payload.is_empty() && is_edited(&key) {
                early.push(key);
            } else {
                found.push((key, StoreValue::confirmed(payload, read_at)));
            }
        }
        backend.fill_redis(position, &found);
        backend.complete(found.into_iter().map(|(key, it)| (key, Some((FoundIn::Postgres, it)))));
        backend.complete_absent(early, position, read_at);
    }

    /// Fails the misses that no connection has taken in time, or at once during an outage. It also
    /// updates the metrics of the queues.
    async fn fail_unserved_misses(&self) {
        let backend = &self.backend;
        loop {
            let work = backend.work.notified();
            let (is_outage, since) = {
                let coordinator = backend.coordinator.borrow();
                backend.metrics.backend.keys_queued.set(coordinator.depth() as u64);
                backend.metrics.backend.messages_queued.set(coordinator.deepest_mailbox() as u64);
                (coordinator.is_outage(), coordinator.waiting_since())
            };

            match since {
                Some(since) if is_outage || self.is_overdue(since) => {
                    if !is_outage {
                        self.failed(&anyhow!("no connection within {:?}", self.patience()));
                    }
                    let batch = backend.coordinator.borrow_mut().take_awaited(Moment::now());
                    if let Some(batch) = batch {
                        self.fail(batch).await;
                    }
                }
                _ if is_outage => work.await,
                _ => sleep(WATCH_EVERY).await,
            }
        }
    }

    fn is_overdue(&self, since: Moment) -> bool {
        Moment::now().since(since) >= self.patience()
    }

    /// How long a miss may wait for a free connection.
    fn patience(&self) -> Duration {
        self.backend.connections.timeouts.postgres + self.backend.connections.allowance()
    }

    /// Answers what it can of the batch from Redis, and fails the rest.
    async fn fail(&self, mut batch: LookupBatch) {
        self.backend.answer_outage_from_redis(&mut batch).await;
        self.backend.complete(batch.keys.into_iter().map(|(key, _)| (key, None)));
    }
}

impl Backend {
    /// A gap in the change log empties the caches. Subscribing takes longer than connecting, so if that
    /// found it, the links that have been looked up meanwhile would be lost for the next outage.
    async fn look_for_gap(&self, connection: &Connection) {
        if self.connections.schema().has_change_log()
            && connection.access != Access::ReadWrite
            && let Ok(Log::HasGap) =
                changes::check_triggers(connection, self.connections.timeouts.probe_answer).await
        {
            self.handle(Event::LogHasGap(true));
        }
    }

    /// Fails if reading from this server could undo an edit.
    pub(super) async fn check_is_current(&self, connection: &Connection) -> anyhow::Result<()> {
        if self.connections.schema().has_change_log() {
            return changes::check_is_current(connection, self.announced.get()).await;
        }
        ensure!(
            connection.access != Access::Standby,
            "a standby is not read, since this database has no change log to show whether it is behind"
        );
        Ok(())
    }

    /// The position that a lookup which starts now must find the server at. A new primary may have lost
    /// edits for good, but a server that accepts no writes is only behind.
    pub(super) fn least_position(&self, access: Access) -> Position {
        match access {
            Access::Standby | Access::ReadOnly => self.announced.get(),
            _ if self.coordinator.borrow().is_hearing() => self.position.get(),
            _ => Position::default(),
        }
    }

    /// Completes the lookups of keys that had no link at `read_in`, once the domains are as new as that.
    /// They fail if that takes longer than the lease.
    pub(super) fn complete_absent(
        self: &Rc<Self>,
        keys: Vec<StoredKey>,
        read_in: Position,
        read_at: Moment,
    ) {
        if keys.is_empty() {
            return;
        }
        let backend = Rc::clone(self);
        spawn_local(async move {
            let waited = timeout(backend.lease(), backend.wait_for_domains(read_in)).await;
            let absent = waited
                .ok()
                .map(|()| (FoundIn::Postgres, StoreValue::confirmed(Vec::new(), read_at)));
            backend.complete(keys.into_iter().map(|key| (key, absent.clone())));
        });
    }

    pub(super) fn complete(
        &self,
        results: impl IntoIterator<Item = (StoredKey, Option<(FoundIn, StoreValue)>)>,
    ) {
        let (mut coordinator, now) = (self.coordinator.borrow_mut(), Moment::now());
        let fills =
            results.into_iter().map(|(key, found)| coordinator.complete(key, found, now)).collect();
        coordinator.deliver(fills);
    }
}
