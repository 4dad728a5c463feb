//! The change log, and the notifications that announce it.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use serde_json::json;
use tokio_postgres::{Client, Error, types::Type};
use uuid::Uuid;

use super::usable::Need;
use crate::database::{
    Announcement, Change, Position,
    postgres::{Access, Connection, Timeouts, is_read_only, params, query_json},
};

/// A reader further behind than this has to assume that everything changed.
const MAX_BEHIND: usize = 2000;

pub async fn listen(client: &Client, install: Uuid, probe_channel: &str) -> Result<(), Error> {
    // The connection sends nothing after this, so an idle timeout would close it again and again.
    client
        .batch_execute(&format!(
            "SET idle_session_timeout = 0; LISTEN hopd_v1_{}; LISTEN {probe_channel}",
            install.simple()
        ))
        .await
}

/// Whether the log has every edit so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Log {
    Complete,
    /// The triggers were restored or enabled again, so any link may have changed. That cannot be
    /// logged until the server accepts writes. New edits are logged as usual.
    HasGap,
}

/// Fails unless edits are logged and announced. If some may not have been, it logs an edit of everything.
pub async fn check_triggers(connection: &Connection, limit: Duration) -> anyhow::Result<Log> {
    let client = &connection.client;
    let subscriptions =
        "SELECT FROM pg_subscription_rel WHERE srrelid IN ('links'::regclass, 'domains'::regclass)";
    // All are sent at once, since the COMMIT follows without waiting.
    let checked = async {
        let (is_whole, subscriptions, row) = tokio::join!(
            biased;
            Need::Whole.check(client),
            client.execute_typed(subscriptions, &[]),
            client.query_typed_one("SELECT hopd_check_triggers()", &[]),
        );
        is_whole?;
        ensure!(
            subscriptions? == 0,
            "this database subscribes to another, and logical replication fires none of the triggers that announce them"
        );
        if row.as_ref().is_err_and(|it| is_read_only(it)) {
            return Ok(Log::HasGap);
        }
        ensure!(
            row?.try_get::<_, bool>(0)?,
            "the triggers that announce them are disabled or missing"
        );
        Ok(Log::Complete)
    };
    connection.ask(limit, checked).await
}

#[derive(Debug, thiserror::Error)]
#[error("this server accepts no writes, and lacks an edit that was announced")]
pub struct Behind;

/// Fails on a standby or a former primary that lacks the change at `known`, since reading from it would
/// undo an edit. A primary that accepts writes, or has been restored, is believed whatever it has lost.
pub async fn check_is_current(connection: &Connection, known: Position) -> anyhow::Result<()> {
    if connection.access != Access::ReadWrite {
        let limit = Timeouts::READ.statement;
        if connection.ask(limit, newest(&connection.client)).await? < known {
            let is_primary = connection.access == Access::ReadOnly;
            ensure!(is_primary && check_triggers(connection, limit).await? == Log::HasGap, Behind);
        }
    }
    Ok(())
}

/// Sends a probe, and returns the newest position. Notifications arrive in commit order, so the
/// probe arrives after the notifications of all changes up to that position.
pub async fn probe(client: &Client, probe_channel: &str) -> Result<Position, Error> {
    let sql = "SELECT (SELECT coalesce(max(position), 0) FROM hopd_changes), pg_notify($1, '')";
    client.query_typed_one(sql, &params![probe_channel]).await?.try_get(0).map(Position)
}

/// Returns the changes after `known`, or `None` if the log does not hold that position, or too many
/// changes follow it.
pub async fn after(client: &Client, known: Position) -> Result<Option<Vec<Announcement>>, Error> {
    let sql = "SELECT row_to_json(c) FROM (
        SELECT position, change FROM hopd_changes WHERE position >= $1 ORDER BY position LIMIT $2) c";
    let limit = MAX_BEHIND as i64;
    let mut log: Vec<Announcement> = query_json(client, sql, &params![known.0, limit]).await?;
    let is_whole = log.len() < MAX_BEHIND && log.first().is_some_and(|it| it.position == known);
    Ok(is_whole.then(|| log.split_off(1)))
}

/// Like [`after`], but where that has no answer, this says that everything changed.
pub async fn since(client: &Client, known: Position) -> Result<Vec<Announcement>, Error> {
    if let Some(log) = after(client, known).await? {
        return Ok(log);
    }
    let position = newest(client).await?;
    Ok([Change::Domains, Change::All].map(|change| Announcement { position, change }).into())
}

/// What the log says of the domains after some position.
pub struct DomainEdits {
    /// The newest position.
    pub until: Position,
    /// `None` if any domain may have changed.
    pub names: Option<BTreeSet<String>>,
}

pub async fn of_domains_since(client: &Client, known: Position) -> Result<DomainEdits, Error> {
    let sql = r#"SELECT (SELECT coalesce(max(position), 0) FROM hopd_changes),
        EXISTS (SELECT FROM hopd_changes WHERE position = $1)
            AND NOT EXISTS (SELECT FROM hopd_changes WHERE position > $1 AND change = '"domains"'),
        ARRAY(SELECT jsonb_array_elements_text(change -> 'hosts') FROM hopd_changes WHERE position > $1)"#;
    let row = client.query_typed_one(sql, &params![known.0]).await?;
    let (are_named, names): (bool, Vec<String>) = (row.try_get(1)?, row.try_get(2)?);
    Ok(DomainEdits {
        until: Position(row.try_get(0)?),
        names: are_named.then(|| names.into_iter().collect()),
    })
}

pub async fn newest(client: &Client) -> Result<Position, Error> {
    let sql = "SELECT coalesce(max(position), 0) FROM hopd_changes";
    client.query_typed_one(sql, &[]).await?.try_get(0).map(Position)
}

pub async fn announce(client: &Client, change: &Change) -> Result<(), Error> {
    let sql = "INSERT INTO hopd_changes (change) VALUES ($1)";
    client.execute_typed(sql, &[(&json!(change), Type::JSONB)]).await.map(drop)
}

/// Deletes the changes that are more than ten minutes older than the newest one, apart from the last
/// of them, from which a reader can still go on. A position is a time in microseconds.
pub async fn prune(client: &Client) -> Result<(), Error> {
    let sql = "DELETE FROM hopd_changes WHERE id IN (
        SELECT id FROM hopd_changes WHERE position < (
            SELECT max(position) FROM hopd_changes WHERE position < (SELECT max(position) FROM hopd_changes) - 600000000)
        LIMIT 100000 FOR UPDATE SKIP LOCKED)";
    client.batch_execute(sql).await
}

/// Deletes the keys of bulk edits that have left the log.
pub async fn prune_keys(client: &Client) -> Result<(), Error> {
    client.batch_execute("DELETE FROM hopd_changed_keys WHERE NOT EXISTS (SELECT FROM hopd_changes c WHERE c.id = change_id)").await
}
