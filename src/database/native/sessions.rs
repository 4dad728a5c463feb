//! Reading and writing `console_sessions`, `console_sign_outs` and `console_files`.

use std::collections::HashMap;

use jiff::Timestamp;
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::keys::KeyRow;
use crate::{
    database::postgres::{params, query_json},
    link::Moment,
};

/// The hash of a session's cookie.
pub type SessionId = [u8; 32];

/// Returns false if the key has been revoked.
pub async fn insert(
    client: &Client,
    session_hash: &[u8],
    key: Uuid,
    expires_at: Moment,
) -> Result<bool, Error> {
    let sql =
        "INSERT INTO console_sessions SELECT $1, id, $3 FROM api_keys WHERE id = $2 FOR KEY SHARE";

    Ok(client.execute_typed(sql, &params![session_hash, key, expires_at.timestamp()]).await? == 1)
}

/// The session's key, unless either has expired.
pub async fn key_of(client: &Client, session_hash: &[u8]) -> Result<Option<KeyRow>, Error> {
    let sql = "SELECT to_json(k) FROM console_sessions s JOIN api_keys k ON k.id = key_id
        WHERE s.secret_hash = $1 AND least(s.expires_at, k.expires_at) > now()";
    Ok(query_json(client, sql, &params![session_hash]).await?.pop())
}

/// Ends sessions, and deletes their files. One that has an expiry here is the admin token's, and is
/// listed until then.
pub async fn end(
    client: &Client,
    sessions: &HashMap<SessionId, Option<Moment>>,
) -> Result<(), Error> {
    let sql = "WITH sessions AS (DELETE FROM console_sessions WHERE secret_hash = ANY ($1)),
             files AS (DELETE FROM console_files WHERE session_hash = ANY ($1))
        INSERT INTO console_sign_outs SELECT * FROM unnest($1, $2) s(id, expires_at) WHERE expires_at IS NOT NULL
        ON CONFLICT DO NOTHING";
    let (ids, expiries): (Vec<_>, Vec<_>) =
        sessions.iter().map(|(id, expiry)| (&id[..], expiry.map(Moment::timestamp))).unzip();
    let parameters = params![ids, expiries];
    client.execute_typed(sql, &parameters).await.map(drop)
}

/// The admin token's sessions that have been ended, with their expiry.
pub async fn signed_out(client: &Client) -> Result<Vec<(SessionId, Moment)>, Error> {
    let sql = "SELECT secret_hash, expires_at FROM console_sign_outs WHERE expires_at > now()";
    let mut sessions = Vec::new();
    for row in client.query_typed(sql, &[]).await? {
        let (id, expiry): (&[u8], Timestamp) = (row.try_get(0)?, row.try_get(1)?);
        sessions.extend(id.try_into().ok().map(|id| (id, expiry.into())));
    }
    Ok(sessions)
}

/// A session has one file, so this replaces any other. Erasing any of `domains` deletes it.
pub async fn put_file(
    client: &Client,
    session_hash: &[u8],
    contents: &[u8],
    domains: &[String],
) -> Result<(), Error> {
    let sql = "INSERT INTO console_files (session_hash, contents, domains) VALUES ($1, $2, $3)
        ON CONFLICT (session_hash) DO UPDATE SET contents = $2, domains = $3, created_at = now()";
    client.execute_typed(sql, &params![session_hash, contents, domains]).await.map(drop)
}

pub async fn file(client: &Client, session_hash: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let sql = "SELECT contents FROM console_files WHERE session_hash = $1";
    client.query_typed_opt(sql, &params![session_hash]).await?.map(|row| row.try_get(0)).transpose()
}

pub async fn prune(client: &Client) -> Result<(), Error> {
    let sql = "DELETE FROM console_sessions WHERE expires_at < now();
        DELETE FROM console_sign_outs WHERE expires_at < now();
        DELETE FROM console_files WHERE created_at < now() - interval '1 hour'";
    client.batch_execute(sql).await
}
