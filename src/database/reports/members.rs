//! Which links a reader of some domains, or of a tag on them, is to see.
//!
//! The totals say where each link is counted. That lags behind an edit until the link is
//! [regrouped](super::regroup), which needs a lock. A reader makes up the difference by itself.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    rollups::{Parameters, Scope},
    tally::Change,
};
use crate::database::postgres::params;

/// By default, all links.
#[derive(Default)]
pub struct Members {
    hosts: Option<Vec<String>>,
    tag: Option<String>,
    /// Members that are not counted as such yet, and links that still are though they have left.
    pub(super) joined: Vec<Uuid>,
    left: Vec<Uuid>,
    /// Links that are counted under the tag, but have too many to be in its rollups.
    apart: Vec<Uuid>,
}

impl Members {
    pub fn new(hosts: Vec<String>, tag: Option<String>) -> Self {
        Self { hosts: Some(hosts), tag, ..Self::default() }
    }

    /// Finds the links for which the rollups of the domains, or of the tag, are not enough.
    pub async fn find_exceptions(&mut self, client: &Client) -> Result<(), Error> {
        let sql = "WITH waiting AS (
                SELECT link_id, t.host = ANY ($1) AND ($2 IS NULL OR $2 = ANY (t.tags)) IS TRUE AS was_member,
                    coalesce(g.host, t.host) = ANY ($1) AND ($2 IS NULL OR $2 = ANY (hopd_fold_all(coalesce(g.tags, t.tags)))) AS is_member
                FROM link_click_totals t LEFT JOIN hopd_link_groups(link_id) g ON true
                WHERE link_id IN (SELECT unnest(link_ids) FROM hopd_pending_links WHERE job = 'regroup'))
            SELECT ARRAY(SELECT link_id FROM waiting WHERE is_member > was_member ORDER BY 1),
                ARRAY(SELECT link_id FROM waiting WHERE is_member < was_member ORDER BY 1),
                ARRAY(SELECT link_id FROM link_click_totals WHERE has_many_tags AND host = ANY ($1) AND $2 = ANY (tags) ORDER BY 1)";
        let row = client.query_typed_one(sql, &self.parameters()[..2]).await?;
        (self.joined, self.left, self.apart) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        Ok(())
    }

    /// Whether a row of `link_click_totals` is a member's. [`parameters`](Self::parameters) are
    /// numbered from `first`.
    pub fn condition(first: usize) -> String {
        let [hosts, tag, joined, left] = [0, 1, 2, 3].map(|n| format!("${}", first + n));
        format!(
            "({hosts} IS NULL OR (cardinality({joined}) > 0 AND link_id = ANY ({joined}))
              OR (host = ANY ({hosts}) AND ({tag} IS NULL OR {tag} = ANY (tags)) AND link_id <> ALL ({left})))"
        )
    }

    /// The hosts and the tag come first.
    pub fn parameters(&self) -> Parameters<'_> {
        params![self.hosts, self.tag, self.joined, self.left].into()
    }

    pub(super) fn hosts(&self) -> Option<&[String]> {
        self.hosts.as_deref()
    }

    /// The scopes that make up the members' counts, given those of the domains or of the tag.
    pub(super) fn changes(&self, groups: &[Scope]) -> Vec<(Vec<Scope>, Change)> {
        let apart = self.apart.iter().filter(|id| self.left.binary_search(id).is_err());
        let added = self.joined.iter().chain(apart).copied().map(Scope::link);
        let counted = self.left.iter().filter(|id| self.apart.binary_search(id).is_err());
        let change = if self.tag.is_some() { Change::Subtract } else { Change::SubtractFromWider };
        vec![
            (groups.iter().copied().chain(added).collect(), Change::Add),
            (counted.copied().map(Scope::link).collect(), change),
        ]
    }
}
