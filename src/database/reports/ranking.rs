//! Finds the links with the most clicks in a period, without adding up every link.
//!
//! A link cannot have more clicks in the period than it has in all. So links are tried in the order
//! of their totals, until the next total is too low to reach the list.

use std::{cmp::Reverse, ops::Range};

use tokio_postgres::{Client, Error};

use super::{Counts, Members, Subject, ranked_link, rollups::Cover, totals::SHOWN_SOURCE};
use crate::{database::postgres::params, link::Moment};

pub(super) async fn top_links(
    client: &Client,
    subject: &Subject,
    members: &Members,
    period: &Range<Moment>,
    limit: usize,
) -> Result<Vec<(String, Counts)>, Error> {
    let cover = Cover::of(period);
    let edges = cover.edges.iter().map(|it| (it.start.timestamp(), it.end.timestamp()));
    let (edge_starts, edge_ends): (Vec<_>, Vec<_>) = edges.collect();
    let since = period.start.timestamp();
    let link = if let Subject::Link(id) = subject { Some(id) } else { None };
    let sql = format!(
        "SELECT {SHOWN_SOURCE}, clicks, bots, tried FROM (
         SELECT scope AS link_id, host, source, coalesce(clicks, 0) AS clicks, coalesce(bots, 0) AS bots, count(*) OVER () AS tried FROM (
             SELECT link_id AS scope, host, source FROM link_click_totals
             WHERE rolled_up > $8 AND last_click_at >= $6 AND ($7 IS NULL OR link_id = $7) AND {}
             ORDER BY rolled_up DESC, link_id DESC OFFSET $9 LIMIT $10) wanted,
         LATERAL (SELECT sum(clicks)::bigint AS clicks, sum(bots)::bigint AS bots FROM (
             SELECT clicks, bots FROM {}
             UNION ALL SELECT (NOT is_bot)::int, is_bot::int FROM unnest($4, $5) edge(starts_at, ends_at), LATERAL (
                 SELECT is_bot FROM click_events WHERE link_id = wanted.scope
                     AND occurred_at >= edge.starts_at AND occurred_at < edge.ends_at OFFSET 0) c) parts) sums
         ORDER BY 4 DESC, 5 DESC LIMIT {limit}) t",
        Members::condition(11),
        Cover::rows_of("click_rollups")
    );
    let (mut top, mut tried, mut batch) = (Vec::<(String, Counts)>::new(), 0_i64, limit as i64);
    loop {
        let to_beat = top.get(limit - 1).map_or(-1, |(_, counts)| counts.clicks);
        let mut parameters = cover.parameters();
        parameters.extend(params![edge_starts, edge_ends, since, link, to_beat, tried, batch]);
        parameters.extend(members.parameters());
        let rows = client.query_typed(&sql, &parameters).await?;
        top.extend(rows.iter().map(ranked_link).collect::<Result<Vec<_>, _>>()?);
        top.retain(|(_, counts)| !counts.is_empty());
        top.sort_by_key(|(_, counts)| Reverse((counts.clicks, counts.bots)));
        top.truncate(limit);
        if rows.first().map_or(Ok(0), |row| row.try_get::<_, i64>(3))? < batch {
            return Ok(top);
        }
        (tried, batch) = (tried + batch, batch * 8);
    }
}
