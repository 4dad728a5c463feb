//! Edits of more links than a notification can name. The log calls each an edit of all links, and
//! `hopd_changed_keys` has the keys.

use std::time::Duration;

use tokio::sync::mpsc;
use uuid::Uuid;

use super::usable::is_unreadable;
use crate::database::{
    Change, Position,
    feed::{Event, Watch},
    postgres::{Connection, params},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The first page is so small that it can share a connection with the probes.
const FIRST_PAGE_BYTES: i64 = 64 << 10;
/// A page is applied in one go, so small ones hold the workers up less, and large ones save round trips.
const PAGE_BYTES: i64 = 512 << 10;
const FAR_PAGE_BYTES: i64 = 4 << 20;

/// Reads the keys of one bulk edit, a page at a time.
pub struct BulkEdit {
    position: Position,
    /// The last row that has been read.
    row: i64,
    pub has_more: bool,
}

impl BulkEdit {
    pub fn at(position: Position) -> Self {
        Self { position, row: 0, has_more: true }
    }

    /// `None` if the edit may really be of any link, as after `TRUNCATE`, or its keys have been pruned.
    pub async fn next_page(
        &mut self,
        connection: &Connection,
    ) -> anyhow::Result<Option<Vec<(Uuid, String)>>> {
        let sql = "WITH rest AS NOT MATERIALIZED (
                SELECT * FROM hopd_changed_keys
                WHERE change_id = (SELECT id FROM hopd_changes WHERE position = $1 LIMIT 1) AND id > $2)
            SELECT id, domain_id, keys, id < (SELECT max(id) FROM rest) FROM (
                SELECT *, sum(pg_column_size(keys) + 64) OVER (ORDER BY id) - pg_column_size(keys) - 64 AS start FROM rest) sized
            WHERE start < $3 ORDER BY id";
        let bytes = match self.row {
            0 => FIRST_PAGE_BYTES,
            _ if connection.round_trip().is_far() => FAR_PAGE_BYTES,
            _ => PAGE_BYTES,
        };
        let parameters = params![self.position.0, self.row, bytes];
        let rows = connection.ask(TIMEOUT, connection.client.query_typed(sql, &parameters)).await?;
        let mut links = Vec::new();
        for row in &rows {
            (self.row, self.has_more) = (row.try_get(0)?, row.try_get(3)?);
            let (domain, keys): (Uuid, Vec<&str>) = (row.try_get(1)?, row.try_get(2)?);
            // The link at a first segment records whether any link lies below it.
            let mut above = Vec::from_iter(keys.iter().filter_map(|key| first_segment(key)));
            above.sort_unstable();
            above.dedup();
            links.extend(keys.into_iter().chain(above).map(|key| (domain, key.to_owned())));
        }
        Ok((!rows.is_empty()).then_some(links))
    }
}

/// `None` if the key has no other.
fn first_segment(key: &str) -> Option<&str> {
    key.match_indices('/').nth(1).map(|(end, _)| &key[..end])
}

/// What has to wait until the keys of every earlier bulk edit have been emitted.
pub(super) enum Step {
    ReadKeys(Position),
    Emit(Event),
}

/// Takes the steps in order. Until a bulk edit's keys are read, it counts as not heard yet.
pub(super) async fn take_steps(
    watch: &Watch<'_>,
    steps: &mut mpsc::UnboundedReceiver<Step>,
) -> anyhow::Result<()> {
    while let Some(step) = steps.recv().await {
        match step {
            Step::ReadKeys(position) => emit_keys(watch, BulkEdit::at(position)).await?,
            Step::Emit(event) => (watch.emit)(event),
        }
    }
    Ok(())
}

async fn emit_keys(watch: &Watch<'_>, mut edit: BulkEdit) -> anyhow::Result<()> {
    while edit.has_more {
        let page = if edit.row == 0 {
            edit.next_page(watch.control).await
        } else {
            watch.background.with(async |connection| edit.next_page(connection).await).await
        };
        match page {
            Ok(Some(links)) => (watch.emit)(Event::Changed(Change::Links(links))),
            Err(error) if !is_unreadable(error.as_ref()) => return Err(error),
            _ => {
                (watch.emit)(Event::AllLogged);
                break;
            }
        }
    }
    Ok(())
}
