//! Makes again the keys, indexes and triggers that a database has lost, as in a restore that was
//! written to while it ran.

use anyhow::{Context, bail, ensure};
use tokio_postgres::{Client, types::Type};

use super::{
    parts::{self, Kind, Part},
    usable::{HAS_PG_RESTORE, RESTORED_LAST},
};
use crate::database::postgres::params;

const RESTORE_AGAIN: &str =
    "if no restore is under way, restore a whole backup into an empty database";

/// Brings the schema to what `version` should have, and says what that took.
pub(super) async fn run(transaction: &Client, version: i32) -> anyhow::Result<Vec<String>> {
    let holds = async |condition: &str| -> anyhow::Result<bool> {
        Ok(transaction.query_typed_one(&format!("SELECT {condition}"), &[]).await?.try_get(0)?)
    };
    if version == 0 {
        let is_empty = holds("to_regproc('hopd_segment_key') IS NULL").await?;
        ensure!(is_empty, "hopd_migrations is missing or empty; {RESTORE_AGAIN}");
        return Ok(Vec::new());
    }
    let all = Vec::from_iter(parts::of_version(version));
    let mut missing = Vec::new();
    for row in transaction.query_typed(&parts::missing_sql(all.iter().copied()), &[]).await? {
        missing.push(all[usize::try_from(row.try_get::<_, i64>(0)?)? - 1]);
    }
    missing.sort_by_key(|part| part.kind);
    if let Some(lost) = missing.first().filter(|part| part.kind < Kind::Key) {
        bail!("{} is missing; {RESTORE_AGAIN}", lost.name);
    }
    ensure!(
        all.iter().all(|it| it.name != RESTORED_LAST)
            || holds("EXISTS (SELECT FROM zz_hopd_restored)").await?,
        "zz_hopd_restored is empty, so other tables may lack rows too; {RESTORE_AGAIN}. \
         To use the tables as they are, run: INSERT INTO zz_hopd_restored DEFAULT VALUES"
    );
    let is_being_restored = holds(HAS_PG_RESTORE).await?;
    ensure!(
        !is_being_restored || (missing.is_empty() && version == super::migrations::VERSION),
        "pg_restore is running in this database; try again once it has ended"
    );
    // A subscriber gets its rows' ids, and the effects of triggers, from its publisher.
    let subscribes = "EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'links'::regclass)";
    let is_written_by_others = is_being_restored || holds(subscribes).await?;

    let mut repairs = Vec::new();
    if !is_written_by_others {
        repairs.extend(advance_sequences(transaction, &all).await?);
    }
    for part in missing {
        let made = make(transaction, part).await;
        repairs
            .push(made.with_context(|| format!("cannot repair {} on {}", part.name, part.table))?);
    }
    if !is_written_by_others {
        repairs.extend(enable_triggers(transaction, &all).await?);
    }
    Ok(repairs)
}

async fn make(transaction: &Client, part: &Part) -> anyhow::Result<String> {
    let Part { table, name, definition, .. } = part;
    let mut report = format!("made {name} on {table} again");
    let sql = match part.kind {
        Kind::Key => {
            transaction.batch_execute(&format!("LOCK {table}")).await?;
            match settle_duplicates(transaction, part).await? {
                0 => {}
                rows => report += &format!(", after settling {rows} duplicate rows"),
            }
            format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition}")
        }
        // Rows that lost their parent meanwhile are never read, so they may stay.
        Kind::ForeignKey => {
            format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition} NOT VALID")
        }
        Kind::Index => format!("DROP INDEX IF EXISTS {name}; {definition}"),
        _ => definition.clone(),
    };
    transaction.batch_execute(&sql).await?;
    Ok(report)
}

