//! Reading and writing `console_sessions` and `console_files`.

use tokio_postgres::{Client, Error, types::Type};

use super::keys::KeyRow;
use crate::{database::postgres::query_json, link::Moment};

/// Returns false if no valid key has this hash.
pub async fn insert(
    client: &Client,
    session_hash: &[u8],
    key_hash: &[u8],
    expires_at: Moment,
) -> Result<bool, Error> {
    let sql = "INSERT INTO console_sessions SELECT $1, id, $3 FROM api_keys
        WHERE secret_hash = $2 AND (expires_at <= now()) IS NOT TRUE";
    let parameters = [
        (&session_hash as _, Type::BYTEA),
        (&key_hash as _, Type::BYTEA),
        (&expires_at.timestamp() as _, Type::TIMESTAMPTZ),
    ];
    Ok(client.execute_typed(sql, &parameters).await? == 1)
}

/// The session's key, unless either has expired.
pub async fn key_of(client: &Client, session_hash: &[u8]) -> Result<Option<KeyRow>, Error> {
    let sql = "SELECT to_json(k) FROM console_sessions s JOIN api_keys k ON k.id = key_id
        WHERE s.secret_hash = $1 AND least(s.expires_at, k.expires_at) > now()";
    Ok(query_json(client, sql, &[(&session_hash, Type::BYTEA)]).await?.pop())
}

pub async fn delete(client: &Client, session_hash: &[u8]) -> Result<(), Error> {
    let sql = "DELETE FROM console_sessions WHERE secret_hash = $1";
    client.execute_typed(sql, &[(&session_hash, Type::BYTEA)]).await.map(drop)
}

/// A session has one file, so this replaces any other.
pub async fn put_file(client: &Client, session_hash: &[u8], contents: &[u8]) -> Result<(), Error> {
    let sql = "INSERT INTO console_files VALUES ($1, $2)
        ON CONFLICT (session_hash) DO UPDATE SET contents = $2, created_at = now()";
    client
        .execute_typed(sql, &[(&session_hash, Type::BYTEA), (&contents, Type::BYTEA)])
        .await
        .map(drop)
}

pub async fn file(client: &Client, session_hash: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let sql = "SELECT contents FROM console_files WHERE session_hash = $1";
    client
        .query_typed_opt(sql, &[(&session_hash, Type::BYTEA)])
        .await?
        .map(|row| row.try_get(0))
        .transpose()
}

pub async fn prune(client: &Client) -> Result<(), Error> {
    let sql = "DELETE FROM console_sessions WHERE expires_at < now();
        DELETE FROM console_files WHERE created_at < now() - interval '1 hour'";
    client.batch_execute(sql).await
}
