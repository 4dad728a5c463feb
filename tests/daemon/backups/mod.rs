//! Restoring, repairing, protecting and moving the database, and the work that shares it.

mod moving;
mod privileges;
mod repair;
mod restore;
mod sharing;

use std::{path::Path, process::Command};

use crate::support::Postgres;

/// Runs a script that must succeed, in `directory`. It finds the database in `$URL`.
#[track_caller]
fn shell(postgres: &Postgres, directory: &Path, script: &str) -> String {
    let hopd = Path::new(env!("CARGO_BIN_EXE_hopd")).parent().unwrap();
    let mut bash = Command::new("timeout");
    bash.args(["120", "bash", "-euo", "pipefail", "-c", script]).current_dir(directory);
    bash.env("PATH", format!("{}:{}", hopd.display(), std::env::var("PATH").unwrap()));
    let output = bash.env("URL", postgres.url()).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn count(postgres: &Postgres, rows: &str) -> u64 {
    postgres.sql(&format!("SELECT count(*) FROM {rows}"))[0].parse().unwrap()
}

/// hopd's tables, with the partitions of clicks.
fn tables(postgres: &Postgres) -> Vec<String> {
    postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY tablename")
}

#[test]
fn the_list_of_the_schemas_parts_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let made = shell(&Postgres::empty(), root, r#"migrations/list-parts "$URL""#);
    let listed = std::fs::read_to_string(root.join("migrations/parts.tsv")).unwrap();
    assert!(made == listed, "run migrations/list-parts, as it says at its top");
}

#[test]
fn export_says_what_it_leaves_out() {
    let postgres = Postgres::migrated();
    let (export, help) = (postgres.hopd(&["export"]), postgres.hopd(&["export", "--help"]).ok());
    for word in ["keys", "clicks", "history", "certificates", "pg_dump"] {
        assert!(export.stderr.contains(word) && help.contains(word), "{word}: {export:?}");
    }
}
