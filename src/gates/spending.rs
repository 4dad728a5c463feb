//! Spends clicks and advances rotations. The waiting visitors share one transaction, and so one
//! wait for the disk. If they are too many for one, their domains take turns.
//!
//! A batch takes one round trip, and holds no lock across it. Far from the database, the next is sent
//! before it returns. No batch waits long for a lock. The visitors of a locked link are deferred and
//! retried, so that they hold up nobody else.

use std::{rc::Rc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hashbrown::HashMap;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_postgres::{Client, Error};
use tracing::warn;
use uuid::Uuid;

use super::GateStores;
use crate::{
    database::{
        native::usable::lacks_table,
        postgres::{Pipeline, Timeouts, is_lock_timeout, params, query_json},
        schema::{GateVisitor, pass_each},
        turns::FairQueue,
    },
    link::Admission,
};

const BATCH: usize = 256;
/// How long a batch waits for a lock. This is long enough for another replica to commit its batch.
const LOCK_WAIT: Duration = Duration::from_millis(25);
const RETRY_EVERY: Duration = Duration::from_millis(5);
/// Far from the database, this many batches may be under way, each a [`LOCK_WAIT`] after the last.
const FAR_BATCHES: usize = 16;
/// For this long after a lock was met, each batch first asks which of its links are locked.
const CHECK_LOCKS_FOR: Duration = Duration::from_secs(1);
/// The most visitors that may be deferred, for one domain and for one link. Each counts as a gate
/// request in progress, so these limits leave capacity for the visitors of other links.
const MAX_DEFERRED_PER_OWNER: usize = 2048;
const MAX_DEFERRED_PER_LINK: usize = 1024;

/// One visitor's request to pass a link's counters. If it is dropped without a reply, the gate is
/// undecided and answers 503.
pub(super) struct SpendRequest {
    pub visitor: GateVisitor,
    pub owner: Uuid,
    pub since: Instant,
    pub reply: oneshot::Sender<Admission>,
}

struct Spender<'a> {
    stores: &'a GateStores,
    pipeline: Rc<Pipeline>,
}

/// The visitors whose links were locked, and who go into the next batch.
#[derive(Default)]
struct Deferred {
    requests: Vec<SpendRequest>,
    by_owner: HashMap<Uuid, usize>,
    by_link: HashMap<Uuid, usize>,
    last_at: Option<Instant>,
}

pub(super) async fn run(stores: &GateStores, mut queue: mpsc::Receiver<SpendRequest>) {
    let spender = Spender { stores, pipeline: stores.connections.pipeline() };
    // Its size is bounded by the requests in progress, and by those that gave up during one batch.
    let (mut waiting, mut arrived) = (FairQueue::default(), Vec::new());
    let (mut deferred, mut under_way) = (Deferred::default(), FuturesUnordered::new());
    let mut sent_at = Instant::now();
    loop {
        let expects_locks = deferred.last_at.is_some_and(|at| at.elapsed() <= CHECK_LOCKS_FOR);
        let may_overlap = stores.connections.is_far() && !expects_locks;
        let send_at = match (under_way.len(), waiting.is_empty()) {
            (0, false) => Some(sent_at),
            (0, true) if !deferred.requests.is_empty() => {
                deferred.last_at.map(|at| at + RETRY_EVERY)
            }
            (1..FAR_BATCHES, false) if may_overlap => Some(sent_at + LOCK_WAIT),
            _ => None,
        };
        if send_at.is_some_and(|at| at <= Instant::now()) {
            let limit = stores.patience();
            let is_wanted = |it: &SpendRequest| it.since.elapsed() < limit && !it.reply.is_closed();
            let mut batch = Vec::from_iter(deferred.take().filter(is_wanted));
            batch.extend(std::iter::from_fn(|| waiting.pop()).filter(is_wanted).take(BATCH));
            under_way.push(spender.admit(batch, expects_locks));
            sent_at = Instant::now();
            continue;
        }
        tokio::select! {
            biased;
            Some(blocked) = under_way.next() => deferred.add(blocked, stores.patience()),
            count = queue.recv_many(&mut arrived, usize::MAX) => if count == 0 { return },
            () = sleep_until(send_at.unwrap_or(sent_at)), if send_at.is_some() => {}
        }
        for request in arrived.drain(..).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            waiting.of(request.owner).push_back(request);
        }
    }
}