/// Leaves one row for each value of the key, where that loses nothing that matters. In any other
/// table only exact copies go, and PostgreSQL's error then names a value for the operator to settle.
async fn settle_duplicates(transaction: &Client, key: &Part) -> anyhow::Result<u64> {
    let table = key.table.as_str();
    let columns =
        key.definition.split(['(', ')']).nth(1).context("its definition has no columns")?;
    let has_trigger = "SELECT FROM pg_trigger WHERE tgrelid = 'links'::regclass AND tgname = 'keep_deleted' AND tgenabled <> 'D'";
    let keeps_history = transaction.execute_typed(has_trigger, &[]).await? > 0;
    let (same, best_first) = match table {
        "analytics_salts" => (columns, "salt"),
        // A link that was spent must not open again.
        "link_click_budget" | "deleted_link_budget" => (columns, "consumed DESC, rotation DESC"),
        // The older link goes to the history, so it must not be deleted while that is not kept.
        "links" if keeps_history => (columns, "created_at DESC"),
        "hopd_ticket_keys" | "hopd_click_batches" | "hopd_attempts" | "hopd_acme"
        | "hopd_acme_replicas" | "hopd_answers" | "hopd_visitors" | "hopd_changes"
        | "hopd_migrations" | "link_search" | "console_files" => (columns, "ctid"),
        _ => ("t::text", "ctid"),
    };
    let surplus = |same: &str| {
        format!(
            "ctid = ANY (ARRAY(SELECT ctid FROM (
                 SELECT ctid, row_number() OVER (PARTITION BY {same} ORDER BY {best_first}) AS n
                 FROM {table} t WHERE ({columns}) IS NOT NULL) numbered WHERE n > 1))"
        )
    };
    let is_generated = "SELECT FROM pg_attribute WHERE attrelid = $1::regclass AND attname = $2 AND attidentity <> ''";
    let parameters = params![table, columns];
    let sql = if transaction.execute_typed(is_generated, &parameters).await? > 0 {
        format!("UPDATE {table} SET {columns} = DEFAULT WHERE {}", surplus(columns))
    } else {
        format!("DELETE FROM {table} WHERE {}", surplus(same))
    };
    Ok(transaction.execute_typed(&sql, &[]).await?)
}

/// Logical replication copies rows, but not the sequences that numbered them.
async fn advance_sequences(transaction: &Client, all: &[&Part]) -> anyhow::Result<Vec<String>> {
    let tables = Vec::from_iter(all.iter().filter(|it| it.kind == Kind::Table).map(|it| &it.name));
    let find = "SELECT name, quote_ident(attname), sequence
        FROM unnest($1) t(name) JOIN pg_attribute ON attrelid = t.name::regclass AND attnum > 0 AND NOT attisdropped,
            pg_get_serial_sequence(name, attname) sequence WHERE sequence IS NOT NULL";
    let mut repairs = Vec::new();
    for row in transaction.query_typed(find, &params![tables]).await? {
        let (table, column, sequence): (&str, &str, &str) =
            (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        let advance = format!(
            "SELECT setval($1::regclass, highest) FROM (SELECT max({column}) FROM {table}) used(highest), {sequence}
             WHERE highest >= last_value + is_called::int"
        );
        if transaction.execute_typed(&advance, &params![sequence]).await? > 0 {
            repairs.push(format!("advanced the ids of {table} past those in use"));
        }
    }
    Ok(repairs)
}

/// `pg_restore --disable-triggers` enables them again only for ordinary sessions.
async fn enable_triggers(transaction: &Client, all: &[&Part]) -> anyhow::Result<Vec<String>> {
    let mut repairs = Vec::new();
    for Part { kind, table, name, .. } in all {
        let (state, mode) = match kind {
            Kind::Trigger => ("O", ""),
            Kind::AlwaysTrigger => ("A", "ALWAYS"),
            _ => continue,
        };
        let differs = "SELECT FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname = $2 AND tgenabled::text <> $3";
        let parameters =
            [(table as _, Type::TEXT), (name as _, Type::TEXT), (&state as _, Type::TEXT)];
        if transaction.execute_typed(differs, &parameters).await? > 0 {
            transaction
                .batch_execute(&format!("ALTER TABLE {table} ENABLE {mode} TRIGGER {name}"))
                .await?;
            repairs.push(format!("enabled the trigger {name} on {table}"));
        }
    }
    Ok(repairs)
}
