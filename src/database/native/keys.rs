//! Reading and writing `api_keys`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use crate::{
    database::{
        Role,
        postgres::{params, query_json},
    },
    link::Moment,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyRow {
    pub id: Uuid,
    pub name: String,
    pub role: Role,
    /// `None` stands for every domain.
    pub domains: Option<Vec<String>>,
    pub created_at: Moment,
    pub expires_at: Option<Moment>,
    /// Who made it, as a link's history would say. `None` if that was not recorded.
    pub made_by: Option<String>,
    /// The key that it was made with, and is revoked with.
    pub maker_id: Option<Uuid>,
    pub last_used_at: Option<Moment>,
    /// For a key that a tenant made: the domains of the key that the operator gave that tenant.
    #[serde(skip_serializing)]
    pub tenant_domains: Option<Vec<String>>,
}

/// Makes all other edits of keys wait until this transaction ends, so that no key is made with one
/// that is being revoked. It waits longer than an edit otherwise would, to keep its place in line:
/// a key that is busy making others must not be able to keep its own revocation out.
pub async fn lock(transaction: &Client) -> Result<(), Error> {
    let sql = "SET LOCAL lock_timeout = '3s'; SELECT pg_advisory_xact_lock(x'686f7064'::int, 15)";
    transaction.batch_execute(sql).await
}

/// Keeps these domains from being erased until this transaction ends. Erasing deletes a domain's
/// keys, and would miss one that is not committed yet.
pub async fn hold_domains(transaction: &Client, hosts: &[String]) -> Result<(), Error> {
    let sql = "SELECT FROM domains WHERE hostname = ANY ($1) FOR KEY SHARE";
    transaction.execute_typed(sql, &params![hosts]).await.map(drop)
}

/// The keys that have no domains but these. `None` stands for every domain.
pub async fn within(client: &Client, domains: Option<&[String]>) -> Result<Vec<KeyRow>, Error> {
    let sql = "SELECT to_json(k) FROM api_keys k WHERE $1 IS NULL OR domains <@ $1";
    query_json(client, sql, &params![domains]).await
}

/// How many keys were made with other keys, and have any of these domains.
pub async fn count_made_for(client: &Client, domains: &[String]) -> Result<i64, Error> {
    let sql = "SELECT count(*) FROM api_keys k JOIN api_keys maker ON maker.id = k.maker_id
        WHERE k.domains && $1 AND maker.domains IS NOT NULL";
    client.query_typed_one(sql, &params![domains]).await?.try_get(0)
}

/// The key with this id, unless it has expired.
pub async fn by_id(client: &Client, id: Uuid) -> Result<Option<KeyRow>, Error> {
    let sql =
        "SELECT to_json(k) FROM api_keys k WHERE id = $1 AND (expires_at <= now()) IS NOT TRUE";
    Ok(query_json(client, sql, &params![id]).await?.pop())
}

/// The keys that were made with this one, at any depth, by name.
pub async fn descendants(client: &Client, id: Uuid) -> Result<Vec<KeyRow>, Error> {
    let sql = "WITH RECURSIVE made AS (
            SELECT id FROM api_keys WHERE maker_id = $1 UNION SELECT k.id FROM api_keys k JOIN made ON k.maker_id = made.id)
        SELECT to_json(k) FROM api_keys k JOIN made USING (id) ORDER BY name";
    query_json(client, sql, &params![id]).await
}

/// The key with this secret, unless it has expired.
pub async fn valid(client: &Client, secret_hash: &[u8]) -> Result<Option<KeyRow>, Error> {
    let sql = "SELECT to_json(k) FROM api_keys k WHERE secret_hash = $1 AND (expires_at <= now()) IS NOT TRUE";
    Ok(query_json(client, sql, &params![secret_hash]).await?.pop())
}

/// Returns the row, whose `made_by` and `tenant_domains` the database fills in.
pub async fn insert(client: &Client, key: &KeyRow, secret_hash: &[u8]) -> Result<KeyRow, Error> {
    let sql = "INSERT INTO api_keys AS k (id, name, role, domains, created_at, expires_at, maker_id, secret_hash, tenant_domains)
        SELECT id, name, role, domains, created_at, expires_at, maker_id, $2,
            (SELECT coalesce(tenant_domains, domains) FROM api_keys WHERE id = given.maker_id)
        FROM json_populate_record(NULL::api_keys, $1) given
        RETURNING to_json(k)";

    let Json(row) =
        client.query_typed_one(sql, &params![Json(key), secret_hash]).await?.try_get(0)?;
    Ok(row)
}

/// Gives the keys that were made with this one to its own maker, and returns them.
pub async fn pass_to_maker(client: &Client, id: Uuid) -> Result<Vec<KeyRow>, Error> {
    let sql = "WITH passed AS (
            UPDATE api_keys k SET maker_id = maker.maker_id, made_by = maker.made_by
            FROM api_keys maker WHERE maker.id = $1 AND k.maker_id = $1 RETURNING k.*)
        SELECT to_json(passed) FROM passed ORDER BY name";
    query_json(client, sql, &params![id]).await
}

/// Skips a key that is locked, so that it never waits for a revocation.
pub async fn record_uses(client: &Client, uses: &HashMap<Uuid, Moment>) -> Result<(), Error> {
    let sql = "UPDATE api_keys SET last_used_at = greatest(last_used_at, ($1 ->> id::text)::timestamptz)
        WHERE id IN (SELECT id FROM api_keys WHERE id IN (SELECT jsonb_object_keys($1)::uuid) FOR NO KEY UPDATE SKIP LOCKED)";
    client.execute_typed(sql, &[(&Json(uses), Type::JSONB)]).await.map(drop)
}

/// The foreign keys take its sessions and its descendants with it.
pub async fn delete(client: &Client, id: Uuid) -> Result<(), Error> {
    client.execute_typed("DELETE FROM api_keys WHERE id = $1", &params![id]).await.map(drop)
}
