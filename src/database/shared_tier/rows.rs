//! The shared tier's queries. Each is a short statement of its own, so that loading holds no lock or
//! snapshot for long, and works through a pooler.

use std::{
    collections::{HashSet, VecDeque},
    ops::Range,
    time::Duration,
};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use tokio_postgres::{Error, Row};
use uuid::Uuid;

use crate::{
    cache::shared::{Record, SMALL_BYTES},
    database::{
        native::{
            Native, lookup,
            usable::{self, Need},
        },
        postgres::{Connection, Parameters, params},
        schema::LinkStore,
    },
    link::{Gates, Moment, Snapshot, Status, StoredKey, StoredLink, Target},
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// Finding the newest links has to read the whole table.
const SORT_TIMEOUT: Duration = Duration::from_secs(600);
/// The links of one lookup come to at most 2 MiB.
const LOOKUPS_AT_ONCE: usize = 256;
/// Far from the database, this many lookups share a round trip.
const FAR_QUERIES_AT_ONCE: usize = 24;

/// The links that can be built from [`columns`], which is several times faster than from a lookup's
/// JSON.
const IS_PLAIN: &str = "num_nonnulls(rules, split, fallback_url, headers) = 0 AND NOT forward_path
    AND redirect_status <> 410 AND bot_blocking = 'inherit' AND (max_clicks < 1) IS NOT TRUE";
const TARGET_BYTES: &str = "octet_length(primary_url) + coalesce(octet_length(expired_url), 0)";
/// Longer targets are left out of a query for many links, and read afterwards, this many bytes at once.
const SHORT_BYTES: usize = 1024;
const BYTES_AT_ONCE: usize = 1 << 20;

/// The target is NULL unless the link is plain, and its targets have at most `most_bytes`. The last
/// column is their length, if the link is plain.
fn columns(most_bytes: usize) -> String {
    format!(
        "domain_id, lookup_key, id, CASE WHEN {IS_PLAIN} AND {TARGET_BYTES} <= {most_bytes} THEN primary_url END,
        redirect_status, status = 'active', starts_at, expires_at,
        CASE WHEN {TARGET_BYTES} <= {most_bytes} THEN expired_url END, forward_query,
        require_signature, coalesce(password_hash <> '', false), one_time OR max_clicks IS NOT NULL, confirm,
        CASE WHEN {IS_PLAIN} THEN {TARGET_BYTES} END"
    )
}

pub(super) struct Table {
    /// Changes when the table is rewritten, which moves rows without logging them.
    pub file: u32,
    pub blocks: u32,
}

pub(super) async fn table(connection: &Connection) -> anyhow::Result<Table> {
    let sql = "SELECT pg_relation_filenode('links'), (pg_relation_size('links') / current_setting('block_size')::int)::oid";
    let row = query(connection, sql, &[]).await?.remove(0);
    Ok(Table { file: row.try_get(0)?, blocks: row.try_get(1)? })
}

/// When the `n`th newest of the small links was made. Large ones do not count, since they make room.
pub(super) async fn creation_of_nth_newest(
    connection: &Connection,
    n: usize,
) -> anyhow::Result<Moment> {
    let sql = format!(
        "SELECT coalesce(min(created_at), now()) FROM (SELECT created_at FROM links
         WHERE octet_length(lookup_key) + coalesce(octet_length(primary_url), 0) + coalesce(octet_length(expired_url), 0)
             + coalesce(octet_length(fallback_url), 0) + coalesce(pg_column_size(rules), 0) + coalesce(pg_column_size(split), 0) <= {SMALL_BYTES}
         AND num_nonnulls(pg_column_compression(rules), pg_column_compression(split), pg_column_compression(headers)) = 0
         ORDER BY 1 DESC LIMIT {n}) newest"
    );
    let row = connection.ask(SORT_TIMEOUT, connection.client.query_typed_one(&sql, &[])).await?;
    Ok(row.try_get::<_, Timestamp>(0)?.into())
}

/// Some links, which are read in parts of a few megabytes at most.
#[derive(Default)]
pub(super) struct Links {
    records: Vec<u8>,
    /// Plain links with long targets, each with their length.
    long: VecDeque<(StoredKey, usize)>,
    /// Links that need a lookup, and those among them that have turned out to be large.
    others: Vec<StoredKey>,
    large: Vec<StoredKey>,
    /// Some key has turned out to have no link.
    pub has_absent: bool,
}

impl Links {
    /// `rows` have the [`columns`] for `most_bytes`.
    fn add_rows(&mut self, rows: &[Row], most_bytes: usize) -> Result<(), Error> {
        for row in rows {
            let key = StoredKey::new(row.try_get(0)?, row.try_get::<_, &str>(1)?.as_bytes());
            let bytes = row.try_get::<_, Option<i32>>(14)?.unwrap_or(0) as usize;
            match plain_payload(row)? {
                Some(payload) => self.add(&key, &payload),
                None if bytes > most_bytes && bytes <= BYTES_AT_ONCE => {
                    self.long.push_back((key, bytes))
                }
                None => self.others.push(key),
            }
        }
        Ok(())
    }

