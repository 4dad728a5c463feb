//! The embedded migrations, and the check that a database has had exactly these.

use std::cmp::Ordering;

use anyhow::Context;
use tokio_postgres::{Client, GenericClient, types::Type};
use uuid::Uuid;

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/0001_links.sql"),
    include_str!("../../../migrations/0002_gates.sql"),
    include_str!("../../../migrations/0003_clicks.sql"),
];
pub const VERSION: i32 = MIGRATIONS.len() as i32;

/// A database that this program must not use as it is.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("the database has no hopd schema: run `hopd migrate`")]
    Unmigrated,
    #[error(
        "the database's schema is version {0} and this hopd needs {VERSION}: run `hopd migrate`"
    )]
    Older(i32),
    #[error("the database's schema is version {0}, newer than this hopd's {VERSION}: upgrade hopd")]
    Newer(i32),
    #[error("hopd needs PostgreSQL 14 or later, and a database in the UTF8 encoding")]
    Unsupported,
}

async fn version(client: &impl GenericClient) -> Result<i32, tokio_postgres::Error> {
    let exists =
        client.query_typed_one("SELECT to_regclass('hopd_migrations') IS NOT NULL", &[]).await?;
    if !exists.try_get(0)? {
        return Ok(0);
    }
    client
        .query_typed_one("SELECT coalesce(max(version), 0) FROM hopd_migrations", &[])
        .await?
        .try_get(0)
}

/// Returns the id of the install, which tells this database from any other.
pub async fn check(client: &Client) -> anyhow::Result<Uuid> {
    let found = version(client).await?;
    match found.cmp(&VERSION) {
        Ordering::Less if found == 0 => Err(Mismatch::Unmigrated.into()),
        Ordering::Less => Err(Mismatch::Older(found).into()),
        Ordering::Greater => Err(Mismatch::Newer(found).into()),
        Ordering::Equal => {
            Ok(client.query_typed_one("SELECT id FROM hopd_install", &[]).await?.try_get(0)?)
        }
    }
}

/// Applies what is missing, in one transaction, and returns the version that it found.
pub async fn migrate(client: &mut Client) -> anyhow::Result<i32> {
    let supported = "SELECT current_setting('server_version_num')::int >= 140000 AND getdatabaseencoding() = 'UTF8'";
    anyhow::ensure!(
        client.query_typed_one(supported, &[]).await?.try_get::<_, bool>(0)?,
        Mismatch::Unsupported
    );
    let transaction = client.transaction().await?;
    // Whoever comes second waits here, then finds the work done. Functions keep this search path.
    let prepare = "
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(x'686f7064'::int, 0);
        CREATE TABLE IF NOT EXISTS hopd_migrations (
            version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
        SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true)";
    transaction.batch_execute(prepare).await?;
    let found = version(&transaction).await?;
    anyhow::ensure!(found <= VERSION, Mismatch::Newer(found));
    for (version, sql) in (1i32..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        transaction.batch_execute(sql).await.with_context(|| {
            format!("cannot apply migration {version}; hopd needs a database or schema of its own")
        })?;
        transaction
            .execute_typed("INSERT INTO hopd_migrations VALUES ($1)", &[(&version, Type::INT4)])
            .await?;
    }
    transaction.commit().await?;
    Ok(found)
}
