//! The one query on the miss path.

use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use tracing::warn;

use super::LinkRow;
use crate::{link::StoredKey, store::Position};

/// The `LIMIT` keeps the plan an index probe for each key, whatever the statistics say.
const SQL: &str = "
    SELECT (SELECT coalesce(max(position), 0) FROM hopd_changes), found.n, found.link
    FROM (SELECT) AS always_one_row LEFT JOIN (
        SELECT wanted.n, row_to_json(l) AS link
        FROM unnest($1, $2) WITH ORDINALITY wanted(domain_id, key, n), LATERAL (
            SELECT id, primary_url, redirect_status, status, starts_at, expires_at, expired_url,
                   forward_query, forward_path,
                   CASE WHEN forward_path AND right(lookup_key, 1) <> '/' THEN NOT EXISTS (
                       SELECT FROM links below WHERE below.domain_id = own.domain_id
                       AND below.lookup_key >= own.lookup_key || '/'
                       AND below.lookup_key < own.lookup_key || '0') ELSE false END AS covers_subtree
            FROM links own WHERE domain_id = wanted.domain_id AND lookup_key = wanted.key LIMIT 1) l
    ) found ON true";

/// Each key's payload, and the position of the state that they were all read in.
pub async fn payloads(
    client: &Client,
    keys: &[&StoredKey],
) -> Result<(Position, Vec<Vec<u8>>), Error> {
    let (domains, paths): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| key.parts().unwrap_or_default()).unzip();
    let rows = client
        .query_typed(SQL, &[(&domains, Type::UUID_ARRAY), (&paths, Type::TEXT_ARRAY)])
        .await?;
    let (mut position, mut payloads) = (Position::default(), vec![Vec::new(); keys.len()]);
    for row in rows {
        position = Position(row.try_get(0)?);
        if let Some(ordinal) = row.try_get::<_, Option<i64>>(1)? {
            let (at, Json::<LinkRow>(link)) = (ordinal as usize - 1, row.try_get(2)?);
            payloads[at] = link.payload().unwrap_or_else(|why| {
                warn!(link = ?paths[at], "not served: {why}");
                link.unservable_payload()
            });
        }
    }
    Ok((position, payloads))
}
