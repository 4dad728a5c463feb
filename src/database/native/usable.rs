//! Decides whether the schema may be used. No other code asks which schema it has.
//!
//! | The schema is | Then |
//! | --- | --- |
//! | not whole, as during a restore | Every transaction fails, just as in an outage. |
//! | older than this binary | Links are served from the rows as they are. Clicks, upkeep and management wait. |
//!
//! The check is sent with a transaction's `BEGIN`, so it costs no round trip, and if it fails, so do
//! the statements after it. It reads `hopd_migrations`, and that lock lasts until the transaction
//! ends. A restore has to drop or empty that table before it fills any, so no restore can begin
//! between the check and a write.

use std::sync::LazyLock;

use futures_util::future::join_all;
use tokio_postgres::{Client, Error, error::SqlState};

use super::{
    migrations::{self, VERSION},
    parts::{self, PARTS, Part},
};
use crate::database::{
    Schema,
    postgres::{Timeouts, has_sql_state},
    schema::SchemaMismatch,
};

/// The table that a restore fills last. hopd 0.2 cannot have damaged a schema that has it.
pub(super) const RESTORED_LAST: &str = "zz_hopd_restored";
/// hopd 0.2 made restores lose these keys. Such a database is served until it is migrated, which
/// repairs them. The statements that add rows to their tables name the key, and so fail without it.
const LOST_BY_OLD_REPLICAS: [&str; 2] = ["analytics_salts_pkey", "hopd_ticket_keys_pkey"];

/// What a transaction needs of the schema.
#[derive(Debug, Clone, Copy)]
pub enum Need {
    /// For serving visitors.
    Whole,
    /// Whole, and of this binary's version.
    Current,
}

impl Need {
    /// Makes a transaction with these timeouts fail unless the schema meets this need.
    pub fn guard(self, timeouts: Timeouts) -> Timeouts {
        Timeouts { guard: self.statements(), ..timeouts }
    }

    /// Like [`guard`](Self::guard), for a database that may be another program's.
    pub fn guard_in(self, schema: &dyn Schema, timeouts: Timeouts) -> Timeouts {
        if schema.read_only_reason().is_none() { self.guard(timeouts) } else { timeouts }
    }

    /// The same check, in a transaction that has begun.
    pub async fn check(self, transaction: &Client) -> Result<(), Error> {
        let sent = self.statements().iter().map(|sql| transaction.batch_execute(sql));
        join_all(sent).await.into_iter().collect()
    }

    /// The same check, where there may be no transaction.
    async fn check_alone(self, client: &Client) -> Result<(), Error> {
        client.batch_execute(&self.statements().join(";")).await
    }

    /// PostgreSQL logs the text of a statement that fails, so the long one only leaves its verdict
    /// in a setting, and a short one raises it.
    fn statements(self) -> &'static [String] {
        static WHOLE: LazyLock<[String; 2]> =
            LazyLock::new(|| [verdict_sql(1, i32::MAX), RAISE_VERDICT.into()]);
        static CURRENT: LazyLock<[String; 3]> = LazyLock::new(|| {
            [verdict_sql(VERSION, VERSION), RAISE_VERDICT.into(), LOCK_IN_ORDER.into()]
        });
        match self {
            Self::Whole => &*WHOLE,
            Self::Current => &*CURRENT,
        }
    }
}

/// Fails unless visitors can be served. A schema that is not whole is no mismatch, since a restore
/// may yet end.
pub(super) async fn check_before_use(client: &Client) -> anyhow::Result<()> {
    let is_whole = Timeouts::READ.around(client, Need::Whole.check(client)).await;
    let unusable = is_whole.as_ref().err().and_then(|error| Unusable::of(error));
    if unusable.is_none() {
        is_whole?;
    }
    migrations::known_version(client).await?;
    match unusable {
        None => Ok(()),
        Some(unusable) if unusable.cause == Cause::NotWhole => Err(unusable.into()),
        Some(unusable) => Err(SchemaMismatch::new(unusable.message).into()),
    }
}

/// Whether a statement for visitors has failed because `hopd migrate` has yet to make its table.
pub fn lacks_table(error: &(dyn std::error::Error + 'static)) -> bool {
    has_sql_state(error, &SqlState::UNDEFINED_TABLE)
}

/// Like [`lacks_table`], or else this role may not read the table.
pub fn is_unreadable(error: &(dyn std::error::Error + 'static)) -> bool {
    lacks_table(error) || has_sql_state(error, &SqlState::INSUFFICIENT_PRIVILEGE)
}

/// Why the schema cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Unusable {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Absent,
    NotWhole,
    Older,
    Newer,
}

impl Cause {
    const ALL: [Self; 4] = [Self::Absent, Self::NotWhole, Self::Older, Self::Newer];

    /// The standard leaves the classes from `I` to `Z` to applications.
    fn sql_state(self) -> String {
        format!("UH00{}", self as u8)
    }
}

impl Unusable {
    /// `None` unless `error`, or one of its causes, is a failure of the check.
    pub fn of(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        let refusal = std::iter::successors(Some(error), |it| it.source())
            .find_map(|it| it.downcast_ref::<Error>()?.as_db_error())?;
        let cause = Cause::ALL.into_iter().find(|it| it.sql_state() == refusal.code().code())?;
        Some(Self { cause, message: refusal.message().into() })
    }
}

const RAISE_VERDICT: &str = "DO $$ DECLARE verdict text := current_setting('hopd.unusable'); BEGIN
    IF verdict <> '' THEN RAISE '%', substr(verdict, 6) USING ERRCODE = left(verdict, 5); END IF; END $$";

/// To drop a foreign key, a restore locks its table and then the one that it refers to. A transaction
/// that read `domains` before `links` would deadlock with that, and PostgreSQL might fail the restore.
const LOCK_IN_ORDER: &str = "LOCK link_click_budget, links IN ACCESS SHARE MODE";

pub(super) const HAS_PG_RESTORE: &str = "EXISTS (SELECT FROM pg_stat_get_activity(NULL)
    WHERE application_name = 'pg_restore' AND datid = (SELECT oid FROM pg_database WHERE datname = current_database()))";

