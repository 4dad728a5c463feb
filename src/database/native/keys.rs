//! Reading and writing `api_keys`.

use serde::{Deserialize, Serialize};
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use crate::{
    database::{Role, postgres::query_json},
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
}

pub async fn all(client: &Client) -> Result<Vec<KeyRow>, Error> {
    query_json(client, "SELECT to_json(k) FROM api_keys k", &[]).await
}

/// The key with this secret, unless it has expired.
pub async fn valid(client: &Client, secret_hash: &[u8]) -> Result<Option<KeyRow>, Error> {
    let sql = "SELECT to_json(k) FROM api_keys k WHERE secret_hash = $1 AND (expires_at <= now()) IS NOT TRUE";
    Ok(query_json(client, sql, &[(&secret_hash, Type::BYTEA)]).await?.pop())
}

pub async fn insert(client: &Client, key: &KeyRow, secret_hash: &[u8]) -> Result<(), Error> {
    let sql = "INSERT INTO api_keys (id, name, role, domains, created_at, expires_at, secret_hash)
        SELECT id, name, role, domains, created_at, expires_at, $2 FROM json_populate_record(NULL::api_keys, $1)";
    client
        .execute_typed(sql, &[(&Json(key), Type::JSON), (&secret_hash, Type::BYTEA)])
        .await
        .map(drop)
}

pub async fn delete(client: &Client, id: Uuid) -> Result<(), Error> {
    client.execute_typed("DELETE FROM api_keys WHERE id = $1", &[(&id, Type::UUID)]).await.map(drop)
}
