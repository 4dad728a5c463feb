//! The queue of edited links that the background has to catch up with. Triggers fill it, with up
//! to 2,000 links in a row.

use tokio_postgres::{Client, Error, types::Type};
use uuid::Uuid;

/// How many rows are read at once, if they are those of small edits.
const MAX_ROWS: usize = 200;
/// No further row is taken once there are this many links.
const TAKEN_LINKS: usize = 2000;
/// A search reads up to this many waiting links directly. One bulk call adds fewer.
const FEW_LINKS: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Job {
    Search,
    Regroup,
}

impl Job {
    fn name(self) -> &'static str {
        ["search", "regroup"][self as usize]
    }
}

pub async fn has_any(client: &Client, job: Job) -> Result<bool, Error> {
    let sql = "SELECT FROM hopd_pending_links WHERE job = $1 LIMIT 1";
    Ok(client.execute_typed(sql, &[(&job.name(), Type::TEXT)]).await? > 0)
}

/// The oldest rows of the job `$1`, until they hold enough links.
fn oldest(enough: usize) -> String {
    format!(
        "SELECT id FROM (
             SELECT id, sum(cardinality(link_ids)) OVER (ORDER BY id) - cardinality(link_ids) AS before
             FROM hopd_pending_links WHERE job = $1 ORDER BY id LIMIT {MAX_ROWS}) rows
         WHERE before < {enough}"
    )
}

/// Removes the links that have waited longest. The caller holds a lock that makes it the job's only taker.
pub async fn take(transaction: &Client, job: Job) -> Result<Vec<Uuid>, Error> {
    let sql = format!(
        "WITH taken AS (DELETE FROM hopd_pending_links WHERE id IN ({}) RETURNING link_ids)
         SELECT ARRAY(SELECT DISTINCT unnest(link_ids) FROM taken ORDER BY 1)",
        oldest(TAKEN_LINKS)
    );
    transaction.query_typed_one(&sql, &[(&job.name(), Type::TEXT)]).await?.try_get(0)
}

/// All the links that are waiting, or `None` if there are many.
pub async fn few(client: &Client, job: Job) -> Result<Option<Vec<Uuid>>, Error> {
    let sql = format!(
        "WITH oldest AS ({})
         SELECT CASE WHEN NOT EXISTS (SELECT FROM hopd_pending_links WHERE job = $1 AND id NOT IN (TABLE oldest))
             THEN ARRAY(SELECT unnest(link_ids) FROM hopd_pending_links JOIN oldest USING (id)) END",
        oldest(FEW_LINKS)
    );
    client.query_typed_one(&sql, &[(&job.name(), Type::TEXT)]).await?.try_get(0)
}
