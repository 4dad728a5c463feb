//! Brings the tier to the database's present state: from the change log if that reaches back far
//! enough, and otherwise by reading every link.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    Delivery, Heard, load,
    log::{self, Logged},
    rows::{self, Links, TIMEOUT},
};
use crate::{
    cache::{
        coherence::Sequence,
        dump::Retry,
        shared::{
            Publication, Records, SharedStore, View,
            journal::{Checkpoint, Journal, Mark, Restored},
        },
    },
    database::{
        Change, Database, Position,
        native::{
            self,
            changes::{self, Log},
        },
        postgres::{Access, Connection},
    },
    link::{Moment, StoredKey},
    metrics::Metrics,
    system::memory,
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const KEYS_AT_ONCE: usize = 5000;
const LARGE_PART_BYTES: usize = 256 << 10;
const RELEASE_AFTER_BYTES: usize = 16 << 20;

pub(super) struct Follower<'a> {
    database: &'a Database,
    budget: usize,
    store: SharedStore,
    /// The database that `store` is a copy of, and the position up to which it has every change.
    reached: Option<(Uuid, Position)>,
    /// A key has been found to have no link since the log was last read.
    has_read_absent: bool,
    /// A connection never gives back the buffer that a large answer has needed, so it should be closed.
    pub has_read_much: bool,
    /// The size of `store` when it was found not to have room for every link.
    full_at_bytes: Option<usize>,
    /// For loading a tier again that has emptied, so that a lasting failure causes no endless scans.
    refill: Retry,
    /// When the database was last checked, and how many subscriptions the backend had made by then.
    checked: Option<(Instant, u64)>,
    journal: &'a RefCell<Journal>,
    publisher: mpsc::Sender<Delivery>,
    /// Views are kept until no worker has them, so that no worker spends time freeing one.
    published: Vec<Arc<View>>,
    /// The workers have been sent a view, and it has not been withdrawn.
    is_in_use: bool,
    metrics: &'a Metrics,
}

impl<'a> Follower<'a> {
    pub fn new(
        database: &'a Database,
        budget: usize,
        journal: &'a RefCell<Journal>,
        publisher: mpsc::Sender<Delivery>,
        metrics: &'a Metrics,
    ) -> Self {
        Self {
            database,
            budget,
            store: SharedStore::new(budget),
            reached: None,
            has_read_absent: false,
            has_read_much: false,
            full_at_bytes: None,
            refill: Retry::default(),
            checked: None,
            journal,
            publisher,
            published: Vec::new(),
            is_in_use: false,
            metrics,
        }
    }

    pub async fn restore(
        &mut self,
        Restored { store, checkpoint, edited }: Restored,
    ) -> anyhow::Result<()> {
        let Checkpoint { database_id, position, read_at, exceeded_budget, .. } = checkpoint;
        self.store = store;
        // With another budget, other links may fit.
        self.reached = exceeded_budget
            .is_none_or(|it| it == self.budget)
            .then_some((database_id, Position(position)));
        let view = self.commit()?;
        info!(links = self.store.links(), "restored the shared tier");
        // The size at which the tier was full is not stored, so the budget stands in for it.
        self.full_at_bytes = self.full_at_bytes.and(Some(self.budget));
        let Some(edited) = edited else { return Ok(()) };
        let (as_of, evicted) = (Sequence::default(), self.take_evicted());
        let publication = Publication { view, as_of, read_at, is_confirmed: false, evicted };
        self.deliver(Some((database_id, publication)), Position::default(), edited).await
    }

