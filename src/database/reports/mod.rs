//! The counts behind click reports.
//!
//! On hopd's own schema, each batch of clicks is added to rollups in the transaction that stores
//! it. A rollup is the [`Tally`] of one scope in one quarter of an hour or one UTC day. A scope is
//! a link, a domain, a tag on a domain, or everything.
//!
//! | File | Job |
//! | --- | --- |
//! | `counting.rs`, `visitors.rs` | adding clicks to the rollups |
//! | `totals.rs` | adding them to their links' totals |
//! | `backlog.rs` | counting clicks that were stored without that |
//! | `regroup.rs` | moving a link's counts when its domain or tags change, and erasing a domain's |
//! | `rollups.rs` | the table itself |
//! | `ranking.rs` | finding the top links |
//! | `raw.rs` | counting rows of `click_events`, where no rollup can answer |

pub mod backlog;
pub mod counting;
mod ranking;
mod raw;
pub mod regroup;
mod rollups;
mod tally;
pub mod totals;
mod visitors;

use std::{convert::identity, ops::Range};

pub use tally::{Counts, Dimension, OTHER, Quarter, Tally};
use tokio_postgres::{Client, Error};
use uuid::Uuid;
pub use visitors::prune as prune_visitors;

use self::{
    raw::{RowSet, Rows},
    rollups::{Cover, Scope},
};
use super::{Transaction, native::migrations};
use crate::link::Moment;

/// Which links a report is about.
#[derive(Debug, Clone)]
pub enum Subject {
    All,
    Link(Uuid),
    /// The links of these domains, or only those of them with a tag.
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

    fn hosts_and_tag(&self) -> (Option<&[String]>, Option<&str>) {
        match self {
            Self::Domains { hosts, tag } => (Some(hosts), tag.as_deref()),
            _ => (None, None),
        }
    }
}

/// Makes other writers of clicks and rollups wait until the transaction ends. With one writer at a
/// time, positions rise in commit order, and a rollup can be read, added to and written back.
pub async fn lock(transaction: &Client) -> Result<(), Error> {
    transaction.batch_execute("SELECT pg_advisory_xact_lock(x'686f7064'::int, 5)").await
}

/// Reads one subject's counts, in a transaction that sees a single snapshot.
pub struct Reader<'a> {
    transaction: &'a Transaction<'a>,
    subject: Subject,
    has_rollups: bool,
    /// Some stored clicks are still to be added to the rollups.
    has_backlog: bool,
}

impl<'a> Reader<'a> {
    pub async fn new(transaction: &'a Transaction<'a>, subject: Subject) -> Result<Self, Error> {
        // More memory lets Postgres group clicks without going to disk, and JIT compilation would
        // cost more than it saves.
        transaction.batch_execute("SET LOCAL work_mem = '128MB'; SET LOCAL jit = off").await?;
        let has_rollups = migrations::is_current(transaction).await?;
        let has_backlog = has_rollups && backlog::has_backlog(transaction).await?;
        Ok(Self { transaction, subject, has_rollups, has_backlog })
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
        for row in cover.read(self.transaction, &self.subject.scopes()).await? {
            tally.add_packed(row.try_get(0)?, identity, |it| dimensions.contains(&it));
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
        match self.has_rollups && !self.has_backlog {
            true => ranking::top_links(self.transaction, &self.subject, period, limit).await,
            false => self.rows(period, RowSet::All).top_links(limit).await,
        }
    }

    fn rows<'r>(&'r self, period: &'r Range<Moment>, set: RowSet) -> Rows<'r> {
        Rows { transaction: self.transaction, subject: &self.subject, period, set }
    }
}

/// A row whose first three columns are a link's name, its clicks and its bots.
fn ranked_link(row: &tokio_postgres::Row) -> Result<(String, Counts), Error> {
    Ok((
        row.try_get(0)?,
        Counts { clicks: row.try_get(1)?, bots: row.try_get(2)?, ..Counts::default() },
    ))
}
