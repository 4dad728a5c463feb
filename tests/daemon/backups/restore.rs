//! Restoring beside running replicas.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{count, shell, tables};
use crate::{
    database::{
        api::{TOKEN, call},
        comes_to_hear,
        gates::browse,
        released::v0_2,
        seeded_database,
    },
    support::{Certificates, Daemon, Postgres, Proxy, TIMEOUT, eventually},
    tls::with_tls,
};

const EMPTY_THE_SCHEMA: &str =
    "LOCK hopd_migrations; DROP SCHEMA public CASCADE; CREATE SCHEMA public";

/// It looks every link up, and so has nothing but the database to go by.
fn start(postgres: &Postgres) -> Daemon {
    let hopd = postgres.replica().without_shared_tier().env("HOPD_ADMIN_TOKEN", TOKEN);
    with_tls(hopd.args(["--probe-interval", "200ms"]), "--tls-listen", &Certificates::new()).start()
}

fn with_links(postgres: Postgres) -> Postgres {
    postgres.sql(
        "INSERT INTO links (alias, primary_url) SELECT n, '/x' FROM generate_series(0, 20000) n;
         INSERT INTO links (alias, primary_url, max_clicks) VALUES ('spent', '/x', 1);
         INSERT INTO link_click_budget SELECT id, 1 FROM links WHERE alias = 'spent'",
    );
    postgres
}

