//! The queue of edited links that the background has to catch up with. Triggers fill it, with up
//! to 2,000 links in a row.
//!
//! If a batch fails, it is split, and each piece is tried by itself. So a link that cannot be done
//! ends up alone in its row, where it is tried once a minute and holds up no other.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use crate::database::postgres::params;

/// How many rows are read at once, if they are those of small edits.
const MAX_ROWS: usize = 200;
/// No further row is taken once there are this many links.
const TAKEN_LINKS: usize = 2000;
/// A search reads up to this many waiting links directly. One bulk call adds fewer.
const FEW_LINKS: usize = 20_000;

/// How many pieces a batch is split into when it fails.
const PIECES: usize = 8;

#[derive(Debug, Clone, Copy)]
pub enum Job {
    Search,
    Regroup,
}

impl Job {
    fn name(self) -> &'static str {
        ["search", "regroup"][self as usize]
    }
}

/// Whether there is anything to [`take`].
pub async fn has_any(client: &Client, job: Job) -> Result<bool, Error> {
    let sql =
        "SELECT FROM hopd_pending_links WHERE job = $1 AND (retry_at > now()) IS NOT TRUE LIMIT 1";
    Ok(client.execute_typed(sql, &params![job.name()]).await? > 0)
}

/// The oldest rows of the job `$1` that meet `condition`, until they hold enough links.
fn oldest(condition: &str, enough: usize) -> String {
    format!(
        "SELECT id FROM (
             SELECT id, sum(cardinality(link_ids)) OVER (ORDER BY id) - cardinality(link_ids) AS before
             FROM hopd_pending_links WHERE job = $1 AND {condition} ORDER BY id LIMIT {MAX_ROWS}) rows
         WHERE before < {enough}"
    )
}

/// Removes the links that have waited longest, or else one piece of a batch that has failed. The
/// caller holds a lock that makes it the job's only taker.
pub async fn take(transaction: &Client, job: Job) -> Result<Vec<Uuid>, Error> {
    let sql = format!(
        "WITH fresh AS ({}),
         retried AS (SELECT id FROM hopd_pending_links WHERE job = $1 AND retry_at <= now()
                     AND NOT EXISTS (TABLE fresh) ORDER BY retry_at, id LIMIT 1),
         taken AS (DELETE FROM hopd_pending_links WHERE id IN (TABLE fresh UNION ALL TABLE retried) RETURNING link_ids)
         SELECT ARRAY(SELECT DISTINCT unnest(link_ids) FROM taken ORDER BY 1)",
        oldest("retry_at IS NULL", TAKEN_LINKS)
    );
    transaction.query_typed_one(&sql, &params![job.name()]).await?.try_get(0)
}

/// Splits the batch that [`take`] gives next, after it has failed. Returns its link if it has only one.
pub async fn set_aside(transaction: &Client, job: Job) -> Result<Option<Uuid>, Error> {
    let links = take(transaction, job).await?;
    let (size, alone) =
        (links.len().div_ceil(PIECES).max(1), links.first().filter(|_| links.len() == 1));
    let sql = format!(
        "INSERT INTO hopd_pending_links (job, link_ids, retry_at)
         SELECT $1, $2[start : start + {size} - 1], now() + (cardinality($2) = 1)::int * interval '1 minute'
         FROM generate_series(1, cardinality($2), {size}) start"
    );
    transaction.execute_typed(&sql, &params![job.name(), links]).await?;
    Ok(alone.copied())
}

/// All the links that are waiting, or `None` if there are many.
pub async fn few(client: &Client, job: Job) -> Result<Option<Vec<Uuid>>, Error> {
    let sql = format!(
        "WITH oldest AS ({})
         SELECT CASE WHEN NOT EXISTS (SELECT FROM hopd_pending_links WHERE job = $1 AND id NOT IN (TABLE oldest))
             THEN ARRAY(SELECT unnest(link_ids) FROM hopd_pending_links JOIN oldest USING (id)) END",
        oldest("true", FEW_LINKS)
    );
    client.query_typed_one(&sql, &params![job.name()]).await?.try_get(0)
}