    /// `heard` and `mark` were taken before this call. Returns false if the database has no log of
    /// changed keys, because it is another program's.
    pub async fn update(
        &mut self,
        connection: &Connection,
        heard: Heard,
        mark: Mark,
    ) -> anyhow::Result<bool> {
        let read_at = Moment::now();
        // While edits are heard, the backend's probes watch the database too. A stream of edits then
        // does not pay for these checks each time.
        let is_recent = |(at, subscriptions): (Instant, u64)| {
            at.elapsed() < CHECK_EVERY
                && subscriptions == heard.subscriptions
                && heard.position.is_some()
        };
        let database_id = match self.reached.filter(|_| self.checked.is_some_and(is_recent)) {
            Some((id, _)) => id,
            None => {
                let Some(id) = self.check(connection, heard.announced).await? else {
                    return Ok(false);
                };
                self.checked = Some((Instant::now(), heard.subscriptions));
                id
            }
        };
        let caught_up = match self.reached {
            Some((id, position)) if id == database_id => {
                self.catch_up(connection, position).await?
            }
            _ => None,
        };
        let Some(position) = caught_up else {
            // The log may lack our position because a restore has begun, during which the tier is
            // kept, or because the database was replaced.
            self.checked = None;
            let Some(database_id) = self.check(connection, heard.announced).await? else {
                return Ok(false);
            };
            self.forget().await?;
            self.journal.borrow_mut().restart();
            self.reached = Some((database_id, self.load(connection).await?.1));
            // Loading takes a while, so the tier is published only after it has caught up once more.
            return Box::pin(self.update(connection, heard, mark)).await;
        };
        self.reached = Some((database_id, position));
        ensure!(
            heard.position.is_none_or(|it| it <= position)
                && (connection.access == Access::ReadWrite || heard.announced <= position),
            "this server lacks an edit that was announced"
        );

        let view = self.commit()?;
        let checkpoint = Checkpoint {
            database_id,
            position: position.0,
            read_at,
            exceeded_budget: self.store.is_full().then_some(self.budget),
            has_all_keys: !self.store.is_partial(),
        };
        // Writing the journal anew takes a while, which the workers should not wait for.
        let needs_rewrite = self.journal.borrow().needs_rewrite();
        if !needs_rewrite {
            self.journal.borrow_mut().add_checkpoint(&checkpoint, mark, &self.store);
        }
        let read_in = if self.has_read_absent {
            connection.ask(TIMEOUT, changes::newest(&connection.client)).await?
        } else {
            position
        };
        let (as_of, evicted) = (heard.sequence, self.take_evicted());
        let publication = Publication { view, as_of, read_at, is_confirmed: true, evicted };
        self.deliver(Some((database_id, publication)), read_in, Vec::new()).await?;
        if needs_rewrite {
            self.journal.borrow_mut().add_checkpoint(&checkpoint, mark, &self.store);
        }
        if self.full_at_bytes.is_some_and(|full| self.store.bytes() < full / 2)
            && self.refill.take_turn(Instant::now())
        {
            // The links that were left out may fit now. The workers keep their view meanwhile, and
            // `reached` stays, so that the links which are handed over to them are brought up to date.
            let former = self.load(connection).await?.0;
            self.store.take_over_from(&former);
            drop(former);
            self.refill = Retry::default();
            return Box::pin(self.update(connection, heard, mark)).await;
        }
        self.metrics.shared.dump_failing.set(self.journal.borrow().is_failing().into());
        self.metrics.shared.position.set(position.0.unsigned_abs());
        Ok(true)
    }

    /// Returns the database's id, or `None` if the tier cannot follow it.
    async fn check(
        &mut self,
        connection: &Connection,
        announced: Position,
    ) -> anyhow::Result<Option<Uuid>> {
        let client = &connection.client;
        if !connection.within(TIMEOUT, self.database.find_schema(client)).await?.has_change_log() {
            self.forget().await?;
            self.journal.borrow_mut().clear();
            return Ok(None);
        }
        // Without its triggers, the log would be missing changes. This also fails during a restore,
        // which is an outage, so the tier is kept.
        let log = changes::check_triggers(connection, TIMEOUT);
        let id = connection.within(TIMEOUT, native::install_id(client));
        let (known_id, reached) = self.reached.unwrap_or_default();
        let is_current = changes::check_is_current(connection, reached.max(announced));
        let (log, id, is_current) = tokio::join!(biased; log, id, is_current);
        ensure!(
            log? == Log::Complete,
            "the change log has a gap until the database accepts writes"
        );
        let id = id?;
        // Another database's positions say nothing about this one.
        if id == known_id || self.reached.is_none() {
            is_current?;
        }
        Ok(Some(id))
    }

    /// Returns the position that it reached, or `None` if the log does not say what has changed.
    async fn catch_up(
        &mut self,
        connection: &Connection,
        mut position: Position,
    ) -> anyhow::Result<Option<Position>> {
        loop {
            self.has_read_absent = false;
            let Some(Logged { until, keys, bulk_edits, erased, has_more }) =
                log::logged_after(connection, position).await?
            else {
                return Ok(None);
            };
            if !erased.is_empty() {
                // The log no longer says which keys were this domain's.
                self.journal.borrow_mut().suspend();
                self.withdraw().await?;
            }
            for domain in erased {
                self.store.erase(domain)?;
                self.journal.borrow_mut().erase(domain);
            }
            self.read_again(connection, &Vec::from_iter(keys)).await?;
            for mut edit in bulk_edits {
                while edit.has_more {
                    let Some(links) = edit.next_page(connection).await? else { return Ok(None) };
                    self.read_again(connection, &Change::keys(&links)).await?;
                }
            }
            position = until;
            if !has_more {
                return Ok(Some(position));
            }
        }
    }

