//! Counts the stored clicks that are not in the rollups yet.

use tokio_postgres::{Client, Error, Row, types::Type};

use super::{
    Dimension,
    counting::{Countable, count},
};

const BACKLOG_ROWS_AT_ONCE: usize = 20_000;

/// Whether any stored click is missing from the rollups. Those are the clicks from before `hopd
/// migrate`, and any that are added by SQL.
pub async fn has_backlog(client: &Client) -> Result<bool, Error> {
    // The ordering makes Postgres use the partial index, whatever its statistics say.
    let sql = "SELECT FROM click_events WHERE position IS NULL ORDER BY occurred_at LIMIT 1";
    Ok(client.execute_typed(sql, &[]).await? > 0)
}

/// Counts the oldest clicks of the backlog. Returns false if there were none.
pub async fn count_backlog(transaction: &Client) -> Result<bool, Error> {
    if !has_backlog(transaction).await? {
        return Ok(false);
    }
    super::lock(transaction).await?;
    let read = format!(
        "SELECT {}, address::text, link_id, occurred_at, status, is_bot, visitor_hash,
             coalesce((SELECT source FROM link_click_totals WHERE link_id = c.link_id), link_id::text) AS source
         FROM (SELECT ctid AS address, * FROM click_events WHERE position IS NULL ORDER BY occurred_at LIMIT {BACKLOG_ROWS_AT_ONCE}) c",
        Dimension::ALL.map(|(_, column)| column).join(", ")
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
    let columns = [
        (&addresses as _, Type::TEXT_ARRAY),
        (&times as _, Type::TIMESTAMPTZ_ARRAY),
        (&positions as _, Type::INT8_ARRAY),
        (&firsts as _, Type::INT2_ARRAY),
    ];
    Ok(transaction.execute_typed(mark, &columns).await? > 0)
}

fn stored_click(row: &Row) -> Result<Countable<'_>, Error> {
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
