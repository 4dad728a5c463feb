//! Spends clicks and advances rotations. The waiting visitors share one transaction, and so one
//! wait for the disk. If they are too many for one, their domains take turns.
//!
//! A batch takes one round trip, and holds no lock across it. No batch waits long for a lock. The
//! visitors of a locked link are deferred and retried, so that they hold up nobody else.

use std::{rc::Rc, time::Duration};

use hashbrown::HashMap;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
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
    deferred: Vec<SpendRequest>,
    deferred_by_owner: HashMap<Uuid, usize>,
    met_lock_at: Option<Instant>,
}

pub(super) async fn run(stores: &GateStores, mut queue: mpsc::Receiver<SpendRequest>) {
    let mut spender = Spender {
        stores,
        pipeline: stores.connections.pipeline(),
        deferred: Vec::new(),
        deferred_by_owner: HashMap::new(),
        met_lock_at: None,
    };
    // Its size is bounded by the requests in progress, and by those that gave up during one batch.
    let (mut waiting, mut arrived) = (FairQueue::default(), Vec::new());
    loop {
        if !waiting.is_empty() {
            arrived.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        } else if !spender.deferred.is_empty() {
            _ = timeout(RETRY_EVERY, queue.recv_many(&mut arrived, usize::MAX)).await;
        } else if queue.recv_many(&mut arrived, usize::MAX).await == 0 {
            return;
        }
        for request in arrived.drain(..) {
            waiting.of(request.owner).push_back(request);
        }
        let limit = stores.patience();
        let is_wanted = |it: &SpendRequest| it.since.elapsed() < limit && !it.reply.is_closed();
        let mut batch = Vec::from_iter(spender.deferred.drain(..).filter(is_wanted));
        spender.deferred_by_owner.clear();
        batch.extend(std::iter::from_fn(|| waiting.pop()).filter(is_wanted).take(BATCH));
        spender.admit(batch).await;
    }
}

impl Spender<'_> {
    fn timeouts(&self) -> Timeouts {
        Timeouts { lock: LOCK_WAIT, ..self.stores.timeouts() }
    }

    async fn admit(&mut self, mut batch: Vec<SpendRequest>) {
        batch.sort_by_key(|it| it.visitor.link);
        if self.met_lock_at.is_none_or(|at| at.elapsed() > CHECK_LOCKS_FOR) {
            batch = self.pass(batch).await;
        }
        if batch.is_empty() {
            return;
        }
        let mut links: Vec<_> = batch.iter().map(|it| it.visitor.link).collect();
        links.dedup();
        let ask = async |client: &_| locked(client, &links).await;
        let mut locked_links = self.pipeline.run(self.timeouts(), ask).await.unwrap_or_default();
        locked_links.sort();
        let is_locked = |it: &mut SpendRequest| {
            !it.visitor.check.is_dry_run && locked_links.binary_search(&it.visitor.link).is_ok()
        };
        self.defer(batch.extract_if(.., is_locked).collect());

        // The query above misses some locks, and others may have been taken since. If the batch
        // still meets one, each link is tried on its own.
        batch = self.pass(batch).await;
        while let Some(last) = batch.last().map(|it| it.visitor.link) {
            let of_link = batch.split_off(batch.partition_point(|it| it.visitor.link < last));
            let blocked = self.pass(of_link).await;
            self.defer(blocked);
        }
    }

    /// Runs the batch in one transaction, and sends the replies. Returns the batch if it met a
    /// lock, and otherwise an empty list.
    async fn pass(&mut self, batch: Vec<SpendRequest>) -> Vec<SpendRequest> {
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

    /// Keeps `requests` for the next batch. Any that are out of time or
    /// over the limits are dropped.
    fn defer(&mut self, requests: Vec<SpendRequest>) {
        let mut by_link = HashMap::<Uuid, usize>::new();
        for request in requests {
            self.met_lock_at = Some(Instant::now());
            let link = request.visitor.link;
            let count = *by_link.entry(link).and_modify(|it| *it += 1).or_insert(1);
            let has_time = request.since.elapsed() + 2 * LOCK_WAIT < self.stores.patience();
            let of_owner = self.deferred_by_owner.entry(request.owner).or_default();
            if has_time && count <= MAX_DEFERRED_PER_LINK && *of_owner < MAX_DEFERRED_PER_OWNER {
                *of_owner += 1;
                self.deferred.push(request);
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
