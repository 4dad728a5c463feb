//! Moves counts between scopes. A report on a tag is about the links that have the tag now, so a
//! link's counts follow it when its tags or its domain change.

use std::{collections::HashMap, convert::identity};

use jiff::Timestamp;
use tokio_postgres::{Client, Error, types::Type};
use uuid::Uuid;

use super::{
    Counts,
    rollups::{Changes, Period, Scope},
};
use crate::database::{
    HOST_OF_SOURCE,
    native::pending::{self, Job},
};

const ROWS_PER_FETCH: usize = 2000;

type Adjust = fn(Counts) -> Counts;

fn leave(counts: Counts) -> Counts {
    counts.times(-1)
}

/// A link leaves its domain, or a domain leaves the whole. The wider scope counted each visitor once,
/// so it loses only the visitors whose first click was in the scope that leaves.
fn leave_wider(counts: Counts) -> Counts {
    leave(Counts { visitors: counts.wider_visitors, ..counts })
}

/// Regroups some of the links that are waiting for it. Returns false if there were none.
pub async fn regroup_pending(transaction: &Client) -> Result<bool, Error> {
    if !pending::has_any(transaction, Job::Regroup).await? {
        return Ok(false);
    }
    super::lock(transaction).await?;
    let ids = pending::take(transaction, Job::Regroup).await?;
    // A link that has moved to another domain must no longer be shown with its old host.
    let sql = "UPDATE link_click_totals t SET host = link.host, tags = link.tags,
            source = CASE WHEN t.host = link.host THEN t.source ELSE link.source END
        FROM link_click_totals old, hopd_link_groups(old.link_id) link
        WHERE old.link_id = ANY ($1) AND t.link_id = old.link_id AND (old.host, old.tags) <> (link.host, link.tags)
        RETURNING t.link_id, old.host, old.tags, t.host, t.tags";
    let mut moves = HashMap::new();
    for row in transaction.query_typed(sql, &[(&ids, Type::UUID_ARRAY)]).await? {
        let groups = |at: usize| {
            let domain = Scope::domain(row.try_get(at)?);
            Ok::<_, Error>([vec![domain], domain.tags(&row.try_get::<_, Vec<_>>(at + 1)?)].concat())
        };
        let (old, new) = (groups(1)?, groups(3)?);
        let left = old
            .iter()
            .filter(|it| !new.contains(it))
            .map(|&scope| (scope, if scope == old[0] { leave_wider } else { leave } as Adjust));
        let joined =
            new.iter().filter(|it| !old.contains(it)).map(|&scope| (scope, identity as Adjust));
        moves.insert(row.try_get(0)?, left.chain(joined).collect());
    }
    transfer(transaction, &moves).await?;
    Ok(true)
}

/// Deletes the clicks, totals and rollups of a domain's links, and of the entries in files that
/// name its host. The caller holds the [lock](super::lock), and nothing is left to regroup.
pub async fn erase(transaction: &Client, host: &str) -> Result<(), Error> {
    let domain = Scope::domain(host);
    transfer(transaction, &[(domain.0, vec![(Scope::ALL, leave_wider as Adjust)])].into()).await?;
    let host = (&host as _, Type::TEXT);
    let tags = "SELECT ARRAY(SELECT DISTINCT unnest(tags) FROM link_click_totals WHERE host = $1)";
    let tags = transaction.query_typed_one(tags, std::slice::from_ref(&host)).await?;
    let groups = domain.tags(&tags.try_get::<_, Vec<_>>(0)?).into_iter().chain([domain]);
    let groups = Vec::from_iter(groups.map(|it| it.0));
    // A link has no host in its totals until one of its clicks has been rolled up.
    let sql = format!("WITH totals AS (
            DELETE FROM link_click_totals t WHERE $1 = coalesce(host, (SELECT g.host FROM hopd_link_groups(link_id) g), {HOST_OF_SOURCE})
            RETURNING link_id),
        clicks AS (DELETE FROM click_events WHERE link_id IN (SELECT * FROM totals))
        DELETE FROM click_rollups WHERE scope IN (SELECT * FROM totals UNION ALL SELECT unnest($2))");
    transaction.execute_typed(&sql, &[host, (&groups, Type::UUID_ARRAY)]).await.map(drop)
}

/// Adds every rollup of each scope in `moves` to other scopes, with its counts changed as given.
async fn transfer(
    transaction: &Client,
    moves: &HashMap<Uuid, Vec<(Scope, Adjust)>>,
) -> Result<(), Error> {
    let open = "DECLARE moved NO SCROLL CURSOR FOR SELECT scope, minutes, starts_at, tally FROM click_rollups WHERE scope = ANY ($1)";
    transaction.execute_typed(open, &[(&Vec::from_iter(moves.keys()), Type::UUID_ARRAY)]).await?;
    let mut changes = Changes::default();
    loop {
        let rows =
            transaction.query_typed(&format!("FETCH {ROWS_PER_FETCH} FROM moved"), &[]).await?;
        for row in &rows {
            let period =
                Period { minutes: row.try_get(1)?, start: row.try_get::<_, Timestamp>(2)?.into() };
            for &(scope, change) in &moves[&row.try_get(0)?] {
                changes.to(scope, period).add_packed(row.try_get(3)?, change, |_| true);
            }
        }
        if rows.len() < ROWS_PER_FETCH {
            transaction.batch_execute("CLOSE moved").await?;
            return changes.write(transaction).await;
        }
        changes.write_if_many(transaction).await?;
    }
}
