//! The embedded migrations, and the check that a database has had these.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, GenericClient, types::Type};

use crate::{
    database::postgres::{Timeouts, met_lock},
    link::{Install, Schema},
    linkctrl::tables,
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/0001_links.sql"),
    include_str!("../../../migrations/0002_gates.sql"),
    include_str!("../../../migrations/0003_clicks.sql"),
    include_str!("../../../migrations/0004_unlocked_pass.sql"),
    include_str!("../../../migrations/0005_case_and_gone.sql"),
];
pub const VERSION: i32 = MIGRATIONS.len() as i32;

/// The migrations since only replace functions and allow more values, so replicas can be upgraded before them.
const OLDEST_SERVED: i32 = 3;

/// While a migration waits for a table, lookups wait behind it. So it waits briefly, and tries again.
const LOCK_WAIT: Duration = Duration::from_millis(100);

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
    #[error("this LinkCtrl database lacks what hopd reads, as LinkCtrl 0.3.0 has it: {}", .0.join(", "))]
    Lacks(Vec<String>),
}

pub const READ_ONLY: &str = "this database is LinkCtrl's, and hopd only serves it: make changes in LinkCtrl's dashboard or through its API, at /api/v1";

pub async fn kind(client: &impl GenericClient) -> Result<Schema, tokio_postgres::Error> {
    let sql = "SELECT to_regclass('hopd_migrations') IS NULL
        AND num_nulls(to_regclass('goose_db_version'), to_regclass('links')) = 0";
    let is_linkctrl = client.query_typed_one(sql, &[]).await?.try_get(0)?;
    Ok(if is_linkctrl { Schema::LinkCtrl } else { Schema::Hopd })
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

pub async fn check(client: &Client) -> anyhow::Result<Install> {
    let schema = kind(client).await?;
    if schema == Schema::LinkCtrl {
        let lacking = tables::lacking(client).await?;
        anyhow::ensure!(lacking.is_empty(), Mismatch::Lacks(lacking));
        return Ok(Install { id: tables::install_id(client).await?, schema });
    }
    match version(client).await? {
        0 => Err(Mismatch::Unmigrated.into()),
        found @ ..OLDEST_SERVED => Err(Mismatch::Older(found).into()),
        found if found > VERSION => Err(Mismatch::Newer(found).into()),
        _ => {
            let id =
                client.query_typed_one("SELECT id FROM hopd_install", &[]).await?.try_get(0)?;
            Ok(Install { id, schema })
        }
    }
}

/// Applies what is missing, in one transaction, and returns the version that it found.
pub async fn migrate(client: &mut Client) -> anyhow::Result<i32> {
    anyhow::ensure!(kind(client).await? == Schema::Hopd, READ_ONLY);
    let supported = "SELECT current_setting('server_version_num')::int >= 140000 AND getdatabaseencoding() = 'UTF8'";
    anyhow::ensure!(
        client.query_typed_one(supported, &[]).await?.try_get::<_, bool>(0)?,
        Mismatch::Unsupported
    );
    let give_up = Instant::now() + Timeouts::COMMAND.lock;
    loop {
        match apply_missing(client).await {
            Err(error) if met_lock(error.as_ref()) && Instant::now() < give_up => {
                sleep(5 * LOCK_WAIT).await
            }
            Err(error) if met_lock(error.as_ref()) => {
                anyhow::bail!("another transaction keeps a table locked; end it, and try again")
            }
            outcome => return outcome,
        }
    }
}

async fn apply_missing(client: &mut Client) -> anyhow::Result<i32> {
    let transaction = client.transaction().await?;
    // Whoever comes second waits here, then finds the work done. Functions keep this search path.
    let prepare = "
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(x'686f7064'::int, 0);
        CREATE TABLE IF NOT EXISTS hopd_migrations (
            version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
        SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true)";
    transaction.batch_execute(prepare).await?;
    transaction
        .batch_execute(&Timeouts { lock: LOCK_WAIT, ..Timeouts::COMMAND_EDIT }.sql())
        .await?;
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
