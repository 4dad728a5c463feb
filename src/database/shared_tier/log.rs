//! Reads the change log for the shared tier.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::rows::{TIMEOUT, query};
use crate::{
    database::{
        Change, Position,
        postgres::{Connection, params, query_json},
    },
    link::StoredKey,
};

const CHANGES_AT_ONCE: usize = 1000;

/// A stretch of the change log.
pub(super) struct Logged {
    pub until: Position,
    pub keys: BTreeSet<StoredKey>,
    /// The rows of `hopd_changed_keys` that have the keys of its bulk edits.
    pub bulk_parts: Vec<i64>,
    pub erased: Vec<Uuid>,
    pub has_more: bool,
}

/// `None` if the log no longer has `position`, or has a change after it that names no keys.
pub(super) async fn logged_after(
    connection: &Connection,
    position: Position,
) -> anyhow::Result<Option<Logged>> {
    let sql = format!(
        "SELECT json_build_array(position, change, ARRAY(SELECT k.id FROM hopd_changed_keys k WHERE change_id = c.id ORDER BY 1))
         FROM hopd_changes c WHERE position >= $1 ORDER BY position LIMIT {CHANGES_AT_ONCE}"
    );
    let log: Vec<(Position, Change, Vec<i64>)> =
        connection.ask(TIMEOUT, query_json(&connection.client, &sql, &params![position.0])).await?;
    if log.first().map_or(Position::default(), |it| it.0) != position {
        return Ok(None);
    }
    let mut logged = Logged {
        until: position,
        keys: BTreeSet::new(),
        bulk_parts: Vec::new(),
        erased: Vec::new(),
        has_more: log.len() == CHANGES_AT_ONCE,
    };
    for (position, change, parts) in log.into_iter().skip(1) {
        logged.until = position;
        match change {
            Change::Links(links) => logged.keys.extend(
                Change::keys(&links)
                    .iter()
                    .filter(|it| !StoredKey::is_response(it.as_bytes()))
                    .cloned(),
            ),
            Change::All if parts.is_empty() => return Ok(None),
            Change::All => logged.bulk_parts.extend(parts),
            Change::Erased(domain) => logged.erased.push(domain),
            Change::Hosts(_) | Change::Domains => {}
        }
    }
    Ok(Some(logged))
}

/// `None` if the row has been pruned.
pub(super) async fn bulk_keys(
    connection: &Connection,
    part: i64,
) -> anyhow::Result<Option<Vec<StoredKey>>> {
    // The link at a first segment records whether any link lies below it.
    let sql = "SELECT domain_id, ARRAY(SELECT unnest(keys) UNION SELECT '/' || split_part(unnest(keys), '/', 2) ORDER BY 1)
        FROM hopd_changed_keys WHERE id = $1";
    let Some(row) = query(connection, sql, &params![part]).await?.pop() else {
        return Ok(None);
    };
    let (domain, paths): (_, Vec<&str>) = (row.try_get(0)?, row.try_get(1)?);
    Ok(Some(paths.iter().map(|path| StoredKey::new(domain, path.as_bytes())).collect()))
}
