//! Counts the stored clicks that are not in the rollups yet.

use tokio_postgres::{Client, Error, Row};

use super::{
    Dimension,
    counting::{Countable, count},
    repair,
};
use crate::database::postgres::params;

/// A row takes about 2 KiB while it is counted, and no clicks are stored meanwhile.
const BACKLOG_ROWS_AT_ONCE: usize = 3000;
/// No report reaches other times, and jiff cannot hold them.
pub(super) const HAS_REPORTABLE_TIME: &str =
    "occurred_at BETWEEN '0001-01-01T00:00Z' AND '9999-12-30T00:00Z'";

/// Whether any stored click is missing from the rollups. Those are the clicks from before `hopd
/// migrate`, and any that are added by SQL.
pub async fn has_backlog(client: &Client) -> Result<bool, Error> {
    // The ordering makes Postgres use the partial index, whatever its statistics say.
    let sql = format!(
        "SELECT FROM click_events WHERE position IS NULL AND {HAS_REPORTABLE_TIME} ORDER BY occurred_at LIMIT 1"
    );
    Ok(client.execute_typed(&sql, &[]).await? > 0)
}

/// Whether [`count_backlog`] would find nothing to do.
pub async fn is_done(client: &Client) -> Result<bool, Error> {
    let (is_behind, needs_repair) =
        tokio::try_join!(has_backlog(client), repair::is_needed(client))?;
    Ok(!is_behind && !needs_repair)
}

/// Counts the oldest clicks of the backlog, or else some that need a [`repair`]. Returns false if
/// there were none.
pub async fn count_backlog(transaction: &Client) -> Result<bool, Error> {
    if !has_backlog(transaction).await? {
        return repair::repair_some(transaction).await;
    }
    super::lock(transaction).await?;
    let read = format!(
        "SELECT {}, address::text,
             coalesce((SELECT source FROM link_click_totals WHERE link_id = c.link_id), link_id::text) AS source
         FROM (SELECT ctid AS address, * FROM click_events WHERE position IS NULL AND {HAS_REPORTABLE_TIME}
               ORDER BY occurred_at LIMIT {BACKLOG_ROWS_AT_ONCE}) c",
        stored_columns()
    );
    let rows = transaction.query_typed(&read, &[]).await?;
    let clicks = rows.iter().map(stored_click).collect::<Result<Vec<_>, _>>()?;
    let counted = count(transaction, &clicks).await?;
    let (positions, firsts): (Vec<_>, Vec<_>) =
        counted.iter().map(|it| (it.position, it.first_visit)).collect();
    let addresses =
        rows.iter().map(|row| row.try_get("address")).collect::<Result<Vec<&str>, _>>()?;
    let times = Vec::from_iter(clicks.iter().map(|it| it.at.timestamp()));
    // Clicks have no key. A row's time gives its partition, and its address the row in that.
    let mark = "UPDATE click_events SET position = new.position, first_visit = new.first_visit
        FROM unnest($1::tid[], $2, $3, $4) new(address, at, position, first_visit)
        WHERE ctid = address AND occurred_at = at AND occurred_at BETWEEN $2[1] AND $2[cardinality($2)]";
    let columns = params![addresses, times, positions, firsts];
    Ok(transaction.execute_typed(mark, &columns).await? > 0)
}

/// What [`stored_click`] reads, apart from `source`. A row that was added by SQL may hold text of any length.
pub(super) fn stored_columns() -> String {
    format!(
        "{}, link_id, occurred_at, status, is_bot,
         CASE WHEN length(visitor_hash) > 32 THEN sha256(visitor_hash) ELSE visitor_hash END AS visitor_hash",
        Dimension::ALL.map(|(_, column)| counted_part(column)).join(", ")
    )
}

/// As much of a column as is counted. hopd's own clicks have no longer values.
pub(super) fn counted_part(column: &str) -> String {
    format!("left({column}, 256)")
}

pub(super) fn stored_click(row: &Row) -> Result<Countable<'_>, Error> {
    let mut values = [""; 10];
    for (index, value) in values.iter_mut().enumerate() {
        *value = row.try_get::<_, Option<_>>(index)?.unwrap_or_default();
    }
    Ok(Countable {
        link: row.try_get("link_id")?,
        source: row.try_get("source")?,
        is_stored: true,
        at: row.try_get::<_, jiff::Timestamp>("occurred_at")?.into(),
        status: row.try_get("status")?,
        is_bot: row.try_get("is_bot")?,
        visitor_hash: row.try_get("visitor_hash")?,
        values,
    })
}
