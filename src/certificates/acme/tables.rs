//! The queries on `hopd_acme` and `hopd_acme_replicas`.

use std::{collections::HashMap, rc::Rc};

use anyhow::Result;
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use crate::{certificates::session::Session, database::postgres::params};

/// The rows of one authority, as one replica uses them. Each method is one transaction.
pub(super) struct Tables {
    pub session: Rc<Session>,
    pub authority: String,
    pub replica: Uuid,
}

impl Tables {
    /// Each record's version, or `None` if they all combine to `known`, and so are the ones that
    /// the caller already has.
    pub async fn versions(&self, known: i64) -> Result<Option<HashMap<String, i64>>> {
        let authority = params![self.authority];
        let read = self.session.run(async |client| {
            let sql = "SELECT coalesce(bit_xor(version), 0) FROM hopd_acme WHERE authority = $1";
            if client.query_typed_one(sql, &authority).await?.try_get::<_, i64>(0)? == known {
                return Ok(None);
            }
            let sql = "SELECT name, version FROM hopd_acme WHERE authority = $1";
            client.query_typed(sql, &authority).await.map(Some)
        });
        let Some(rows) = read.await? else { return Ok(None) };
        let versions = rows.iter().map(|it| Ok((it.try_get(0)?, it.try_get(1)?)));
        versions.collect::<Result<_>>().map(Some)
    }

    /// The name, version and JSON of each record.
    pub async fn read(&self, names: &[&String]) -> Result<Vec<(String, i64, String)>> {
        let sql =
            "SELECT name, version, record FROM hopd_acme WHERE authority = $1 AND name = ANY($2)";
        let parameters = params![self.authority, names];
        let rows = self.session.run(async |it| it.query_typed(sql, &parameters).await).await?;
        rows.iter().map(|it| Ok((it.try_get(0)?, it.try_get(1)?, it.try_get(2)?))).collect()
    }

    /// Returns false, and writes nothing, if a record is stored whose version is not `old`.
    pub async fn write(&self, name: &str, [old, new]: [i64; 2], json: &str) -> Result<bool> {
        let sql = "INSERT INTO hopd_acme VALUES ($1, $2, $4, $5) ON CONFLICT (authority, name)
            DO UPDATE SET version = $4, record = $5 WHERE hopd_acme.version = $3";
        Ok(self.execute(sql, &params![self.authority, name, old, new, json]).await? == 1)
    }

    pub async fn delete(&self, name: &str, version: i64) -> Result<()> {
        let sql = "DELETE FROM hopd_acme WHERE (authority, name, version) = ($1, $2, $3)";
        self.execute(sql, &params![self.authority, name, version]).await.map(drop)
    }

    /// Says that this replica is alive, and which key authorizations it answers with.
    pub async fn announce(&self, challenges: &[String]) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM hopd_acme_replicas WHERE seen_at < now() - interval '1 hour' AND id <> $1)
            INSERT INTO hopd_acme_replicas VALUES ($1, $2, $3, now())
            ON CONFLICT (id) DO UPDATE SET challenges = $3, seen_at = now()";
        self.execute(sql, &params![self.replica, self.authority, challenges]).await.map(drop)
    }

    /// Whether every other replica that has announced itself lately answers this challenge.
    pub async fn all_answer(&self, challenge: &str) -> Result<bool> {
        let sql = "SELECT FROM hopd_acme_replicas WHERE id <> $1 AND authority = $2
            AND seen_at > now() - interval '15 seconds' AND $3 <> ALL(challenges)";
        Ok(self.execute(sql, &params![self.replica, self.authority, challenge]).await? == 0)
    }

    async fn execute(&self, sql: &str, parameters: &[(&(dyn ToSql + Sync), Type)]) -> Result<u64> {
        self.session.run(async |it| it.execute_typed(sql, parameters).await).await
    }
}
