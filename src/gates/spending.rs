//! Spends clicks and hands out turns. All who are waiting share one transaction, and so one wait for the disk.
//!
//! No batch waits long for a lock. The visitors of a locked link are set aside and tried again, so that
//! they hold up nobody else.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_postgres::{Client, Error, types::Type};
use tracing::warn;
use uuid::Uuid;

use crate::{
    database::{
        backend::{Backend, LazyConnection},
        postgres::{Timeouts, met_lock, query_json},
    },
    link::GateCheck,
};

const BATCH: usize = 256;
/// Long enough for another replica to commit its batch.
const LOCK_WAIT: Duration = Duration::from_millis(25);
const RETRY_EVERY: Duration = Duration::from_millis(5);
/// For this long after meeting a lock, each batch first asks which links are locked.
const WARY_FOR: Duration = Duration::from_secs(1);
/// Visitors set aside, in all and for one link. They must leave room for the others' petitions.
const MAX_ASIDE: usize = 2048;
const MAX_ASIDE_OF_A_LINK: usize = 1024;

/// Dropping it leaves its gate undecided.
pub(super) struct SpendRequest {
    pub link: Uuid,
    pub check: GateCheck,
    pub since: Instant,
    /// The turn, or `None` if the link is spent.
    pub reply: oneshot::Sender<Option<u64>>,
}

struct Spender<'a> {
    backend: &'a Backend,
    session: LazyConnection,
    timeouts: Timeouts,
    aside: Vec<SpendRequest>,
    met_lock_at: Option<Instant>,
}

pub(super) async fn run(backend: &Backend, mut queue: mpsc::Receiver<SpendRequest>) {
    let timeouts = Timeouts { lock: LOCK_WAIT, ..backend.gate_timeouts() };
    let mut turnstile = Spender {
        backend,
        session: LazyConnection::default(),
        timeouts,
        aside: Vec::new(),
        met_lock_at: None,
    };
    loop {
        let mut batch = std::mem::take(&mut turnstile.aside);
        if !batch.is_empty() {
            _ = timeout(RETRY_EVERY, queue.recv_many(&mut batch, BATCH)).await;
        } else if queue.recv_many(&mut batch, BATCH).await == 0 {
            return;
        }
        turnstile.admit(batch).await;
    }
}

impl Spender<'_> {
    async fn admit(&mut self, mut batch: Vec<SpendRequest>) {
        batch.retain(|it| it.since.elapsed() < self.timeouts.statement && !it.reply.is_closed());
        batch.sort_by_key(|it| it.link);
        if self.met_lock_at.is_none_or(|at| at.elapsed() > WARY_FOR) {
            batch = self.pass(batch).await;
        }
        if batch.is_empty() {
            return;
        }
        let mut links: Vec<_> = batch.iter().map(|it| it.link).collect();
        links.dedup();
        let ask = async |client: &_| locked(client, &links).await;
        let mut locked_links =
            self.session.run(self.backend, self.timeouts, ask).await.unwrap_or_default();
        locked_links.sort();
        let is_locked = |it: &mut SpendRequest| {
            !it.check.is_dry_run && locked_links.binary_search(&it.link).is_ok()
        };
        self.set_aside(batch.extract_if(.., is_locked).collect());

        // A lock that the question cannot see, or that was taken since, is found link by link.
        batch = self.pass(batch).await;
        while let Some(last) = batch.last().map(|it| it.link) {
            let of_link = batch.split_off(batch.partition_point(|it| it.link < last));
            let held_up = self.pass(of_link).await;
            self.set_aside(held_up);
        }
    }

    /// Gives the batch back if it met a lock.
    async fn pass(&mut self, batch: Vec<SpendRequest>) -> Vec<SpendRequest> {
        if batch.is_empty() {
            return batch;
        }
        let visitors: Vec<_> = batch.iter().map(|it| (it.link, it.check)).collect();
        let schema = self.backend.installed().await.schema;
        let pass = async |client: &_| schema.pass(client, &visitors).await;
        match self.session.run_for_visitor(self.backend, self.timeouts, pass).await {
            Ok(turns) => {
                batch.into_iter().zip(turns).for_each(|(it, turn)| _ = it.reply.send(turn))
            }
            Err(error) if met_lock(error.as_ref()) => return batch,
            Err(_) => {}
        }
        Vec::new()
    }

    /// `visitors` are sorted by link.
    fn set_aside(&mut self, visitors: Vec<SpendRequest>) {
        let (mut link, mut count) = (Uuid::nil(), 0);
        for visitor in visitors {
            self.met_lock_at = Some(Instant::now());
            count = if std::mem::replace(&mut link, visitor.link) == link { count + 1 } else { 1 };
            let has_time = visitor.since.elapsed() + 2 * LOCK_WAIT < self.timeouts.statement;
            if has_time && count <= MAX_ASIDE_OF_A_LINK && self.aside.len() < MAX_ASIDE {
                self.aside.push(visitor);
            } else {
                warn!(%link, "a transaction keeps this link locked, so its gate answers 503");
            }
        }
    }
}

/// Those of `links` whose counters cannot be written now. A link's first click needs its row in `links`.
async fn locked(client: &Client, links: &[Uuid]) -> Result<Vec<Uuid>, Error> {
    let sql = "SELECT to_json(id) FROM links wanted WHERE id = ANY ($1) AND NOT CASE
        WHEN EXISTS (SELECT FROM link_click_budget WHERE link_id = wanted.id)
        THEN EXISTS (SELECT FROM link_click_budget WHERE link_id = wanted.id FOR NO KEY UPDATE SKIP LOCKED)
        ELSE EXISTS (SELECT FROM links WHERE id = wanted.id FOR KEY SHARE SKIP LOCKED) END";
    query_json(client, sql, &[(&links, Type::UUID_ARRAY)]).await
}
