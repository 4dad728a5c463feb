//! How far replicas store clicks. Counting a segment holds the lock on the rollups for some twenty round
//! trips. So a far replica only puts the segment in a table, which takes one round trip and no shared
//! lock, and the [nearest](crate::database::native::nearest) replica counts it.

use std::time::Duration;

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::batch::{lock_segment, timeouts};
use crate::database::{
    native::nearest::{self, Job},
    postgres::{Connection, params},
};

/// A far replica leaves a segment this long, in which any nearer one takes it.
const LEFT_FOR_NEARER: Duration = Duration::from_secs(3);
/// A batch takes no further segment once it has this much. A far replica needs larger ones to keep up.
const BATCH_BYTES: i64 = 4 << 20;
const FAR_BATCH_BYTES: i64 = 12 << 20;

pub enum HandedIn {
    Now,
    Before,
    /// Part of the segment may be stored already, so the rest has to be stored in the same way.
    Refused,
}

/// `released` is an earlier segment that can never be sent again.
pub async fn hand_in(
    connection: &Connection,
    id: Uuid,
    released: Option<Uuid>,
    segment: &[u8],
) -> anyhow::Result<HandedIn> {
    let (client, mut timeouts) = (&connection.client, timeouts());
    timeouts.statement += connection.round_trip().to_carry(segment.len());
    let sql = "WITH release AS (UPDATE hopd_click_batches SET released_at = now() WHERE id = $2),
            begun AS (SELECT FROM hopd_unfinished_batches WHERE id = $1),
            new AS (INSERT INTO hopd_click_batches SELECT $1 WHERE NOT EXISTS (TABLE begun) ON CONFLICT (id) DO NOTHING RETURNING id),
            put AS (INSERT INTO hopd_click_inbox (id, segment) SELECT id, $3 FROM new)
        SELECT EXISTS (TABLE begun) AS is_begun, EXISTS (TABLE new) AS is_new";
    let parameters = params![id, released, segment];
    let put = async {
        tokio::try_join!(biased; lock_segment(client, id), client.query_typed_one(sql, &parameters))
    };
    let ((), row) = connection.within(timeouts.statement, timeouts.around(client, put)).await?;
    Ok(match (row.try_get(0)?, row.try_get(1)?) {
        (true, _) => HandedIn::Refused,
        (_, true) => HandedIn::Now,
        _ => HandedIn::Before,
    })
}

/// Segments that are stored together, always in this order.
pub struct Taken {
    pub batch: Uuid,
    pub segments: Vec<Vec<u8>>,
}

/// Returns the inbox's size in bytes, and its oldest segments if there are any for this replica. Unless
/// they are [removed](remove), they are due again after 10 s, behind those that have arrived meanwhile.
pub async fn take(connection: &Connection) -> anyhow::Result<(u64, Option<Taken>)> {
    let (round_trip, limit) = (connection.round_trip(), timeouts().statement);
    let sql = "SELECT coalesce(sum(octet_length(segment)), 0), count(*) FILTER (WHERE due_at <= now() - $1 * interval '1 ms') > 0
        FROM hopd_click_inbox";
    let waited = if round_trip.is_far() { LEFT_FOR_NEARER.as_millis() as i64 } else { 0 };
    let row =
        connection.within(limit, connection.client.query_typed_one(sql, &params![waited])).await?;
    let (bytes, is_due): (i64, bool) = (row.try_get(0)?, row.try_get(1)?);
    let limit = limit + round_trip.to_carry(FAR_BATCH_BYTES as usize);
    let taken =
        if is_due { connection.within(limit, mark_and_read(connection)).await? } else { None };
    Ok((bytes.unsigned_abs(), taken))
}

async fn mark_and_read(connection: &Connection) -> Result<Option<Taken>, Error> {
    let (client, is_far) = (&connection.client, connection.round_trip().is_far());
    if !nearest::claim(connection, Job::Inbox).await? {
        return Ok(None);
    }
    let mark = "WITH due AS (SELECT id, batch, due_at, octet_length(segment) AS bytes FROM hopd_click_inbox WHERE due_at <= now()),
            alike AS (SELECT *, sum(bytes) OVER (ORDER BY due_at, id) - bytes AS start FROM due
                      WHERE batch IS NOT DISTINCT FROM (SELECT batch FROM due ORDER BY due_at LIMIT 1))
        UPDATE hopd_click_inbox SET batch = coalesce(batch, $1), due_at = now() + interval '10 s'
        WHERE id IN (SELECT id FROM alike WHERE batch IS NOT NULL OR start < $2) RETURNING batch";
    let (new, bytes) = (Uuid::new_v4(), if is_far { FAR_BATCH_BYTES } else { BATCH_BYTES });
    let parameters = params![new, bytes];
    let marked = async {
        let alone = client.batch_execute("SELECT pg_advisory_xact_lock(x'686f7064'::int, 7)");
        tokio::try_join!(biased; alone, client.query_typed(mark, &parameters))
    };
    let ((), rows) = timeouts().around(client, marked).await?;
    let Some(batch) = rows.first().map(|row| row.try_get(0)).transpose()? else { return Ok(None) };
    let read = "SELECT segment FROM hopd_click_inbox WHERE batch = $1 ORDER BY id";
    let rows = client.query_typed(read, &params![batch]).await?;
    let segments = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<_>, _>>()?;
    Ok((!segments.is_empty()).then_some(Taken { batch, segments }))
}

/// Call this once the batch is stored.
pub async fn remove(client: &Client, batch: Uuid) -> Result<(), Error> {
    let sql = "WITH stored AS (UPDATE hopd_click_batches SET released_at = now() WHERE id = $1 RETURNING id)
        DELETE FROM hopd_click_inbox WHERE batch IN (TABLE stored)";
    timeouts().around(client, client.execute_typed(sql, &params![batch])).await.map(drop)
}
