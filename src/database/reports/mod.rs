//! The counts behind click reports.
//!
//! On hopd's own schema, each batch of clicks is added to rollups in the transaction that stores
//! it. A rollup is the [`Tally`] of one scope in one quarter of an hour or one UTC day. A scope is
//! a link, a domain, a tag on a domain, or everything.
//!
//! | File | Job |
//! | --- | --- |
//! | `tally.rs`, `packed.rs` | what a rollup holds, and its stored form |
//! | `rollups.rs`, `changes.rs` | reading and writing the tables of rollups |
//! | `counting.rs`, `visitors.rs` | adding clicks to the rollups |
//! | `totals.rs`, `feed_index.rs` | adding them to their links' totals, and to their domains' feeds |
//! | `backlog.rs` | counting clicks that were stored without that |
//! | `repair.rs` | counting again what hopd 0.2 rolled up |
//! | `regroup.rs`, `moves.rs` | moving a link's counts when its domain or tags change |
//! | `members.rs` | making up for the moves that are still to be done, when reading |
//! | `erase.rs` | deleting a domain's clicks, and keeping out those that arrive later |
//! | `routes.rs` | the rules and arms that a link had when it was clicked |
//! | `ranking.rs` | finding the top links |
//! | `raw.rs` | counting rows of `click_events`, where no rollup can answer |

pub mod backlog;
mod changes;
pub mod counting;

pub mod erase;
pub mod feed_index;
mod members;
mod moves;
mod packed;
mod ranking;
mod raw;
pub mod regroup;
mod repair;
mod rollups;
pub mod routes;
mod tally;
mod totals;
mod visitors;

use std::{collections::BTreeMap, ops::Range};

pub use members::Members;
pub use tally::{Tally, Unnamed};
use tokio_postgres::{Client, Error};
pub use totals::SHOWN_SOURCE;
use uuid::Uuid;
pub use visitors::prune as prune_visitors;

use self::{
    raw::{RowSet, Rows},
    rollups::{Cover, Scope},
    tally::Change,
};
use super::Transaction;
pub use super::counts::{Counts, Dimension, Quarter};
use crate::link::Moment;

/// Which links a report is about.
#[derive(Debug, Clone)]
pub enum Subject {
    All,
    Link(Uuid),
    /// The links of these domains, or only those of them with a [folded](crate::link::text::fold) tag.
    Domains {
        hosts: Vec<String>,
        tag: Option<String>,
    },
}

impl Subject {
    fn scopes(&self) -> Vec<Scope> {
        match self {
            Self::All => vec![Scope::ALL],
            Self::Link(id) => vec![Scope::link(*id)],
            Self::Domains { hosts, tag } => {
                let domains = hosts.iter().map(|host| Scope::domain(host));
                domains.map(|domain| tag.as_ref().map_or(domain, |tag| domain.tag(tag))).collect()
            }
        }
    }
}

/// Makes other writers of clicks and rollups wait until the transaction ends. With one writer at a
/// time, positions rise in commit order, and a rollup can be read, added to and written back.
pub async fn lock(transaction: &Client) -> Result<(), Error> {
    // The writers' statements look costly to Postgres, which would take longer to compile than to run them.
    transaction
        .batch_execute("SET LOCAL jit = off; SELECT pg_advisory_xact_lock(x'686f7064'::int, 5)")
        .await
}

/// Makes the holder of the [`lock`] give up soon on any other lock, since all clicks wait with it.
pub async fn wait_only_briefly(transaction: &Client) -> Result<(), Error> {
    transaction.batch_execute("SET LOCAL lock_timeout = '100ms'").await
}

/// Does work on a tally without holding up the other calls, which share the caller's thread.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("work on a tally does not panic")
}

/// Reads one subject's counts, in a transaction that sees a single snapshot. It takes no lock.
pub struct Reader<'a> {
    transaction: &'a Transaction<'a>,
    subject: Subject,
    members: Members,
    /// The copies whose rollups are still to be [moved](moves) into or out of the subject's.
    unfinished: BTreeMap<Change, Vec<Scope>>,
    has_rollups: bool,
    /// Some stored clicks are still to be added to the rollups.
    has_backlog: bool,
}

impl<'a> Reader<'a> {
    pub async fn new(transaction: &'a Transaction<'a>, subject: Subject) -> Result<Self, Error> {
        // More memory lets Postgres group clicks without going to disk, and JIT compilation would
        // cost more than it saves.
        transaction.batch_execute("SET LOCAL work_mem = '128MB'; SET LOCAL jit = off").await?;
        let has_rollups = transaction.schema.report_sql().has_rollups;
        let has_backlog = has_rollups && backlog::has_backlog(transaction).await?;
        let (mut members, mut unfinished) = (Members::default(), BTreeMap::new());
        if let Subject::Domains { hosts, tag } = &subject {
            members = Members::new(hosts.clone(), tag.clone());
            if has_rollups {
                members.find_exceptions(transaction).await?;
                unfinished = moves::unfinished(transaction, &subject.scopes()).await?;
            }
        }
        Ok(Self { transaction, subject, members, unfinished, has_rollups, has_backlog })
    }

    /// False on a schema that is not hopd's own.
    pub fn has_rollups(&self) -> bool {
        self.has_rollups
    }

    pub async fn tally(
        &self,
        period: &Range<Moment>,
        dimensions: &[Dimension],
    ) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        if !self.has_rollups {
            self.rows(period, RowSet::All).add_to(&mut tally, dimensions).await?;
            return Ok(tally);
        }
        let cover = Cover::of(period);
        // All additions come first, so that no value is dropped for being low only for a while.
        let mut changes = self.members.changes(&self.subject.scopes());
        changes.extend(self.unfinished.iter().map(|(&change, it)| (it.clone(), change)));
        changes.sort_by_key(|it| it.1);
        for (scopes, change) in &changes {
            cover.add_to(&mut tally, self.transaction, (scopes, *change), dimensions).await?;
        }
        if changes.iter().any(|(scopes, change)| *change != Change::Add && !scopes.is_empty()) {
            let settle = move || {
                tally.settle();
                tally
            };
            tally = off_thread(settle).await;
        }
        for edge in &cover.edges {
            self.rows(edge, RowSet::RolledUp).add_to(&mut tally, dimensions).await?;
        }
        if self.has_backlog {
            self.rows(period, RowSet::Backlog).add_to(&mut tally, dimensions).await?;
        }
        Ok(tally)
    }

    /// The links with the most clicks by people. Each is named by the source that it had when it
    /// was last clicked.
    pub async fn top_links(
        &self,
        period: &Range<Moment>,
        limit: usize,
    ) -> Result<Vec<(String, Counts)>, Error> {
        if self.has_rollups && !self.has_backlog {
            ranking::top_links(self.transaction, &self.subject, &self.members, period, limit).await
        } else {
            self.rows(period, RowSet::All).top_links(limit, self.has_rollups).await
        }
    }

    fn rows<'r>(&'r self, period: &'r Range<Moment>, set: RowSet) -> Rows<'r> {
        Rows {
            transaction: self.transaction,
            subject: &self.subject,
            members: &self.members,
            period,
            set,
        }
    }
}

/// A row whose first three columns are a link's name, its clicks and its bots.
fn ranked_link(row: &tokio_postgres::Row) -> Result<(String, Counts), Error> {
    Ok((
        row.try_get(0)?,
        Counts { clicks: row.try_get(1)?, bots: row.try_get(2)?, ..Counts::default() },
    ))
}
