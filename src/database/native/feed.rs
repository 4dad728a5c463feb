//! Stored clicks in the order of their positions. A click that is committed later always has a
//! higher position, so a reader that goes on from the last one that it saw misses none.

use serde_json::Value;
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};

/// The clicks after a position, each with its own. With `hosts`, only those on these domains.
pub async fn after(
    client: &Client,
    position: i64,
    hosts: Option<&[String]>,
    limit: usize,
) -> Result<Vec<(i64, Value)>, Error> {
    let sql = format!(
        "SELECT position, json_build_object('id', id, 'at', to_char(occurred_at AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"'),
             'source', source, 'link_id', link_id, 'status', status, 'served_by', served_by,
             'visitor_hash', encode(visitor_hash, 'hex'), 'is_bot', is_bot, 'country', country, 'device', device,
             'browser', browser, 'os', os, 'language', language, 'referrer_host', referrer_host,
             'utm_source', utm_source, 'utm_medium', utm_medium, 'utm_campaign', utm_campaign, 'latency_us', latency_us)
         FROM (SELECT * FROM click_events LEFT JOIN link_click_totals USING (link_id)
               WHERE position > $1 AND ($2 IS NULL OR host = ANY ($2)) ORDER BY position LIMIT {limit}) page ORDER BY position"
    );
    let rows =
        client.query_typed(&sql, &[(&position, Type::INT8), (&hosts, Type::TEXT_ARRAY)]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, Json<_>>(1)?.0))).collect()
}

pub async fn newest_position(client: &Client) -> Result<i64, Error> {
    client
        .query_typed_one("SELECT coalesce(max(position), 0) FROM click_events", &[])
        .await?
        .try_get(0)
}
