//! The embedded migrations, and applying them.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use super::{privileges, repair};
use crate::database::{
    postgres::{Timeouts, is_lock_timeout, params},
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
    include_str!("../../../migrations/0016_search_and_resets.sql"),
    include_str!("../../../migrations/0017_history_pages.sql"),
    include_str!("../../../migrations/0018_exact_counts.sql"),
    include_str!("../../../migrations/0019_changed_domains.sql"),
    include_str!("../../../migrations/0020_far_replicas.sql"),
];
pub const VERSION: i32 = MIGRATIONS.len() as i32;

/// While a migration waits for a table's lock, lookups queue behind it. So it waits only this long,
/// and then tries again.
const LOCK_WAIT: Duration = Duration::from_millis(100);

/// The schema's version, or 0 if there is none. It fails if that is newer than this binary's.
pub(super) async fn known_version(client: &Client) -> anyhow::Result<i32> {
    let exists = "SELECT to_regclass('hopd_migrations') IS NOT NULL";
    if !client.query_typed_one(exists, &[]).await?.try_get(0)? {
        return Ok(0);
    }
    let sql = "SELECT coalesce(max(version), 0) FROM hopd_migrations";
    let found = client.query_typed_one(sql, &[]).await?.try_get(0)?;
    let message = format!(
        "the database's schema is version {found}, newer than this hopd's {VERSION}: upgrade hopd"
    );
    anyhow::ensure!(found <= VERSION, SchemaMismatch { message, is_newer: true });
    Ok(found)
}

/// What [`migrate`] found and did.
pub struct Migrated {
    /// The schema's version before, or 0 if there was none.
    pub found: i32,
    pub repairs: Vec<String>,
    /// The roles that can read secrets, apart from superusers and the tables' owner.
    pub secret_readers: Vec<String>,
}

/// Repairs the schema, and applies the migrations that it lacks. Each has a transaction of its own,
/// so one that builds an index does not keep the locks of one that altered a table.
pub async fn migrate(client: &mut Client) -> anyhow::Result<Migrated> {
    let supported = "SELECT current_setting('server_version_num')::int >= 140000 AND getdatabaseencoding() = 'UTF8'
        AND to_regcollation('\"und-x-icu\"') IS NOT NULL";
    anyhow::ensure!(
        client.query_typed_one(supported, &[]).await?.try_get::<_, bool>(0)?,
        "hopd needs PostgreSQL 14 or later with ICU, and a database in the UTF8 encoding"
    );
    let repairs = patiently(client, repair::run).await?;
    let found = patiently(client, apply_next).await?;
    while patiently(client, apply_next).await? < VERSION {}
    Ok(Migrated { found, repairs, secret_readers: privileges::secret_readers(client).await? })
}

/// Runs `step` in a transaction, and again for as long as it meets a lock. It is given the version.
async fn patiently<T>(
    client: &mut Client,
    step: impl AsyncFn(&Client, i32) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let give_up = Instant::now() + Timeouts::COMMAND.lock;
    loop {
        match attempt(client, &step).await {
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

async fn attempt<T>(
    client: &mut Client,
    step: &impl AsyncFn(&Client, i32) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let transaction = client.transaction().await?;
    // A concurrent migration waits for the advisory lock, and then finds the work done. The
    // functions that the migrations create keep the search path that is set here.
    let prepare = "
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock(x'686f7064'::int, 0);
        SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true)
        WHERE current_schema() IS NOT NULL";
    transaction.batch_execute(prepare).await?;
    transaction
        .batch_execute(&Timeouts { lock: LOCK_WAIT, ..Timeouts::COMMAND_EDIT }.sql())
        .await?;
    let found = known_version(transaction.client()).await?;
    let outcome = step(transaction.client(), found).await?;
    transaction.commit().await?;
    Ok(outcome)
}

/// Returns the version that it `found`. An empty database gets all migrations at once.
async fn apply_next(transaction: &Client, found: i32) -> anyhow::Result<i32> {
    let list = "CREATE TABLE IF NOT EXISTS hopd_migrations (
        version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())";
    transaction.batch_execute(list).await?;
    let missing = (1i32..).zip(MIGRATIONS).filter(|(version, _)| *version > found);
    let mut reached = found;
    for (version, sql) in missing.take(if found == 0 { usize::MAX } else { 1 }) {
        transaction.batch_execute(sql).await.with_context(|| {
            format!("cannot apply migration {version}; hopd needs a database or schema of its own, and an older version's backup must be restored into an empty one")
        })?;
        transaction
            .execute_typed("INSERT INTO hopd_migrations VALUES ($1)", &params![version])
            .await?;
        reached = version;
    }
    privileges::restrict(transaction, reached).await?;
    Ok(found)
}
