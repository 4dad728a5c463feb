//! All that the released versions stored can still be read in full. This file has hopd 0.1's.

pub mod v0_2;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{
    comes_to_hear,
    gates::{browse, post},
};
use crate::support::{BROWSER, Daemon, Postgres, eventually};

pub const SPOOL_FILE: &str = "01a2ce55-8c5e-7b7c-aba5-50fbe0b78bb4.clicks";
const SIGNED: &str =
    "go.example/signed?exp=4638942037&sig=IUsPoa36KwU2wPHpERcxuZeG_US0ZM4mlqXnpbpzPQc";

pub fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/4467e9d").join(name)
}

pub fn restored_database() -> Postgres {
    restored_from(&fixture("database.sql"))
}

fn restored_from(dump: &Path) -> Postgres {
    let postgres = Postgres::empty();
    let mut psql = Command::new("psql");
    psql.args([&postgres.url(), "-X", "-v", "ON_ERROR_STOP=1", "-f"]).arg(dump);
    let output = psql.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    postgres
}

/// The links that have no gate, and so are in the cache dump too.
#[track_caller]
fn serves_the_open_links(replica: &Daemon) {
    for (url, expected) in [
        ("/PLAIN?a=1", "302 https://d.example/plain?a=1"),
        ("/th%C3%A9?a=1", "301 https://d.example/tea"),
        ("/docs/a", "308 https://d.example/v2/a"),
        ("/gone", "410"),
        ("/off", "404"),
        ("/over", "302 https://d.example/over"),
        ("/later", "404"),
        ("/routed", "302 https://d.example/arm"),
        ("go.example/", "302 https://d.example/home"),
        ("go.example/aB3", "302 https://d.example/upper"),
        ("go.example/ab3", "302 https://d.example/lower"),
        ("pending.example/a", "404"),
        ("old.example/a", "404"),
    ] {
        assert_eq!(browse(replica, url), expected, "{url}");
    }
    let german = replica.visit("/routed", &[BROWSER, "Accept-Language: de"]);
    assert_eq!(german.summary(), "302 https://d.example/de");
    assert_eq!(replica.get("go.example/aB3").status, 403);
}

/// The export has every record of the `released` one, with the same fields, and no other record.
#[track_caller]
fn exports_the_same(postgres: &Postgres, released: &Path) {
    let records = |text: &str| -> Vec<Value> {
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let old = records(&fs::read_to_string(released).unwrap());
    let mut new = records(&postgres.hopd(&["export"]).ok());
    // hopd 0.1 exported no ids.
    if old.iter().all(|it| it.get("link_id").is_none()) {
        for it in &mut new {
            it.as_object_mut().unwrap().remove("link_id");
        }
    }
    assert_eq!(new, old);
}

#[track_caller]
fn holds_everything(postgres: &Postgres) {
    exports_the_same(postgres, &fixture("export.jsonl"));
    serves_everything(postgres);
}

#[track_caller]
fn serves_everything(postgres: &Postgres) -> Daemon {
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    serves_the_open_links(&replica);
    assert_eq!(
        ["/turns", "/once", "/locked", "go.example/signed", SIGNED].map(|it| browse(&replica, it)),
        ["302 /1", "410", "200", "403", "302 https://d.example/signed"]
    );
    assert_eq!(
        post(&replica, "/locked", "192.0.2.1", "password=open-sesame-123").summary(),
        "303 https://d.example/locked"
    );
    replica
}

fn stats(postgres: &Postgres, source: &str) -> Value {
    postgres.hopd(&["stats", source, "--since", "2020-01-01", "--json"]).json()
}

#[test]
fn the_released_database_is_served_before_and_after_migrating() {
    serves_everything(&restored_database());
    let postgres = restored_database();
    postgres.hopd(&["migrate"]).ok();
    assert_eq!(stats(&postgres, "plain")["clicks"], 2);
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), ["13"]);
    holds_everything(&postgres);
}

#[test]
fn migrating_lets_the_daemons_role_use_the_ticket_keys_and_no_other_role() {
    let postgres = restored_database();
    postgres.sql("CREATE ROLE daemon; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO daemon;
         CREATE ROLE reader; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader");
    postgres.hopd(&["migrate"]).ok();
    let may_read = |role| {
        postgres.sql(&format!("SELECT has_table_privilege('{role}', 'hopd_ticket_keys', 'SELECT')"))
    };
    assert_eq!(["daemon", "reader"].map(may_read), [["t"], ["f"]]);
}

#[test]
fn the_released_export_is_imported() {
    let postgres = Postgres::migrated();
    postgres.call(&["import"]).args([fixture("export.jsonl")]).run().ok();
    holds_everything(&postgres);
}

#[test]
fn the_released_cache_dump_serves_while_postgres_is_down() {
    let (mut postgres, state) = (Postgres::empty(), TempDir::new().unwrap());
    postgres.kill();
    let address = format!("127.0.0.1:{}/postgres", postgres.port);
    let name = format!("cache-{:08x}.dump", crc32fast::hash(address.as_bytes()));
    fs::copy(fixture("cache.dump"), state.path().join(name)).unwrap();
    let hopd = postgres.replica().args(["--outage-limit", "99years", "--state-dir"]);
    let replica = hopd.args([state.path()]).start();
    serves_the_open_links(&replica);
    assert_eq!(browse(&replica, "/once"), "503");
}

#[test]
fn the_released_spool_is_stored() {
    let (postgres, state) = (restored_database(), TempDir::new().unwrap());
    postgres.hopd(&["migrate"]).ok();
    let spooled = state.path().join("clicks").join(SPOOL_FILE);
    fs::create_dir(state.path().join("clicks")).unwrap();
    fs::copy(fixture(SPOOL_FILE), &spooled).unwrap();
    let _replica = postgres.replica().args(["--state-dir"]).args([state.path()]).start();
    eventually("the spool is empty", || !spooled.exists());
    let newest =
        "SELECT concat_ws(' ', alias, c.status, is_bot, device, browser, os, nullif(language, ''),
            nullif(referrer_host, ''), served_by)
        FROM click_events c JOIN links l ON l.id = link_id ORDER BY occurred_at OFFSET 13";
    let person = "plain 302 f desktop Firefox Linux de news.example";
    assert_eq!(
        postgres.sql(newest),
        [person, person, person, "routed 302 t bot Other Other arm 1"]
    );
    assert_eq!(stats(&postgres, "plain")["clicks"], 5);
}

#[test]
fn the_released_schema_asks_for_a_migration_and_then_clicks_can_be_removed_under_a_publication() {
    let postgres = restored_database();
    postgres.hopd(&["link", "add", "new", "/1"]).fails_saying("run `hopd migrate`");
    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    postgres.hopd(&["migrate"]).ok();
    postgres.sql("SELECT hopd_forget_clicks('2026-12-31T23:59:59Z')");
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), ["0"]);
}