    /// Adds each key, with an empty payload if it has no link.
    async fn add_keys(
        &mut self,
        connection: &Connection,
        keys: &[StoredKey],
        most_bytes: usize,
    ) -> anyhow::Result<()> {
        let (domains, paths): (Vec<_>, Vec<_>) = keys.iter().filter_map(StoredKey::parts).unzip();
        let sql = format!(
            "SELECT l.* FROM unnest($1, $2) wanted(domain, key), LATERAL (
                 SELECT {} FROM links WHERE domain_id = wanted.domain AND lookup_key = wanted.key LIMIT 1) l",
            columns(most_bytes)
        );
        let (client, parameters) = (&connection.client, params![domains, paths]);
        let read = usable::read_links(client, || client.query_typed(&sql, &parameters));
        let rows = connection.ask(TIMEOUT, read).await?;
        let found = rows
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect::<Result<HashSet<(Uuid, &str)>, Error>>()?;
        self.add_rows(&rows, most_bytes)?;
        for key in keys.iter().filter(|key| key.parts().is_some_and(|it| !found.contains(&it))) {
            self.add(key, &[]);
        }
        Ok(())
    }

    fn add(&mut self, key: &StoredKey, payload: &[u8]) {
        self.has_absent |= payload.is_empty();
        Record { key: key.as_bytes(), payload }.write(&mut self.records);
    }

    /// The records of the next part, or `None` at the end. A link whose payload would be above
    /// `max_payload` may be left unread.
    pub async fn next(
        &mut self,
        connection: &Connection,
        max_payload: usize,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let client = &connection.client;
        while self.records.is_empty() {
            if !self.long.is_empty() {
                let (mut keys, mut total, mut longest) = (Vec::new(), 0, 0);
                while total < BYTES_AT_ONCE
                    && let Some((key, bytes)) = self.long.pop_front()
                {
                    keys.push(key);
                    (total, longest) = (total + bytes, longest.max(bytes));
                }
                self.add_keys(connection, &keys, longest).await?;
            } else if !self.large.is_empty() {
                // JSON is longer than the payload that it becomes.
                let read = lookup::large(client, &self.large, 2 * max_payload as i64);
                let (_, payloads) = connection.ask(TIMEOUT, read).await?.payloads()?;
                let keys = Vec::from_iter(self.large.drain(..payloads.len()));
                for (key, payload) in keys.iter().zip(payloads) {
                    self.add(key, &payload);
                }
            } else if !self.others.is_empty() {
                let queries =
                    if connection.round_trip().is_far() { FAR_QUERIES_AT_ONCE } else { 1 };
                let count = self.others.len().min(queries * LOOKUPS_AT_ONCE);
                let keys = Vec::from_iter(self.others.drain(..count));
                let look_up = async |keys: &[StoredKey]| {
                    connection.ask(TIMEOUT, Native.look_up(client, &Vec::from_iter(keys))).await
                };
                let found = try_join_all(keys.chunks(LOOKUPS_AT_ONCE).map(look_up)).await?;
                for (key, payload) in keys.into_iter().zip(found.into_iter().flat_map(|it| it.1)) {
                    if payload == StoredLink::TOO_LARGE {
                        self.large.push(key);
                    } else {
                        self.add(&key, &payload);
                    }
                }
            } else {
                return Ok(None);
            }
        }
        Ok(Some(std::mem::take(&mut self.records)))
    }
}

/// The links in some blocks of the table. A row moves to another block only when it
/// is updated, and the log has that.
pub(super) async fn in_blocks(
    connection: &Connection,
    Range { start, end }: Range<u32>,
    oldest: Option<Moment>,
) -> anyhow::Result<Links> {
    let columns = columns(SHORT_BYTES);
    let sql = format!(
        "SELECT {columns} FROM links WHERE ctid >= '({start},0)' AND ctid < '({end},0)' AND ($1 IS NULL OR created_at >= $1)"
    );
    let rows = query(connection, &sql, &params![oldest.map(Moment::timestamp)]).await?;
    let mut links = Links::default();
    links.add_rows(&rows, SHORT_BYTES)?;
    Ok(links)
}

/// Each key's link, or its absence.
pub(super) async fn at_keys(connection: &Connection, keys: &[StoredKey]) -> anyhow::Result<Links> {
    let mut links = Links::default();
    links.add_keys(connection, keys, SHORT_BYTES).await?;
    Ok(links)
}

/// Fails during a restore, in which links would seem to be gone.
async fn query(
    connection: &Connection,
    sql: &str,
    parameters: Parameters<'_>,
) -> anyhow::Result<Vec<Row>> {
    let client = &connection.client;
    let read = async {
        tokio::try_join!(biased; Need::Whole.check(client), client.query_typed(sql, parameters))
    };
    Ok(connection.ask(TIMEOUT, read).await?.1)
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