    async fn read_again(
        &mut self,
        connection: &Connection,
        keys: &[StoredKey],
    ) -> anyhow::Result<()> {
        for keys in keys.chunks(KEYS_AT_ONCE) {
            self.put(connection, rows::at_keys(connection, keys).await?).await?;
        }
        Ok(())
    }

    /// Replaces the store, unless it fails. Returns the former one, and a position from before it began.
    async fn load(&mut self, connection: &Connection) -> anyhow::Result<(SharedStore, Position)> {
        let started = Instant::now();
        let (store, position) =
            load::all_links(connection, self.budget, |part| self.note_part(part)).await?;
        info!(
            links = store.links(),
            seconds = started.elapsed().as_secs(),
            "loaded the shared tier"
        );
        let former = std::mem::replace(&mut self.store, store);
        self.full_at_bytes = None;
        self.journal.borrow_mut().rewrite_at_next_checkpoint();
        self.commit()?;
        self.metrics.shared.loads.add(1);
        Ok((former, position))
    }

    async fn put(&mut self, connection: &Connection, mut links: Links) -> anyhow::Result<()> {
        while let Some(records) = links.next(connection, self.store.max_payload()).await? {
            self.note_part(&records);
            Records(&records).try_for_each(|record| self.store.put(record))?;
            let mut journal = self.journal.borrow_mut();
            journal.add_records(Records(&records));
            // Links that do not fit in the tier must not fill the disk either.
            if journal.has_outgrown(self.budget) {
                self.store.commit()?;
                journal.rewrite(&self.store);
            }
        }
        self.has_read_absent |= links.has_absent;
        Ok(())
    }

    fn note_part(&mut self, records: &[u8]) {
        self.has_read_much |= records.len() > LARGE_PART_BYTES;
        self.free_unused_views();
    }

    fn commit(&mut self) -> anyhow::Result<Arc<View>> {
        let view = self.store.commit()?;
        // Building shards leaves freed memory behind, about a quarter of their size.
        if self.store.bytes() > self.metrics.shared.bytes.get() as usize + RELEASE_AFTER_BYTES {
            memory::release_freed();
        }
        self.published.push(Arc::clone(&view));
        let metrics = &self.metrics.shared;
        metrics.links.set(self.store.links() as u64);
        metrics.bytes.set(self.store.bytes() as u64);
        if self.store.is_full() && self.full_at_bytes.is_none() {
            self.full_at_bytes = Some(self.store.bytes());
            warn!(
                "the shared tier holds only the newest links, and the small ones first; raise --shared-memory to have all"
            );
        }
        Ok(view)
    }

    /// Links that lost their place while the workers had no view were not being served from one.
    fn take_evicted(&mut self) -> Bytes {
        let evicted = self.store.take_evicted();
        if self.is_in_use { evicted } else { Bytes::new() }
    }

    async fn forget(&mut self) -> anyhow::Result<()> {
        (self.store, self.reached, self.full_at_bytes) =
            (SharedStore::new(self.budget), None, None);
        let metrics = &self.metrics.shared;
        for it in [&metrics.links, &metrics.bytes] {
            it.set(0);
        }
        self.withdraw().await
    }

    async fn withdraw(&mut self) -> anyhow::Result<()> {
        self.free_unused_views();
        if self.published.is_empty() {
            Ok(())
        } else {
            self.deliver(None, Position::default(), Vec::new()).await
        }
    }

    async fn deliver(
        &mut self,
        publication: Option<(Uuid, Publication)>,
        read_in: Position,
        edited: Vec<StoredKey>,
    ) -> anyhow::Result<()> {
        self.is_in_use = publication.is_some();
        self.metrics.shared.is_complete.set((self.is_in_use && !self.store.is_full()).into());
        let (posted, is_posted) = oneshot::channel();
        ensure!(
            self.publisher.send(Delivery { publication, edited, read_in, posted }).await.is_ok(),
            "the backend has ended"
        );
        Ok(is_posted.await?)
    }

    pub fn free_unused_views(&mut self) {
        self.published.retain(|view| Arc::strong_count(view) > 1);
    }
}