fn empty_the_tables(postgres: &Postgres) -> String {
    let all = tables(postgres).join(", ");
    format!("BEGIN; LOCK hopd_migrations; ALTER TABLE links DISABLE TRIGGER USER; ALTER TABLE domains DISABLE TRIGGER USER; TRUNCATE {all};
        ALTER TABLE links ENABLE TRIGGER USER; ALTER TABLE domains ENABLE TRIGGER USER; COMMIT")
}

/// Every row, with the transaction that wrote it.
fn all_rows(postgres: &Postgres) -> Vec<String> {
    let digest = |table| {
        format!(
            "SELECT '{table} ' || count(*) || ' ' || coalesce(sum(xmin::text::bigint), 0) FROM {table};"
        )
    };
    postgres.sql(&String::from_iter(tables(postgres).into_iter().map(digest)))
}

/// Neither a running replica nor a new one answers from the database, or writes to it.
#[track_caller]
fn is_an_outage(postgres: &Postgres, running: &Daemon, unvisited_link: &str) {
    eventually("the replica notices", || running.metric("postgres_up") == 0.0);
    let before = all_rows(postgres);
    let new = start(postgres);
    new.comes_to_log("is not whole");
    for replica in [running, &new] {
        assert_eq!([unvisited_link, "/spent"].map(|it| browse(replica, it)), ["503", "503"]);
        assert_eq!(browse(replica, "/b"), "301 /any");
        let (status, problem) = call(replica, "POST", "/links", json!({"target": "/1"}));
        assert!(status == 503 && problem.to_string().contains("is not whole"), "{problem}");
        assert_eq!(call(replica, "DELETE", "/cache", Value::Null).0, 503);
        replica.comes_to_log("clicks wait in the spool");
    }
    new.stop();
    assert_eq!(all_rows(postgres), before);
}

#[test]
fn each_stage_of_a_restore_is_an_outage_without_writes() {
    for postgres in [Postgres::migrated(), v0_2::database()].map(with_links) {
        let (work, replica) = (TempDir::new().unwrap(), start(&postgres));
        let run = |script: &str| shell(&postgres, work.path(), script);
        comes_to_hear(&replica);
        run(
            r#"pg_dump -Fc -f dump "$URL"; pg_restore -l dump | grep -v 'FK CONSTRAINT' > most; pg_restore -l dump | grep 'FK CONSTRAINT' > last"#,
        );
        postgres.sql(EMPTY_THE_SCHEMA);
        for (link, stage) in ["--section=pre-data", "--section=data", "--section=post-data -L most"]
            .iter()
            .enumerate()
        {
            run(&format!(r#"pg_restore --exit-on-error {stage} -d "$URL" dump"#));
            is_an_outage(&postgres, &replica, &format!("/{link}"));
        }
        run(r#"pg_restore --exit-on-error -L last -d "$URL" dump"#);
        replica.comes_to_answer("/7", "302 /x");
        assert!(!postgres.hopd(&["migrate"]).ok().contains("repaired"));
        eventually("the clicks of the outage are stored", || {
            count(&postgres, "click_events WHERE status = 301") >= 3
        });
    }
}

#[test]
fn a_restore_of_data_alone_is_an_outage_until_its_last_table() {
    let (postgres, work) = (with_links(Postgres::migrated()), TempDir::new().unwrap());
    let (replica, run) = (start(&postgres), |script: &str| shell(&postgres, work.path(), script));
    comes_to_hear(&replica);
    let list =
        run(r#"pg_dump -Fc -f dump "$URL"; pg_restore -l dump | grep 'TABLE DATA' | tee all"#);
    assert!(list.lines().last().unwrap().contains("zz_hopd_restored"), "{list}");
    let restore = |tables: &str| {
        run(&format!(
            r#"grep {tables} all > some; pg_restore -a -e --disable-triggers -L some -d "$URL" dump"#
        ))
    };
    postgres.sql(&empty_the_tables(&postgres));
    restore("-vE ' (links|zz_hopd_restored) '");
    is_an_outage(&postgres, &replica, "/1");
    postgres.hopd(&["migrate"]).fails_saying("may lack rows");

    // A parallel restore may finish any table last.
    let url = format!("{}?application_name=pg_restore", postgres.url());
    let restorer = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    restore("zz_hopd_restored");
    is_an_outage(&postgres, &replica, "/2");
    restore("' links '");
    drop(restorer);
    replica.comes_to_answer("/3", "302 /x");

    // Once the schema has been seen whole, a restore of other tables does not matter.
    comes_to_hear(&replica);
    let _restorer = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    assert_eq!(browse(&replica, "/spent"), "410");
}

#[test]
fn no_kind_of_restore_under_load_fails_or_gives_a_wrong_answer() {
    let (postgres, work) = (with_links(Postgres::migrated()), TempDir::new().unwrap());
    let run = |script: &str| shell(&postgres, work.path(), script);
    let replicas = [start(&postgres), postgres.replica().start()];
    replicas.iter().for_each(comes_to_hear);
    run(r#"pg_dump -Fc -f dump "$URL""#);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(|| {
                let started = std::time::Instant::now();
                let goes_on = |_: &u32| !is_over.load(Relaxed) && started.elapsed() < 4 * TIMEOUT;
                for link in (0..20_000).cycle().take_while(goes_on) {
                    let answer = browse(replica, &format!("/{link}"));
                    assert!(answer == "302 /x" || answer == "503", "/{link}: {answer}");
                    let answer = browse(replica, "/spent");
                    assert!(answer == "410" || answer == "503", "/spent: {answer}");
                    crate::support::pause(2);
                }
            });
        }
        for (before, options) in [
            ("", "--clean"),
            ("", "--clean -j 4"),
            (EMPTY_THE_SCHEMA, ""),
            (&empty_the_tables(&postgres), "--data-only --disable-triggers -j 4"),
        ] {
            // Locking every table at once can deadlock with any transaction that uses two.
            eventually("it is emptied", || postgres.connect().batch_execute(before).is_ok());
            run(&format!(r#"pg_restore --exit-on-error {options} -d "$URL" dump"#));
            for replica in &replicas {
                eventually("it recovers", || browse(replica, "/spent") == "410");
            }
        }
        is_over.store(true, Relaxed);
    });
    replicas.into_iter().for_each(Daemon::stop);
}

#[test]
fn the_check_takes_its_locks_in_the_order_of_a_restore() {
    let postgres = seeded_database();
    let mut restorer = postgres.connect();
    restorer.batch_execute("SET application_name = 'pg_restore'").unwrap();
    restorer.batch_execute("BEGIN; LOCK link_click_budget").unwrap();
    std::thread::scope(|scope| {
        let command = scope.spawn(|| postgres.hopd(&["link", "list"]));
        eventually("the command waits", || {
            count(&postgres, "pg_stat_activity WHERE wait_event_type = 'Lock'") > 0
        });
        restorer.batch_execute("LOCK links NOWAIT; COMMIT").unwrap();
        command.join().unwrap();
    });
}

#[test]
fn a_restore_cannot_begin_between_the_check_and_a_write() {
    let postgres = seeded_database();
    let replica = start(&postgres);
    comes_to_hear(&replica);
    let open = postgres.begin("SELECT FROM domains FOR UPDATE");
    std::thread::scope(|scope| {
        let edit =
            scope.spawn(|| call(&replica, "PATCH", "/domains/default", json!({"bots": "block"})));
        eventually("the edit waits", || {
            count(&postgres, "pg_stat_activity WHERE wait_event_type = 'Lock'") > 0
        });
        let mut restorer = postgres.connect();
        let refusal = restorer
            .batch_execute("SET lock_timeout = 50; DROP TABLE hopd_migrations")
            .unwrap_err();
        assert_eq!(refusal.code(), Some(&postgres::error::SqlState::LOCK_NOT_AVAILABLE));
        drop(open);
        edit.join().unwrap();
    });
}

#[test]
fn a_call_holds_no_table_that_dropping_a_foreign_key_needs_next() {
    let postgres = seeded_database();
    let replica = start(&postgres);
    comes_to_hear(&replica);
    let mut restorer = postgres.begin("LOCK links");
    std::thread::scope(|scope| {
        scope.spawn(|| call(&replica, "GET", "/links/a", Value::Null));
        eventually("the call waits", || count(&postgres, "pg_locks WHERE NOT granted") > 0);
        restorer.batch_execute("SET lock_timeout = 900; LOCK domains; COMMIT").unwrap();
    });
}

#[test]
fn a_replica_that_restarts_while_the_database_is_empty_serves_its_dump() {
    let (postgres, state) = (seeded_database(), tempfile::TempDir::new().unwrap());
    let start = || postgres.replica().args(["--state-dir"]).args([state.path()]).start();
    let first = start();
    comes_to_hear(&first);
    first.answers(&[("/a", "302 /1")]);
    first.stop();
    postgres.sql(EMPTY_THE_SCHEMA);
    let second = start();
    second.comes_to_log("no hopd schema");
    second.answers(&[("/a", "302 /1")]);
    postgres.hopd(&["migrate"]).ok();
    second.comes_to_answer("/a", "404");
}

#[test]
fn a_restore_that_begins_while_the_shared_tier_catches_up_does_not_empty_it() {
    let postgres = seeded_database();
    let proxy = Proxy::to(postgres.port);
    let replica =
        postgres.replica().env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port)).start();
    eventually("the tier is loaded", || replica.metric("shared_position") > 0.0);
    proxy.hold_requests(Some("json_build_array(position, change"));
    eventually("it is about to read the log", || proxy.is_holding());
    postgres.sql(&empty_the_tables(&postgres));
    let errors = replica.metric("shared_errors");
    proxy.hold_requests(None);
    eventually("it has noticed", || replica.metric("shared_errors") > errors);
    assert_eq!(replica.metric("shared_links"), 2.0);
    replica.answers(&[("/a", "302 /1")]);
}