impl Spender<'_> {
    fn timeouts(&self) -> Timeouts {
        Timeouts { lock: LOCK_WAIT, ..self.stores.timeouts() }
    }

    /// Returns the visitors whose links are locked.
    async fn admit(&self, mut batch: Vec<SpendRequest>, expects_locks: bool) -> Vec<SpendRequest> {
        batch.sort_by_key(|it| it.visitor.link);
        if !expects_locks {
            batch = self.pass(batch).await;
        }
        if batch.is_empty() {
            return batch;
        }
        let mut links: Vec<_> = batch.iter().map(|it| it.visitor.link).collect();
        links.dedup();
        let ask = async |client: &_| locked(client, &links).await;
        let mut locked_links = self.pipeline.run(self.timeouts(), ask).await.unwrap_or_default();
        locked_links.sort();
        let is_locked = |it: &mut SpendRequest| {
            !it.visitor.check.is_dry_run && locked_links.binary_search(&it.visitor.link).is_ok()
        };
        let mut blocked = Vec::from_iter(batch.extract_if(.., is_locked));

        // The query above misses some locks, and others may have been taken since. If the batch
        // still meets one, each link is tried on its own.
        batch = self.pass(batch).await;
        while let Some(last) = batch.last().map(|it| it.visitor.link) {
            let of_link = batch.split_off(batch.partition_point(|it| it.visitor.link < last));
            blocked.extend(self.pass(of_link).await);
        }
        blocked
    }

    /// Runs the batch in one transaction, and sends the replies. Returns the batch if it met a
    /// lock, and otherwise an empty list.
    async fn pass(&self, batch: Vec<SpendRequest>) -> Vec<SpendRequest> {
        if batch.is_empty() {
            return batch;
        }
        let visitors: Vec<_> = batch.iter().map(|it| it.visitor).collect();
        let schema = self.stores.connections.identified().await.schema;
        let pass = async {
            let once = async |client: &_| schema.pass_once(client, &visitors).await;
            match self.pipeline.run(self.timeouts(), once).await {
                // Forms are remembered only once `hopd migrate` has made their table.
                Err(error) if lacks_table(error.as_ref()) => {
                    let each = async |client: &_| pass_each(schema, client, &visitors).await;
                    self.pipeline.run(self.timeouts(), each).await
                }
                outcome => outcome,
            }
        };
        match self.stores.for_visitor(pass).await {
            Ok(admissions) => {
                for (request, admission) in batch.into_iter().zip(admissions) {
                    _ = request.reply.send(admission);
                }
            }
            Err(error) if is_lock_timeout(error.as_ref()) => return batch,
            Err(_) => {}
        }
        Vec::new()
    }
}

impl Deferred {
    fn take(&mut self) -> impl Iterator<Item = SpendRequest> {
        self.by_owner.clear();
        self.by_link.clear();
        self.requests.drain(..)
    }

    /// Any of the `requests` that are out of time or over the limits are dropped.
    fn add(&mut self, requests: Vec<SpendRequest>, patience: Duration) {
        for request in requests {
            self.last_at = Some(Instant::now());
            let link = request.visitor.link;
            let count = *self.by_link.entry(link).and_modify(|it| *it += 1).or_insert(1);
            let has_time = request.since.elapsed() + 2 * LOCK_WAIT < patience;
            let of_owner = self.by_owner.entry(request.owner).or_default();
            if has_time && count <= MAX_DEFERRED_PER_LINK && *of_owner < MAX_DEFERRED_PER_OWNER {
                *of_owner += 1;
                self.requests.push(request);
            } else {
                warn!(%link, "a transaction keeps this link locked, so its gate answers 503");
            }
        }
    }
}

/// Returns the links in `links` whose counters are locked. A link that has no counters yet counts
/// as locked if its row in the table `links` is, since its first click needs that row.
async fn locked(client: &Client, links: &[Uuid]) -> Result<Vec<Uuid>, Error> {
    let sql = "SELECT to_json(id) FROM links wanted WHERE id = ANY ($1) AND NOT CASE
        WHEN EXISTS (SELECT FROM link_click_budget WHERE link_id = wanted.id)
        THEN EXISTS (SELECT FROM link_click_budget WHERE link_id = wanted.id FOR NO KEY UPDATE SKIP LOCKED)
        ELSE EXISTS (SELECT FROM links WHERE id = wanted.id FOR KEY SHARE SKIP LOCKED) END";
    query_json(client, sql, &params![links]).await
}
