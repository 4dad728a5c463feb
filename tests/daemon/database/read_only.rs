//! A database that accepts no writes, and a standby whose primary is gone.

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    api::{TOKEN, call},
    comes_to_hear,
    gates::browse,
    seeded_database,
};
use crate::support::{Daemon, Hopd, Postgres, eventually};

fn database() -> Postgres {
    let postgres = seeded_database();
    postgres
        .sql("INSERT INTO links (alias, primary_url, max_clicks) VALUES ('limited', '/1', 100)");
    postgres
}

/// No link outlasts an outage, so each answer shows that the database is read.
fn strict(hopd: Hopd) -> Daemon {
    hopd.env("HOPD_OUTAGE_LIMIT", "1ms").env("HOPD_ADMIN_TOKEN", TOKEN).start()
}

#[track_caller]
fn comes_to_say(replica: &Daemon, state: &str) {
    let wanted = format!(r#""status":"ready","postgres":"{state}""#);
    eventually(&wanted, || replica.get("/readyz").body.contains(&wanted));
}

#[track_caller]
fn only_reads(replica: &Daemon) {
    comes_to_say(replica, "read-only");
    replica.comes_to_answer("/unknown", "404");
    assert_eq!([browse(replica, "/a"), browse(replica, "/limited")], ["302 /1", "503"]);
    assert_eq!(call(replica, "GET", "/links/a", Value::Null).0, 200);
    let (status, problem) =
        call(replica, "POST", "/links", json!({ "source": "n", "target": "/n" }));
    assert!(status == 503 && problem.to_string().contains("accepts no writes"), "{problem}");
    replica.comes_to_log("clicks wait in the spool");
    assert_eq!(replica.metric("postgres_read_only"), 1.0);
}

#[track_caller]
fn writes_again(replica: &Daemon, postgres: &Postgres) {
    comes_to_say(replica, "up");
    comes_to_hear(replica);
    eventually("gates open", || browse(replica, "/limited") == "302 /1");
    assert_eq!(call(replica, "PATCH", "/links/b", json!({ "target": "/2" })).0, 200);
    eventually("every click is stored", || {
        let stored = postgres.sql("SELECT count(*) FROM click_events");
        replica.metric("spool_bytes") == 0.0 && stored != ["0"]
    });
}

#[test]
fn reads_go_on_while_the_database_refuses_writes() {
    // The first changes the open sessions too, and the second only new ones.
    for (scope, apply) in [
        ("SYSTEM", "SELECT pg_reload_conf()"),
        (
            "DATABASE postgres",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hopd'",
        ),
    ] {
        let postgres = database();
        let running = strict(postgres.replica());
        comes_to_hear(&running);
        let mut operator = postgres.connect();
        operator.batch_execute("SET default_transaction_read_only = off").unwrap();
        let mut set = |value: &str| {
            let sql = format!("ALTER {scope} SET default_transaction_read_only = {value}");
            operator.batch_execute(&sql).unwrap();
        };
        set("on");
        postgres.sql(apply);
        let started = strict(postgres.replica().without_shared_tier());
        [&running, &started].into_iter().for_each(only_reads);
        assert!(postgres.hopd(&["export"]).ok().contains("limited"));
        postgres.hopd(&["link", "rm", "a"]).fails_saying("accepts no writes");
        set("off");
        postgres.sql("SELECT pg_reload_conf()");
        for replica in [&running, &started] {
            writes_again(replica, &postgres);
        }
    }
}

fn with_both(primary: &Postgres, standby: &Postgres) -> Hopd {
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres",
        primary.port, standby.port
    );
    primary.replica().env("HOPD_DATABASE_URL", &url)
}

#[test]
fn a_standby_is_read_until_the_primary_returns_or_it_is_promoted() {
    let mut primary = database();
    let standby = Postgres::standby_of(&primary);
    let replica = strict(with_both(&primary, &standby));
    comes_to_hear(&replica);
    primary.kill();
    only_reads(&replica);
    only_reads(&strict(with_both(&primary, &standby)));
    primary.start();
    writes_again(&replica, &primary);

    let target = "SELECT primary_url FROM links WHERE alias = 'b'";
    eventually("the standby has the edit", || standby.sql(target) == ["/2"]);
    primary.kill();
    comes_to_say(&replica, "read-only");
    standby.sql("SELECT pg_promote()");
    writes_again(&replica, &standby);
}

#[test]
fn a_promoted_standby_is_subscribed_to_once() {
    let mut primary = database();
    let standby = Postgres::standby_of(&primary);
    let replica = strict(with_both(&primary, &standby));
    comes_to_hear(&replica);
    let set_read_only = |value: &str| {
        standby.sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}"));
        standby.sql("SELECT pg_reload_conf()");
    };
    set_read_only("on");
    primary.kill();
    only_reads(&replica);
    let subscriptions = replica.metric("postgres_subscriptions");
    standby.sql("SELECT pg_promote()");
    comes_to_hear(&replica);
    set_read_only("off");
    writes_again(&replica, &standby);
    assert_eq!(replica.metric("postgres_subscriptions"), subscriptions + 1.0);
}

