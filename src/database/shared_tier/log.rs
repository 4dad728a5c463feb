//! Reads the change log for the shared tier.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::rows::TIMEOUT;
use crate::{
    database::{
        Change, Position,
        native::bulk_edits::BulkEdit,
        postgres::{Connection, params, query_json},
    },
    link::StoredKey,
};

const CHANGES_AT_ONCE: usize = 1000;

/// A stretch of the change log.
pub(super) struct Logged {
    pub until: Position,
    pub keys: BTreeSet<StoredKey>,
    pub bulk_edits: Vec<BulkEdit>,
    pub erased: Vec<Uuid>,
    pub has_more: bool,
}

/// `None` if the log no longer has `position`, or has a change after it that names no keys.
pub(super) async fn logged_after(
    connection: &Connection,
    position: Position,
) -> anyhow::Result<Option<Logged>> {
    let sql = format!(
        "SELECT json_build_array(position, change, EXISTS (SELECT FROM hopd_changed_keys WHERE change_id = c.id))
         FROM hopd_changes c WHERE position >= $1 ORDER BY position LIMIT {CHANGES_AT_ONCE}"
    );
    let log: Vec<(Position, Change, bool)> =
        connection.ask(TIMEOUT, query_json(&connection.client, &sql, &params![position.0])).await?;
    if log.first().map_or(Position::default(), |it| it.0) != position {
        return Ok(None);
    }
    let mut logged = Logged {
        until: position,
        keys: BTreeSet::new(),
        bulk_edits: Vec::new(),
        erased: Vec::new(),
        has_more: log.len() == CHANGES_AT_ONCE,
    };
    for (position, change, has_keys) in log.into_iter().skip(1) {
        logged.until = position;
        match change {
            Change::Links(links) => logged.keys.extend(
                Change::keys(&links)
                    .iter()
                    .filter(|it| !StoredKey::is_response(it.as_bytes()))
                    .cloned(),
            ),
            Change::All if has_keys => logged.bulk_edits.push(BulkEdit::at(position)),
            Change::All => return Ok(None),
            Change::Erased(domain) => logged.erased.push(domain),
            Change::Hosts(_) | Change::Domains => {}
        }
    }
    Ok(Some(logged))
}
