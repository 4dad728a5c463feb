//! Moves counts between scopes. A report on a tag is about the links that have the tag now, so a
//! link's counts follow it when its tags or its domain change.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    feed_index,
    moves::{self, Moves},
    rollups::Scope,
    tally::Change,
    totals::Groups,
};
use crate::database::{
    pending::{self, Job},
    postgres::params,
};

/// No clicks are stored during a step, so it takes no further link once it has this much to move or copy.
/// A click counts once for each of its scopes.
const WORK_PER_STEP: usize = 200_000;

/// Regroups some of the links that are waiting for it. Returns false if there were none.
pub async fn regroup_pending(transaction: &Client) -> Result<bool, Error> {
    if !pending::has_any(transaction, Job::Regroup).await? {
        return Ok(false);
    }
    super::lock(transaction).await?;
    super::wait_only_briefly(transaction).await?;
    if moves::finish_some(transaction).await? {
        return Ok(true);
    }
    let ids = one_step(transaction, &pending::take(transaction, Job::Regroup).await?).await?;
    let moves = regroup(transaction, &ids).await?;
    if !moves::begin(transaction, &moves).await? {
        // The queue is not empty until the moves are finished. By then these links need nothing more.
        let again = "INSERT INTO hopd_pending_links (job, link_ids) VALUES ('regroup', $1)";
        let links = Vec::from_iter(moves.keys().map(|it| it.0));
        transaction.execute_typed(again, &params![links]).await?;
    }
    Ok(true)
}

/// Returns the links for this step. The others that have clicks go to the end of the queue.
async fn one_step(transaction: &Client, ids: &[Uuid]) -> Result<Vec<Uuid>, Error> {
    let sql = format!(
        "WITH clicked AS (
             SELECT link_id, sum(work) OVER (ORDER BY work, link_id) - work < {WORK_PER_STEP} AS fits
             FROM link_click_totals, LATERAL (
                 SELECT greatest(click_count, rolled_up) * (3 + CASE WHEN has_many_tags THEN 0 ELSE cardinality(tags) END)) estimate(work)
             WHERE link_id = ANY ($1) AND host IS NOT NULL),
         later AS (
             INSERT INTO hopd_pending_links (job, link_ids)
             SELECT 'regroup', array_agg(link_id) FROM clicked WHERE NOT fits HAVING count(*) > 0)
         SELECT ARRAY(SELECT link_id FROM clicked WHERE fits IS NOT FALSE)"
    );
    transaction.query_typed_one(&sql, &params![ids]).await?.try_get(0)
}

/// Counts these links under their present domains and tags from now on. The caller holds the
/// [lock](super::lock), and has to move their earlier counts as the result says.
pub(super) async fn regroup(transaction: &Client, ids: &[Uuid]) -> Result<Moves, Error> {
    // A link that has moved to another domain must no longer be shown with its old host.
    let sql = format!(
        "UPDATE link_click_totals t SET host = fresh.host, tags = fresh.tags, has_many_tags = hopd_has_many_tags(fresh.tags),
             source = CASE WHEN t.host = fresh.host THEN t.source ELSE link.source END
         FROM link_click_totals was LEFT JOIN hopd_link_groups(was.link_id) link ON true,
             LATERAL (SELECT coalesce(link.host, was.host), hopd_fold_all(coalesce(link.tags, was.tags)) OFFSET 0) fresh(host, tags)
         WHERE was.link_id = ANY ($1) AND t.link_id = was.link_id AND was.host IS NOT NULL
             AND (was.host, was.tags, was.has_many_tags) IS DISTINCT FROM (fresh.host, fresh.tags, hopd_has_many_tags(fresh.tags))
         RETURNING t.link_id, {}, {}",
        Groups::columns("was"),
        Groups::columns("t")
    );
    let (mut moves, mut new_hosts) = (Moves::new(), Vec::new());
    for row in transaction.query_typed(&sql, &params![ids]).await? {
        let (id, old, new) = (row.try_get(0)?, Groups::read(&row, 1)?, Groups::read(&row, 3)?);
        let left = old.tags.iter().filter(|it| !new.tags.contains(it));
        let joined = new.tags.iter().filter(|it| !old.tags.contains(it));
        let mut changes = Vec::from_iter(left.map(|&it| (it, Change::Subtract)));
        changes.extend(joined.map(|&it| (it, Change::Add)));
        if old.domain != new.domain {
            changes.extend([(old.domain, Change::SubtractFromWider), (new.domain, Change::Add)]);
            new_hosts.push((id, old.host, new.host));
        }
        if !changes.is_empty() {
            moves.insert(Scope::link(id), changes);
        }
    }
    feed_index::move_links(transaction, new_hosts).await?;
    Ok(moves)
}