#[test]
fn a_standby_that_is_behind_undoes_no_edit() {
    let mut primary = database();
    let standby = Postgres::standby_of(&primary);
    let state = TempDir::new().unwrap();
    let start = |primary: &Postgres| {
        with_both(primary, &standby).args(["--state-dir"]).args([state.path()]).start()
    };
    let replica = start(&primary);
    comes_to_hear(&replica);
    standby.sql("SELECT pg_wal_replay_pause()");
    primary.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'; DELETE FROM links WHERE alias = 'b'");
    replica.comes_to_answer("/b", "404");
    let tier_catches_up = || {
        eventually("the tier has it", || {
            [replica.metric("shared_position").to_string()]
                == *primary.sql("SELECT max(position) FROM hopd_changes")
        });
    };
    tier_catches_up();
    // An update that began before an edit was heard does not vouch for it, but the next one does.
    primary.sql("INSERT INTO links (alias, primary_url) VALUES ('later', '/1')");
    tier_catches_up();
    eventually("the standby has received it", || {
        standby.sql("SELECT pg_last_wal_receive_lsn()")
            == primary.sql("SELECT pg_current_wal_lsn()")
    });
    primary.kill();
    let refuses_standby = |replica: &Daemon| {
        replica.comes_to_log("and lacks an edit");
        let errors = replica.metric("shared_errors");
        eventually("the tier has tried it too", || replica.metric("shared_errors") > errors + 1.0);
        replica.answers(&[("/a", "302 /2"), ("/b", "503")]);
    };
    refuses_standby(&replica);
    replica.stop();
    let replica = start(&primary);
    refuses_standby(&replica);
    standby.sql("SELECT pg_wal_replay_resume()");
    replica.comes_to_answer("/b", "404");
    replica.answers(&[("/a", "302 /2")]);
}

#[test]
fn a_standby_that_is_behind_is_passed_over_for_another_or_for_the_primary() {
    let mut primary = database();
    let [behind, current] = [0; 2].map(|_| Postgres::standby_of(&primary));
    let hosts = [&primary, &behind, &current].map(|it| format!("127.0.0.1:{}", it.port));
    let url = format!("postgres://postgres@{}/postgres", hosts.join(","));
    let with_all = strict(primary.replica().env("HOPD_DATABASE_URL", &url));
    let with_two = strict(with_both(&primary, &behind));
    [&with_all, &with_two].into_iter().for_each(comes_to_hear);
    behind.sql("SELECT pg_wal_replay_pause()");
    primary.sql("DELETE FROM links WHERE alias = 'b'");
    for replica in [&with_all, &with_two] {
        replica.comes_to_answer("/b", "404");
    }
    eventually("one has it", || current.sql("SELECT 1 FROM links WHERE alias = 'b'").is_empty());
    primary.kill();
    with_two.comes_to_log("and lacks an edit");
    comes_to_say(&with_all, "read-only");
    with_all.comes_to_answer("/b", "404");
    primary.start();
    eventually("gates open", || browse(&with_two, "/limited") == "302 /1");
}

#[test]
fn a_primary_that_refuses_writes_is_preferred_to_a_standby() {
    let mut primary = database();
    let standby = Postgres::standby_of(&primary);
    standby.sql("SELECT pg_wal_replay_pause()");
    primary.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    primary.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    primary.kill();
    let early = strict(with_both(&standby, &primary));
    early.comes_to_answer("/a", "302 /1");
    primary.start();
    early.comes_to_answer("/a", "302 /2");
    let late = strict(with_both(&standby, &primary));
    comes_to_hear(&late);
    late.answers(&[("/a", "302 /2")]);

    primary.kill();
    late.comes_to_log("and lacks an edit");
    primary.start();
    for replica in [&early, &late] {
        comes_to_say(replica, "read-only");
        replica.comes_to_answer("/unknown", "404");
        replica.comes_to_answer("/a", "302 /2");
    }
}

