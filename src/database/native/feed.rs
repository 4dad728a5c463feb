//! Stored clicks in the order of their positions. A click that is committed later always has a
//! higher position, so a reader that goes on from the last one that it saw misses none.

use serde_json::Value;
use tokio_postgres::{Client, Error, types::Json};

use crate::database::{
    postgres::params,
    reports::{Members, SHOWN_SOURCE, feed_index},
};

/// The clicks after a position, each with its own. With `hosts`, only those of the links that are on
/// these domains now. This takes no lock.
pub async fn after(
    client: &Client,
    mut position: i64,
    hosts: Option<&[String]>,
    limit: usize,
) -> Result<Vec<(i64, Value)>, Error> {
    // Compiling a query would take longer than reading a page.
    client.batch_execute("SET LOCAL jit = off").await?;
    let mut members = Members::default();
    if let Some(hosts) = hosts {
        members = Members::new(hosts.to_vec(), None);
        members.find_exceptions(client).await?;
    }
    let mut clicks = Vec::new();
    while clicks.len() < limit {
        let positions = feed_index::positions_after(client, &members, position, limit).await?;
        clicks.extend(at(client, &members, &positions).await?);
        let Some(&last) = positions.get(limit - 1) else { break };
        position = last;
    }
    clicks.truncate(limit);
    Ok(clicks)
}

async fn at(
    client: &Client,
    members: &Members,
    positions: &[i64],
) -> Result<Vec<(i64, Value)>, Error> {
    let sql = format!(
        "SELECT position, json_build_object('id', id, 'at', to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"'),
             'source', {SHOWN_SOURCE}, 'link_id', link_id, 'status', status, 'served_by', served_by,
             'visitor_hash', encode(visitor_hash, 'hex'), 'is_bot', is_bot, 'country', country, 'device', device,
             'browser', browser, 'os', os, 'language', language, 'referrer_host', referrer_host,
             'utm_source', utm_source, 'utm_medium', utm_medium, 'utm_campaign', utm_campaign, 'latency_us', latency_us)
         FROM (SELECT * FROM click_events WHERE position = ANY ($1) AND position IS NOT NULL OFFSET 0) c
         LEFT JOIN LATERAL (SELECT * FROM link_click_totals WHERE link_id = c.link_id LIMIT 1) t USING (link_id)
         WHERE {} ORDER BY position",
        Members::condition(2)
    );
    let parameters = [&params![positions][..], &members.parameters()].concat();
    let rows = client.query_typed(&sql, &parameters).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, Json<_>>(1)?.0))).collect()
}

pub async fn newest_position(client: &Client) -> Result<i64, Error> {
    client
        .query_typed_one("SELECT coalesce(max(position), 0) FROM click_events", &[])
        .await?
        .try_get(0)
}
