//! The queries on `hopd_acme` and `hopd_acme_replicas`.

use std::collections::HashMap;

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use crate::database::postgres::params;

/// The rows of one authority.
pub(super) struct Tables {
    pub authority: String,
}

impl Tables {
    /// Each record's version, or `None` if they all combine to `known`, and so are the ones that
    /// the caller already has.
    pub async fn versions(
        &self,
        client: &Client,
        known: i64,
    ) -> Result<Option<HashMap<String, i64>>, Error> {
        let authority = params![self.authority];
        let sql = "SELECT coalesce(bit_xor(version), 0) FROM hopd_acme WHERE authority = $1";
        if client.query_typed_one(sql, &authority).await?.try_get::<_, i64>(0)? == known {
            return Ok(None);
        }
        let sql = "SELECT name, version FROM hopd_acme WHERE authority = $1";
        let rows = client.query_typed(sql, &authority).await?;
        rows.iter()
            .map(|it| Ok((it.try_get(0)?, it.try_get(1)?)))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    /// The name, version and JSON of each record.
    pub async fn read(
        &self,
        client: &Client,
        names: &[&String],
    ) -> Result<Vec<(String, i64, String)>, Error> {
        let sql =
            "SELECT name, version, record FROM hopd_acme WHERE authority = $1 AND name = ANY($2)";
        let rows = client.query_typed(sql, &params![self.authority, names]).await?;
        rows.iter().map(|it| Ok((it.try_get(0)?, it.try_get(1)?, it.try_get(2)?))).collect()
    }

    /// Returns false, and writes nothing, if a record is stored whose version is not `old`.
    pub async fn write(
        &self,
        client: &Client,
        name: &str,
        [old, new]: [i64; 2],
        json: &str,
    ) -> Result<bool, Error> {
        let sql = "INSERT INTO hopd_acme VALUES ($1, $2, $4, $5) ON CONFLICT (authority, name)
            DO UPDATE SET version = $4, record = $5 WHERE hopd_acme.version = $3";
        let parameters = params![self.authority, name, old, new, json];
        Ok(client.execute_typed(sql, &parameters).await? == 1)
    }

    pub async fn delete(&self, client: &Client, name: &str, version: i64) -> Result<(), Error> {
        let sql = "DELETE FROM hopd_acme WHERE (authority, name, version) = ($1, $2, $3)";
        client.execute_typed(sql, &params![self.authority, name, version]).await.map(drop)
    }

    /// Says that this replica is alive, and which key authorizations it answers with.
    pub async fn announce(
        &self,
        client: &Client,
        replica: Uuid,
        challenges: &[String],
    ) -> Result<(), Error> {
        let sql = "WITH gone AS (DELETE FROM hopd_acme_replicas WHERE seen_at < now() - interval '1 hour' AND id <> $1)
            INSERT INTO hopd_acme_replicas VALUES ($1, $2, $3, now())
            ON CONFLICT (id) DO UPDATE SET challenges = $3, seen_at = now()";
        client.execute_typed(sql, &params![replica, self.authority, challenges]).await.map(drop)
    }

    /// Whether every other replica that has announced itself lately answers this challenge.
    pub async fn all_answer(
        &self,
        client: &Client,
        replica: Uuid,
        challenge: &str,
    ) -> Result<bool, Error> {
        let sql = "SELECT FROM hopd_acme_replicas WHERE id <> $1 AND authority = $2
            AND seen_at > now() - interval '15 seconds' AND $3 <> ALL(challenges)";
        Ok(client.execute_typed(sql, &params![replica, self.authority, challenge]).await? == 0)
    }
}