#[test]
fn of_hosts_that_refuse_writes_the_one_with_the_newest_edits_is_read() {
    let refuse_writes = |it: &Postgres| {
        it.sql("ALTER SYSTEM SET default_transaction_read_only = on");
        it.sql("SELECT pg_reload_conf()");
    };
    let (empty, former) = (Postgres::empty(), database());
    let promoted = Postgres::standby_of(&former);
    promoted.sql("SELECT pg_promote()");
    let standby = Postgres::standby_of(&promoted);
    [&empty, &former].into_iter().for_each(refuse_writes);
    let hosts = [&empty, &former, &standby].map(|it| format!("127.0.0.1:{}", it.port));
    let url = format!("postgres://postgres@{}/postgres", hosts.join(","));
    let start = || strict(former.replica().env("HOPD_DATABASE_URL", &url));
    let early = start();
    comes_to_say(&early, "read-only");
    early.comes_to_answer("/a", "302 /1");
    promoted.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    early.comes_to_answer("/a", "302 /2");
    start().answers(&[("/a", "302 /2")]);
}

#[test]
fn a_switchover_with_no_gap_moves_every_connection_for_good() {
    let primary = database();
    let mut standby = Postgres::standby_of(&primary);
    let replica = strict(with_both(&primary, &standby).without_shared_tier());
    comes_to_hear(&replica);
    assert_eq!(browse(&replica, "/limited"), "302 /1");
    standby.sql("SELECT pg_promote()");
    primary.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    primary.sql("SELECT pg_reload_conf()");
    standby.sql("UPDATE domains SET root_redirect_url = 'https://new.example/'");
    replica.comes_to_answer("/", "302 https://new.example/");
    writes_again(&replica, &standby);
    replica.comes_to_answer("/b", "302 /2");

    // The former primary still has the old target.
    standby.kill();
    replica.comes_to_log("and lacks an edit");
    replica.answers(&[("/b", "503")]);
}

#[test]
fn the_log_says_why_the_primary_is_not_used() {
    let mut primary = database();
    let standby = Postgres::standby_of(&primary);
    primary.kill();
    let why = format!("; cannot connect to Postgres at 127.0.0.1:{}", primary.port);
    with_both(&primary, &standby).start().comes_to_log(&why);
    let both = with_both(&primary, &standby);
    drop(standby);
    both.start().comes_to_log(&format!("Postgres at 127.0.0.1:{}: ", primary.port));
}

#[test]
fn a_database_that_turns_read_only_just_after_a_restore_is_believed_and_heard() {
    let mut postgres = database();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    replica.comes_to_answer("/a", "302 /2");
    // This leaves what a restore does: an older log, older links, and new triggers.
    replica.signal(Signal::STOP);
    postgres.sql(
        "ALTER TABLE links DISABLE TRIGGER ALL; UPDATE links SET primary_url = '/1'; ALTER TABLE links ENABLE TRIGGER ALL;
         DELETE FROM hopd_changes WHERE position = (SELECT max(position) FROM hopd_changes)",
    );
    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    postgres.kill();
    postgres.start();
    replica.signal(Signal::CONT);
    replica.comes_to_answer("/a", "302 /1");
    replica.comes_to_answer("/unknown", "404");
    eventually("edits are heard", || {
        replica.get("/readyz").body.contains(r#""postgres":"read-only","edits":"heard""#)
    });

    // When writes return, the subscription is kept, and so is what was looked up meanwhile.
    replica.answers(&[("/a", "302 /1")]);
    let (loads, subscriptions) =
        (replica.metric("shared_loads"), replica.metric("postgres_subscriptions"));
    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = off");
    postgres.sql("SELECT pg_reload_conf()");
    comes_to_say(&replica, "up");
    eventually("the tier is loaded again", || replica.metric("shared_loads") > loads);
    assert_eq!(replica.metric("postgres_subscriptions"), subscriptions);
    postgres.kill();
    replica.answers(&[("/a", "302 /1")]);
}

#[test]
fn a_gap_in_a_standbys_log_empties_the_caches_only_once() {
    let mut primary = database();
    primary.sql("SELECT hopd_check_triggers()");
    primary.sql("ALTER TABLE links DISABLE TRIGGER ALL; ALTER TABLE links ENABLE TRIGGER ALL");
    // Lookups fail after the promotion, so only what was cached before it can be served.
    primary.sql(
        "ALTER FUNCTION hopd_look_up RENAME TO look_up;
         CREATE FUNCTION hopd_look_up(uuid[], text[]) RETURNS TABLE (read_in bigint, n bigint, link json) LANGUAGE sql
         AS 'SELECT * FROM look_up($1, $2) WHERE 1 / pg_is_in_recovery()::int = 1'",
    );
    let standby = Postgres::standby_of(&primary);
    primary.kill();
    let replica = with_both(&primary, &standby).without_shared_tier().start();
    eventually("the gap is found, and the log is polled", || {
        replica.metric("invalidations_total") >= 3.0
    });
    replica.comes_to_answer("/a", "302 /1");
    standby.sql("SELECT pg_promote()");
    eventually("edits are heard", || replica.get("/readyz").body.contains(r#""edits":"heard""#));
    replica.answers(&[("/a", "302 /1")]);
}