/// In a parallel restore of data alone, only the connection of `pg_restore` shows that it has not
/// ended. This tells it from a restore of other tables, which leaves hopd's triggers and links alone.
const LOOKS_RESTORED: &str = "NOT EXISTS (SELECT FROM links) OR EXISTS (
    SELECT FROM pg_trigger t, hopd_install WHERE tgrelid IN ('links'::regclass, 'domains'::regclass)
    AND tgname IN ('log_insert', 'log_any') AND strpos(triggers_seen, t.oid || ':' || t.xmin) = 0)";

/// Sets `hopd.unusable` to an SQLSTATE and a message, or to nothing if the schema is whole and its
/// version is from `oldest` to `newest`.
fn verdict_sql(oldest: i32, newest: i32) -> String {
    let [absent, not_whole, older, newer] = Cause::ALL.map(Cause::sql_state);
    let marker = PARTS.iter().find(|it| it.name == RESTORED_LAST);
    let guarded_since = marker.map_or(VERSION, |it| it.versions().start);
    let since = |part: &Part| {
        let is_excused = LOST_BY_OLD_REPLICAS.contains(&part.name.as_str());
        if is_excused { guarded_since } else { part.versions().start }
    };
    let since = Vec::from_iter(PARTS.iter().map(|it| since(it).to_string())).join(",");
    let until = Vec::from_iter(PARTS.iter().map(|it| it.versions().end.to_string())).join(",");
    let missing = parts::missing_sql(&*PARTS);
    format!(
        "DO $$
        DECLARE
            found_version int;
            lack text;
            verdict text := '';
        BEGIN
            IF to_regclass('hopd_migrations') IS NOT NULL THEN
                -- A migration that commits meanwhile may remove parts of the version before it.
                LOOP
                    found_version := (SELECT max(version) FROM hopd_migrations);
                    lack := (SELECT name FROM ({missing}) missing WHERE found_version >= ('{{{since}}}'::int[])[n]
                             AND found_version < ('{{{until}}}'::int[])[n] LIMIT 1) || ' is missing';
                    EXIT WHEN lack IS NULL;
                    EXIT WHEN found_version = (SELECT max(version) FROM hopd_migrations);
                END LOOP;
            END IF;
            IF found_version IS NULL THEN
                lack := 'hopd_migrations is missing or empty';
            END IF;
            IF lack IS NULL AND found_version >= {guarded_since} THEN
                lack := (SELECT 'zz_hopd_restored is empty' WHERE NOT EXISTS (SELECT FROM zz_hopd_restored));
            END IF;
            IF lack IS NULL AND {HAS_PG_RESTORE} THEN
                {LOCK_IN_ORDER};
                lack := (SELECT 'pg_restore is running' WHERE {LOOKS_RESTORED});
            END IF;
            IF found_version IS NULL AND to_regproc('hopd_segment_key') IS NULL THEN
                verdict := '{absent}the database has no hopd schema: run `hopd migrate`';
            ELSIF found_version > {newest} THEN
                verdict := format('{newer}the database''s schema is version %s, newer than this hopd''s {VERSION}: upgrade hopd', found_version);
            ELSIF lack IS NOT NULL THEN
                verdict := format('{not_whole}the database''s schema is not whole (%s): wait for its restore to end, or else run `hopd migrate`', lack);
            ELSIF found_version < {oldest} THEN
                verdict := format('{older}the database''s schema is version %s and this hopd needs {VERSION}: run `hopd migrate`', found_version);
            END IF;
            PERFORM set_config('hopd.unusable', verdict, true);
        END $$"
    )
}

/// Runs a read of `links`, and fails during a restore, in which links would seem to be gone. The full
/// check costs PostgreSQL several times what a lookup does, so it is made only if the table is in doubt.
pub async fn read_links<T, Read: Future<Output = Result<T, Error>>>(
    client: &Client,
    read: impl Fn() -> Read,
) -> Result<T, Error> {
    let (has_links, found) = tokio::join!(biased; has_links(client), read());
    if has_links? {
        return found;
    }
    Ok(tokio::try_join!(biased; Need::Whole.check_alone(client), read())?.1)
}

/// Whether `links` surely has its rows. A restore fills the table before it makes its keys, and a
/// restore of data alone fills it in one transaction.
async fn has_links(client: &Client) -> Result<bool, Error> {
    let sql = "SELECT FROM links WHERE to_regclass('one_link_for_each_path') IS NOT NULL ORDER BY id LIMIT 1";
    Ok(client.execute_typed(sql, &[]).await? > 0)
}
