//! The embedded migrations, and the check that they have been applied to a database.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_postgres::{Client, types::Type};

use crate::database::{
    postgres::{Timeouts, is_lock_timeout},
    schema::SchemaMismatch,
};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/0001_links.sql"),
    include_str!("../../../migrations/0002_gates.sql"),
    include_str!("../../../migrations/0003_clicks.sql"),
    include_str!("../../../migrations/0004_unlocked_pass.sql"),
    include_str!("../../../migrations/0005_case_and_gone.sql"),
    include_str!("../../../migrations/0006_ticket_keys.sql"),
    include_str!("../../../migrations/0007_certificates.sql"),
    include_str!("../../../migrations/0008_headers.sql"),
    include_str!("../../../migrations/0009_history.sql"),
    include_str!("../../../migrations/0010_keys_and_search.sql"),
    include_str!("../../../migrations/0011_rollups.sql"),
    include_str!("../../../migrations/0012_changed_keys.sql"),
    include_str!("../../../migrations/0013_console.sql"),
    include_str!("../../../migrations/0014_whole_schema.sql"),
    include_str!("../../../migrations/0015_key_makers.sql"),
    include_str!("../../../migrations/0018_link_search.sql"),
    include_str!("../../../migrations/0019_history_pages.sql"),
    include_str!("../../../migrations/0016_exact_counts.sql"),
    include_str!("../../../migrations/0017_changed_domains.sql"),
];
pub const VERSION: i32 = MIGRATIONS.len() as i32;

/// The schema version of hopd 0.1. It is still served, so that replicas can be upgraded
/// before the database is migrated.
const OLDEST_SERVED: i32 = 4;

/// While a migration waits for a table's lock, lookups queue behind it. So it waits only this long,
/// and then tries again.
const LOCK_WAIT: Duration = Duration::from_millis(100);

async fn version(client: &Client) -> Result<i32, tokio_postgres::Error> {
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

/// Whether the schema has the `headers` columns.
pub(super) async fn has_headers(client: &Client) -> Result<bool, tokio_postgres::Error> {
    const ADDED_IN: i32 = 8;
    Ok(version(client).await? >= ADDED_IN)
}

/// Whether the database is hopd's own, and has every migration. This looks for a table of the last one.
pub async fn is_current(client: &Client) -> Result<bool, tokio_postgres::Error> {
    client
        .query_typed_one("SELECT to_regclass('console_sessions') IS NOT NULL", &[])
        .await?
        .try_get(0)
}

pub(super) async fn check(client: &Client) -> anyhow::Result<()> {
    let mismatch = match version(client).await? {
        0 => SchemaMismatch::new("the database has no hopd schema: run `hopd migrate`"),
        found @ ..OLDEST_SERVED => SchemaMismatch::new(format!(
            "the database's schema is version {found} and this hopd needs {VERSION}: run `hopd migrate`"
        )),
        found if found > VERSION => newer(found),
        _ => return Ok(()),
    };
    Err(mismatch.into())
}

fn newer(found: i32) -> SchemaMismatch {
    let message = format!(
        "the database's schema is version {found}, newer than this hopd's {VERSION}: upgrade hopd"
    );
    SchemaMismatch { message, is_newer: true }
}

/// Applies what is missing, and returns the version that it found. Each migration has a transaction
/// of its own, so one that builds an index does not keep the locks of one that altered a table.
pub async fn migrate(client: &mut Client) -> anyhow::Result<i32> {
    let supported = "SELECT current_setting('server_version_num')::int >= 140000 AND getdatabaseencoding() = 'UTF8'";
    anyhow::ensure!(
        client.query_typed_one(supported, &[]).await?.try_get::<_, bool>(0)?,
        "hopd needs PostgreSQL 14 or later, and a database in the UTF8 encoding"
    );
    let found = apply_next_patiently(client).await?;
    while apply_next_patiently(client).await? < VERSION {}
    Ok(found)
}

async fn apply_next_patiently(client: &mut Client) -> anyhow::Result<i32> {
    let give_up = Instant::now() + Timeouts::COMMAND.lock;
    loop {
        match apply_next(client).await {
            Err(error) if is_lock_timeout(error.as_ref()) && Instant::now() < give_up => {
                sleep(5 * LOCK_WAIT).await
            }
            Err(error) if is_lock_timeout(error.as_ref()) => {
                anyhow::bail!("another transaction keeps a table locked; end it, and try again")
            }
            outcome => return outcome,
        }
    }
}

/// Returns the version that it found. An empty database gets all migrations at once.
async fn apply_next(client: &mut Client) -> anyhow::Result<i32> {
    let transaction = client.transaction().await?;
    // A concurrent migration waits for the advisory lock, and then finds the work done. The
    // functions that the migrations create keep the search path that is set here.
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
    let found = version(transaction.client()).await?;
    anyhow::ensure!(found <= VERSION, newer(found));
    let missing = (1i32..).zip(MIGRATIONS).filter(|(version, _)| *version > found);
    for (version, sql) in missing.take(if found == 0 { usize::MAX } else { 1 }) {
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
