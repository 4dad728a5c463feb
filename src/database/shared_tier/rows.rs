//! The shared tier's queries. Each is a short statement of its own, so that loading holds no lock or
//! snapshot for long, and works through a pooler.

use std::{collections::HashSet, ops::Range, time::Duration};

use jiff::Timestamp;
use tokio_postgres::{Error, Row, types::Type};
use uuid::Uuid;

use crate::{
    cache::shared::Record,
    database::{
        native::Native,
        postgres::{Connection, Parameters},
        schema::LinkStore,
    },
    link::{Gates, Moment, Snapshot, Status, StoredKey, StoredLink, Target},
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// Finding the newest links has to read the whole table.
const SORT_TIMEOUT: Duration = Duration::from_secs(600);
const LOOKUPS_AT_ONCE: usize = 1000;

/// Most links can be built from these columns, which is several times faster than from a lookup's
/// JSON. For the others the target is NULL here.
const COLUMNS: &str = "domain_id, lookup_key, id,
    CASE WHEN num_nonnulls(rules, split, fallback_url, headers) = 0 AND NOT forward_path AND redirect_status <> 410
        AND bot_blocking = 'inherit' AND (max_clicks < 1) IS NOT TRUE THEN primary_url END,
    redirect_status, status = 'active', starts_at, expires_at, expired_url, forward_query,
    require_signature, coalesce(password_hash <> '', false), one_time OR max_clicks IS NOT NULL, confirm";

pub(super) struct Table {
    /// Changes when the table is rewritten, which moves rows without logging them.
    pub file: u32,
    pub blocks: u32,
}

pub(super) async fn table(connection: &Connection) -> anyhow::Result<Table> {
    let sql = "SELECT pg_relation_filenode('links'), (pg_relation_size('links') / current_setting('block_size')::int)::oid";
    let row = connection.ask(TIMEOUT, connection.client.query_typed_one(sql, &[])).await?;
    Ok(Table { file: row.try_get(0)?, blocks: row.try_get(1)? })
}

pub(super) async fn creation_of_nth_newest(
    connection: &Connection,
    n: usize,
) -> anyhow::Result<Moment> {
    let sql = format!(
        "SELECT coalesce(min(created_at), now()) FROM (SELECT created_at FROM links ORDER BY 1 DESC LIMIT {n}) newest"
    );
    let row = connection.ask(SORT_TIMEOUT, connection.client.query_typed_one(&sql, &[])).await?;
    Ok(row.try_get::<_, Timestamp>(0)?.into())
}

/// The records of the links in some blocks of the table. A row moves to another block only when it
/// is updated, and the log has that.
pub(super) async fn in_blocks(
    connection: &Connection,
    Range { start, end }: Range<u32>,
    oldest: Option<Moment>,
) -> anyhow::Result<Vec<u8>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM links WHERE ctid >= '({start},0)' AND ctid < '({end},0)' AND ($1 IS NULL OR created_at >= $1)"
    );
    let rows =
        query(connection, &sql, &[(&oldest.map(Moment::timestamp), Type::TIMESTAMPTZ)]).await?;
    to_records(connection, &rows).await
}

/// A record for each key, with an empty payload if it has no link.
pub(super) async fn at_keys(
    connection: &Connection,
    keys: &[StoredKey],
) -> anyhow::Result<Vec<u8>> {
    let (domains, paths): (Vec<_>, Vec<_>) = keys.iter().filter_map(StoredKey::parts).unzip();
    let sql = format!(
        "SELECT l.* FROM unnest($1, $2) wanted(domain, key), LATERAL (
             SELECT {COLUMNS} FROM links WHERE domain_id = wanted.domain AND lookup_key = wanted.key LIMIT 1) l"
    );
    let rows = query(connection, &sql, &[(&domains, Type::UUID_ARRAY), (&paths, Type::TEXT_ARRAY)])
        .await?;
    let found = rows
        .iter()
        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
        .collect::<Result<HashSet<(Uuid, &str)>, Error>>()?;
    let mut records = to_records(connection, &rows).await?;
    for key in keys.iter().filter(|key| key.parts().is_some_and(|it| !found.contains(&it))) {
        Record { key: key.as_bytes(), payload: &[] }.write(&mut records);
    }
    Ok(records)
}

pub(super) async fn query(
    connection: &Connection,
    sql: &str,
    parameters: Parameters<'_>,
) -> anyhow::Result<Vec<Row>> {
    connection.ask(TIMEOUT, connection.client.query_typed(sql, parameters)).await
}

async fn to_records(connection: &Connection, rows: &[Row]) -> anyhow::Result<Vec<u8>> {
    let (mut records, mut others) = (Vec::new(), Vec::new());
    for row in rows {
        let key = StoredKey::new(row.try_get(0)?, row.try_get::<_, &str>(1)?.as_bytes());
        match plain_payload(row)? {
            Some(payload) => Record { key: key.as_bytes(), payload: &payload }.write(&mut records),
            None => others.push(key),
        }
    }
    for keys in Vec::from_iter(&others).chunks(LOOKUPS_AT_ONCE) {
        let (_, payloads) =
            connection.ask(TIMEOUT, Native.look_up(&connection.client, keys)).await?;
        keys.iter()
            .zip(&payloads)
            .for_each(|(key, payload)| Record { key: key.as_bytes(), payload }.write(&mut records));
    }
    Ok(records)
}

/// `None` if the link needs a lookup. That is also left to say what is wrong with an invalid one.
fn plain_payload(row: &Row) -> Result<Option<Vec<u8>>, Error> {
    let url = |column: usize| {
        Ok::<_, Error>(row.try_get::<_, Option<&str>>(column)?.map(Target::parse).transpose())
    };
    let time = |column: usize| {
        Ok::<_, Error>(row.try_get::<_, Option<Timestamp>>(column)?.map(Moment::from))
    };
    let status = Status::from_code(row.try_get::<_, i16>(4)?.unsigned_abs());
    let (Ok(Some(target)), Ok(expired_target), Some(status)) = (url(3)?, url(8)?, status) else {
        return Ok(None);
    };
    let snapshot = Snapshot {
        target: target.as_bytes(),
        status,
        active: row.try_get(5)?,
        starts_at: time(6)?,
        expires_at: time(7)?,
        expired_target: expired_target.as_ref().map(Target::as_bytes),
        forward_query: row.try_get(9)?,
        gates: Gates {
            signature: row.try_get(10)?,
            password: row.try_get(11)?,
            click_limit: row.try_get(12)?,
            confirm: row.try_get(13)?,
        },
        ..Snapshot::DISABLED
    };
    Ok(Some(
        StoredLink { id: row.try_get(2)?, covers_subtree: false, extension: None, snapshot }.pack(),
    ))
}
