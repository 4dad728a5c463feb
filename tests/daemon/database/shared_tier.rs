//! The one copy of the database's links that the workers share.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    all_cores_answer,
    api::{call, with_api},
    comes_to_hear, seeded_database,
};
use crate::support::{BROWSER, Daemon, Hopd, Postgres, Proxy, Redis, eventually};

fn with_tier(postgres: &Postgres, state: &TempDir) -> Hopd {
    postgres.replica().env("HOPD_STATE_DIR", state.path().to_str().unwrap()).args(["--no-clicks"])
}

fn dump_in(state: &TempDir) -> PathBuf {
    let mut files = fs::read_dir(state.path()).unwrap().map(|it| it.unwrap().path());
    files.find(|it| it.to_string_lossy().contains("/shared-")).unwrap()
}

fn add_links(postgres: &Postgres, numbers: std::ops::RangeInclusive<u32>, target: &str) {
    postgres.sql(&format!("INSERT INTO links (alias, primary_url) SELECT n, '/{target}/' || n FROM generate_series({}, {}) n", numbers.start(), numbers.end()));
}

/// Waits until the tier has every change, and the workers use it.
#[track_caller]
fn catches_up(replica: &Daemon, postgres: &Postgres) {
    comes_to_hear(replica);
    eventually("the tier has caught up", || {
        [replica.metric("shared_position").to_string()]
            == *postgres.sql("SELECT max(position) FROM hopd_changes")
    });
    eventually("every worker uses it", || {
        let before = replica.metric("postgres_queries_total");
        (0..20).for_each(|_| _ = replica.get(&format!("/unknown-{}", fastrand::u64(..))));
        replica.metric("shared_complete") == 0.0
            || replica.metric("postgres_queries_total") == before
    });
}

/// Asks for each link once, in pipelined batches.
#[track_caller]
fn all_answer(replica: &Daemon, numbers: std::ops::RangeInclusive<u32>, target: &str) {
    for batch in Vec::from_iter(numbers).chunks(500) {
        let mut client = replica.connect();
        client.send(String::from_iter(
            batch.iter().map(|n| format!("GET /{n} HTTP/1.1\r\nHost: h\r\n\r\n")),
        ));
        for n in batch.iter() {
            assert_eq!(client.response().summary(), format!("302 /{target}/{n}"));
        }
    }
}

/// `tuning/shared_tier` does the same with a million links.
#[test]
fn links_that_nobody_has_opened_outlast_postgres_and_a_restart() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=30_000, "t");
    postgres.hopd(&["link", "set", "b", "--one-time"]).ok();
    let first = with_tier(&postgres, &state).args(["--not-found-limit", "0"]).start();
    catches_up(&first, &postgres);
    assert_eq!([first.metric("shared_links"), first.metric("shared_complete")], [30_002.0, 1.0]);
    postgres.kill();
    all_answer(&first, 1..=15_000, "t");
    first.comes_to_answer("/unknown", "503");
    first.stop();
    let second = with_tier(&postgres, &state).args(["--not-found-limit", "0"]).start();
    all_answer(&second, 1..=30_000, "t");
    second.answers(&[("/b", "503"), ("/unknown", "503")]);

    postgres.start();
    postgres.sql("UPDATE links SET primary_url = '/new/1' WHERE alias = '1'");
    catches_up(&second, &postgres);
    all_answer(&second, 1..=1, "new");
    assert_eq!(second.metric("shared_loads_total"), 0.0);
}

#[test]
fn bulk_edits_and_a_lost_connection_are_caught_up_from_the_log() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());

    let replica = with_tier(&postgres, &state).args(["--not-found-limit", "0"]).start();
    postgres.hopd(&["link", "add", "docs", "/v2", "--forward-path"]).ok();
    catches_up(&replica, &postgres);
    let loads = replica.metric("shared_loads_total");
    add_links(&postgres, 1..=6000, "t");
    replica.signal(Signal::STOP);
    postgres.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type = 'client backend';
         UPDATE links SET primary_url = '/u/' || alias WHERE length(alias) = 3; DELETE FROM links WHERE alias LIKE '5___';
         UPDATE links SET alias = 'docs/x' WHERE alias = 'a'",
    );
    replica.signal(Signal::CONT);
    catches_up(&replica, &postgres);
    let queries = replica.metric("postgres_queries_total");
    all_answer(&replica, 100..=999, "u");
    all_answer(&replica, 1000..=4999, "t");
    replica.answers(&[
        ("/5000", "404"),
        ("/a", "404"),
        ("/docs/x", "302 /1"),
        ("/docs/y", "302 /v2/y"),
    ]);
    assert_eq!(
        [replica.metric("shared_loads_total"), replica.metric("postgres_queries_total")],
        [loads, queries]
    );

    // The log cannot say what these did.
    for sql in [
        "ALTER TABLE links DISABLE TRIGGER USER; UPDATE links SET primary_url = '/2'; ALTER TABLE links ENABLE TRIGGER USER",
        "TRUNCATE links CASCADE",
    ] {
        let links = postgres.sql(&format!("{sql}; SELECT count(*) FROM links"));
        replica.comes_to_answer("/b", if links == ["0"] { "404" } else { "302 /2" });
        catches_up(&replica, &postgres);
        all_cores_answer(&replica, "/100", if links == ["0"] { "404" } else { "302 /2" });
    }
}

#[test]
fn a_budget_that_is_too_small_holds_the_newest_links_and_the_rest_still_answer() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    // The newest links come first in the table.
    postgres.sql("INSERT INTO links (alias, primary_url, created_at) SELECT n, '/t/' || n, now() - n * interval '1 s' FROM generate_series(1, 3000) n");
    let replica = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "64KiB").start();
    catches_up(&replica, &postgres);
    replica.comes_to_log("only the newest links");
    assert!(replica.metric("shared_bytes") <= 65_536.0 && replica.metric("shared_links") > 500.0);
    all_answer(&replica, 2000..=3000, "t");
    replica.answers(&[("/unknown", "404")]);
    add_links(&postgres, 4001..=4200, "t");
    catches_up(&replica, &postgres);
    postgres.kill();
    all_answer(&replica, 4001..=4200, "t");
    replica.answers(&[("/1500", "503")]);
}

#[test]
fn a_link_that_an_edit_pushes_out_of_a_full_tier_is_still_served_in_an_outage() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=20, "t");
    let replica = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "2KiB").start();
    catches_up(&replica, &postgres);
    assert_eq!(replica.metric("shared_links"), 22.0);
    add_links(&postgres, 21..=80, "t");
    catches_up(&replica, &postgres);
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    replica.comes_to_answer("/a", "302 /2");
    all_cores_answer(&replica, "/a", "302 /2");
    assert!(replica.metric("shared_links") < 60.0);
    postgres.kill();
    all_answer(&replica, 1..=80, "t");
    all_cores_answer(&replica, "/a", "302 /2");
}

#[test]
fn an_import_into_a_full_tier_leaves_the_caches_room_for_the_links_that_are_visited() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=400, "t");
    let hopd = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "2KiB");
    let replica = hopd.env("HOPD_CACHE_MEMORY", "256KiB").start();
    catches_up(&replica, &postgres);
    add_links(&postgres, 1001..=11_000, "t");
    catches_up(&replica, &postgres);
    all_answer(&replica, 1..=300, "t");
    postgres.kill();
    all_answer(&replica, 1..=300, "t");
}

#[test]
fn a_crash_brings_back_no_link_that_was_known_to_be_edited() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let first = with_tier(&postgres, &state).start();
    catches_up(&first, &postgres);
    let dump = dump_in(&state);
    // The tier cannot read the log, and so cannot fetch the edited link.
    let locker = postgres.begin("LOCK hopd_changed_keys");
    postgres.sql("DELETE FROM links WHERE alias = 'a'");
    eventually("the edit is in the dump", || {
        memchr::memmem::find(&fs::read(&dump).unwrap(), b"EDIT\x16").is_some()
    });
    all_cores_answer(&first, "/a", "404");
    drop(first);
    postgres.kill();
    drop(locker);
    let second = with_tier(&postgres, &state).start();
    second.answers(&[("/a", "503"), ("/b", "302 /1")]);
}

#[test]
fn every_kind_of_link_answers_as_it_does_from_a_lookup() {
    let (postgres, state) = (Postgres::migrated(), TempDir::new().unwrap());
    let settings = [
        "title = ''",
        "redirect_status = 308",
        "redirect_status = 410",
        "status = 'archived'",
        "starts_at = '2999-01-01'",
        "expires_at = '2999-01-01'",
        "expires_at = '2000-01-01'",
        "expires_at = '2000-01-01', expired_url = '/over'",
        "expires_at = '2000-01-01', expired_url = ' '",
        "forward_query = false",
        "forward_path = true",
        "fallback_url = '/f'",
        "bot_blocking = 'on'",
        "password_hash = 'x'",
        "password_hash = ''",
        "require_signature = true",
        "max_clicks = 9",
        "max_clicks = 0",
        "one_time = true",
        "confirm = true",
        "headers = '{\"A\": \"b\"}'",
        "primary_url = 'nowhere'",
        "primary_url = ' https://bücher.example/é '",
        "split = '{\"arms\": [{\"target\": \"/s\"}]}'",
        "rules = '[{\"when\": {}, \"target\": \"/r\"}]'",
    ];
    add_links(&postgres, 0..=settings.len() as u32, "t");
    (0..).zip(settings).for_each(|(n, set)| {
        _ = postgres.sql(&format!("UPDATE links SET {set} WHERE alias = '{n}'"))
    });
    let replicas = [with_tier(&postgres, &state), postgres.replica().without_shared_tier()]
        .map(|it| it.args(["--not-found-limit", "0"]).start());
    catches_up(&replicas[0], &postgres);
    for (n, set) in settings.iter().enumerate() {
        for (method, url, agent) in [
            ("HEAD", format!("/{n}?q=1"), BROWSER),
            ("GET", format!("/{n}/below"), BROWSER),
            ("GET", format!("/{n}"), "A: b"),
        ] {
            let [shared, looked_up] = replicas.each_ref().map(|it| {
                let mut response = it.connect().request(method, &url, &[agent], "").undated();
                // Each form has a random token, and the headers still give its length.
                response.body.truncate(response.body.find("<form").unwrap_or(usize::MAX));
                response
            });
            assert_eq!(shared, looked_up, "{set}");
        }
    }
    assert!(replicas[0].metric("answers_total{outcome=\"redirect\",tier=\"postgres\"") == 0.0);
}

#[test]
fn a_fill_goes_only_to_the_worker_that_asked_and_the_others_still_have_it_in_an_outage() {
    let mut postgres = seeded_database();
    let replica = with_api(&postgres, &["--shared-memory", "0"]);
    replica.answers(&[("/a", "302 /1")]);
    assert_eq!(
        call(&replica, "GET", "/cache?url=/a", Value::Null).1.to_string().matches("absent").count(),
        3
    );
    postgres.kill();
    all_cores_answer(&replica, "/a", "302 /1");
}

#[test]
fn a_dump_is_checked_before_it_is_served_and_one_that_could_miss_an_edit_is_not_used() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let run_once = |postgres: &Postgres| {
        let replica = with_tier(postgres, &state).start();
        catches_up(&replica, postgres);
        replica.stop();
    };
    run_once(&postgres);
    postgres.sql("UPDATE links SET primary_url = '/2'; INSERT INTO links (alias, primary_url) VALUES ('c', '/3')");
    let locker = postgres.begin("LOCK hopd_changed_keys");
    let replica = with_tier(&postgres, &state).start();
    all_cores_answer(&replica, "/a", "302 /2");
    all_cores_answer(&replica, "/c", "302 /3");
    drop(locker);
    replica.stop();

    run_once(&postgres);
    fs::set_permissions(dump_in(&state), fs::Permissions::from_mode(0o400)).unwrap();
    postgres.kill();
    with_tier(&postgres, &state).bound_by_permissions().start().answers(&[("/b", "503")]);

    postgres.start();
    run_once(&postgres);
    with_tier(&postgres, &state).without_shared_tier().start().stop();
    postgres.kill();
    with_tier(&postgres, &state).start().answers(&[("/b", "503")]);
}

#[test]
fn a_tier_that_overflowed_says_so_and_is_complete_again_once_the_links_fit() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let replica = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "64KiB").start();
    catches_up(&replica, &postgres);
    add_links(&postgres, 1..=3000, "t");
    replica.comes_to_log("only the newest links");
    postgres.sql("DELETE FROM links WHERE primary_url LIKE '/t/%'");
    catches_up(&replica, &postgres);
    assert_eq!([replica.metric("shared_links"), replica.metric("shared_complete")], [2.0, 1.0]);
}

#[test]
fn a_tier_that_deletions_have_emptied_is_served_while_it_is_loaded_again() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    // A load begins by calling this function, so the lock stops it there.
    postgres.sql(
        "CREATE FUNCTION pg_relation_filenode(text) RETURNS oid LANGUAGE sql AS
         'SELECT pg_advisory_xact_lock(99); SELECT pg_relation_filenode($1::regclass)'",
    );
    let replica = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "2KiB").start();
    catches_up(&replica, &postgres);
    add_links(&postgres, 1..=80, "t");
    add_links(&postgres, 81..=82, "kept");
    catches_up(&replica, &postgres);
    let mut holder = postgres.connect();
    holder.batch_execute("SELECT pg_advisory_lock(99)").unwrap();
    postgres.sql("DELETE FROM links WHERE primary_url LIKE '/t/%'");
    let loading = "SELECT pid FROM pg_locks WHERE objid = 99 AND NOT granted";
    eventually("a load has begun", || !postgres.sql(loading).is_empty());
    let first = postgres.sql(loading);
    postgres.sql(&format!("SELECT pg_terminate_backend({})", first[0]));
    eventually("it has begun again", || postgres.sql(loading).iter().any(|it| *it != first[0]));
    postgres.kill();
    all_answer(&replica, 81..=82, "kept");
    replica.stop();
    let replica = with_tier(&postgres, &state).env("HOPD_SHARED_MEMORY", "2KiB").start();
    all_answer(&replica, 81..=82, "kept");
    replica.answers(&[("/80", "503")]);
}

#[test]
fn restarts_in_an_outage_do_not_grow_the_dump() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let first = with_tier(&postgres, &state).start();
    catches_up(&first, &postgres);
    let locker = postgres.begin("LOCK hopd_changed_keys");
    postgres.sql("DELETE FROM links WHERE alias = 'a'");
    first.comes_to_answer("/a", "404");
    first.stop();
    postgres.kill();
    drop(locker);
    let dump = fs::read(dump_in(&state)).unwrap();
    let second = with_tier(&postgres, &state).start();
    second.answers(&[("/a", "503"), ("/b", "302 /1")]);
    second.stop();
    assert_eq!(fs::read(dump_in(&state)).unwrap(), dump);
}

#[test]
fn a_tier_that_cannot_be_updated_says_so() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    postgres.sql("ALTER TABLE hopd_changed_keys RENAME change_id TO other");
    let replica = with_tier(&postgres, &state).start();
    replica.comes_to_log("cannot update the shared tier");
    assert_eq!(replica.metric("shared_complete"), 0.0);
    replica.answers(&[("/a", "302 /1")]);
}

#[test]
fn a_large_dump_delays_the_start_only_in_an_outage() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let target = "x".repeat(2000);
    add_links(&postgres, 1..=17_000, &target);
    let waited = |replica: &Daemon| {
        replica.log().split("\"serving\"").next().unwrap().contains("restored the shared tier")
    };
    for loads in [1.0, 0.0] {
        let replica = with_tier(&postgres, &state).start();
        all_answer(&replica, 1..=1, &target);
        catches_up(&replica, &postgres);
        assert_eq!((waited(&replica), replica.metric("shared_loads_total")), (false, loads));
        replica.stop();
    }
    postgres.kill();
    all_answer(&with_tier(&postgres, &state).start(), 16_990..=17_000, &target);
}

/// Adds the domain `big.example`, with links at these numbers whose targets have this many bytes.
fn add_large_links(postgres: &Postgres, numbers: std::ops::RangeInclusive<u32>, bytes: usize) {
    postgres.sql(&format!(
        "INSERT INTO domains (hostname, verified_at) VALUES ('big.example', now()) ON CONFLICT DO NOTHING;
         INSERT INTO links (domain_id, alias, primary_url) SELECT id, n, rpad('/' || n || '/', {bytes}, 'x')
         FROM domains, generate_series({}, {}) n WHERE hostname = 'big.example'",
        numbers.start(),
        numbers.end()
    ));
}

#[track_caller]
fn large_link_answers(replica: &Daemon, number: u32) {
    let summary = replica.get(&format!("big.example/{number}")).summary();
    assert!(summary.starts_with(&format!("302 /{number}/xxx")), "{summary:.50}");
}

#[test]
fn a_link_that_is_too_large_for_the_tier_is_the_only_one_looked_up() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=3000, "t");
    postgres.sql(
        "INSERT INTO links (alias, primary_url, rules, split) SELECT 'huge', '/own',
            (SELECT jsonb_agg(jsonb_build_object('when', jsonb_build_object('os', jsonb_build_array('iOS')), 'target', rpad('/r', 32000, 'x'))) FROM generate_series(1, 100)),
            (SELECT jsonb_build_object('kind', 'weighted', 'arms', jsonb_agg(jsonb_build_object('weight', 1, 'target', rpad('/arm', 32000, 'x')))) FROM generate_series(1, 40))",
    );
    add_links(&postgres, 3001..=4000, "t");
    let start = |postgres: &_| with_tier(postgres, &state).args(["--not-found-limit", "0"]).start();
    let replica = start(&postgres);
    catches_up(&replica, &postgres);
    assert_eq!([replica.metric("shared_links"), replica.metric("shared_complete")], [4002.0, 1.0]);
    let keys = replica.metric("postgres_keys_total");
    all_answer(&replica, 1..=4000, "t");
    replica.answers(&[("/unknown", "404")]);
    assert_eq!(replica.metric("postgres_keys_total"), keys);
    let summary = replica.get("/huge").summary();
    assert!(
        summary.starts_with("302 /armxxx") && !replica.log().contains("is skipped"),
        "{summary:.50} {}",
        replica.log()
    );

    replica.stop();
    postgres.kill();
    let restarted = start(&postgres);
    all_answer(&restarted, 1..=4000, "t");
    restarted.answers(&[("/huge", "503")]);
}

#[test]
fn large_links_lose_their_place_first_and_are_loaded_within_the_budget() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=3000, "t");
    let start =
        |postgres: &_| with_tier(postgres, &state).env("HOPD_SHARED_MEMORY", "4MiB").start();
    let replica = start(&postgres);
    catches_up(&replica, &postgres);
    let before = replica.peak_memory();
    // These come to 32 MB. First they are caught up with, and then loaded.
    add_large_links(&postgres, 1..=1000, 32_000);
    catches_up(&replica, &postgres);
    assert!(replica.peak_memory() < before + 24, "{before} to {}", replica.peak_memory());
    replica.stop();
    fs::remove_file(dump_in(&state)).unwrap();
    let replica = start(&postgres);
    catches_up(&replica, &postgres);
    assert!(replica.peak_memory() < before + 24, "{before} to {}", replica.peak_memory());
    assert!(dump_in(&state).metadata().unwrap().len() < 30 << 20);
    assert_eq!(
        [replica.metric("shared_loads_total"), replica.metric("shared_complete")],
        [1.0, 0.0]
    );
    for number in [1, 500, 1000] {
        large_link_answers(&replica, number);
    }

    postgres.kill();
    all_answer(&replica, 1..=3000, "t");
}

#[test]
fn large_links_push_no_small_one_out_of_the_caches_and_stay_out_of_redis() {
    let (mut postgres, redis) = (seeded_database(), Redis::new());
    add_links(&postgres, 1..=500, "t");
    add_large_links(&postgres, 1..=100, 30_000);
    let replica = postgres.replica().without_shared_tier().args(["--no-clicks"]);
    let replica = replica.env("HOPD_REDIS_URL", &redis.url()).start();
    comes_to_hear(&replica);
    all_answer(&replica, 1..=500, "t");
    // On one connection, they all reach the same worker, and count as being in use.
    let mut client = replica.connect();
    for number in (1..=100).cycle().take(200).flat_map(|it| [it; 2]) {
        assert_eq!(client.get(&format!("big.example/{number}")).status, 302);
    }
    let size = |key: &String| redis.run::<usize>(&["STRLEN", key]);
    assert!(redis.keys("*:link:*").iter().all(|key| size(key) < 1000));
    redis.run::<()>(&["FLUSHALL"]);
    postgres.kill();
    all_answer(&replica, 1..=500, "t");
}

#[test]
fn lookups_of_large_links_that_are_stuck_delay_no_small_link() {
    let postgres = seeded_database();
    add_large_links(&postgres, 1..=8, 30_000);
    let replica = postgres.replica().without_shared_tier().start();
    comes_to_hear(&replica);
    // Long values are stored apart, and only a query that reads one waits for this lock.
    postgres.sql("ALTER TABLE links ALTER primary_url SET STORAGE EXTERNAL; UPDATE links SET primary_url = primary_url || 'x' WHERE length(primary_url) > 100");
    let apart =
        postgres.sql("SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'links'");
    let locker = postgres.begin(&format!("REINDEX TABLE {}", apart[0]));
    let mut waiting = Vec::from_iter((1..=8).map(|_| replica.connect()));
    for (number, client) in (1..).zip(&mut waiting) {
        client.send(format!("GET /{number} HTTP/1.1\r\nHost: big.example\r\n\r\n"));
    }
    eventually("a lookup is stuck", || {
        postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%look_up_large%'") == ["1"]
    });
    replica.answers(&[("/a", "302 /1"), ("/unknown", "404")]);
    drop(locker);
    for client in &mut waiting {
        assert_eq!(client.response().status, 302);
    }
}

#[test]
fn a_bulk_edit_leaves_every_other_link_in_memory_and_in_an_outage() {
    for count in [101, 3000, 40_000] {
        let (mut postgres, state, redis) =
            (seeded_database(), TempDir::new().unwrap(), Redis::new());
        add_links(&postgres, 1..=count + 500, "t");
        postgres.hopd(&["link", "add", "docs", "/v2", "--forward-path"]).ok();
        let proxy = Proxy::to(postgres.port);
        let hopd = |postgres: &Postgres| {
            let hopd = with_tier(postgres, &state).env("HOPD_REDIS_URL", &redis.url());
            // A busy machine must not cost the lease, which would have every link looked up.
            hopd.env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
                .env("HOPD_PROBE_TIMEOUT", "20s")
        };
        let replica = hopd(&postgres).args(["--throttled-lookups", "1"]).start();
        catches_up(&replica, &postgres);
        // The address is throttled from here on, which must not keep it from an edited link.
        (0..100).for_each(|n| _ = replica.get(&format!("/scanned-{n}")));

        // Only the tier's own query has this column, so it stays behind.
        proxy.hold(Some("require_signature\0"));
        postgres.sql(&format!(
            "UPDATE links SET primary_url = '/u/' || alias WHERE alias ~ '^[0-9]+$' AND substring(alias FROM '^[0-9]+$')::int <= {count};
             UPDATE links SET alias = 'docs/x' WHERE alias = 'a'"
        ));
        replica.comes_to_answer("/docs/x", "302 /1");
        eventually("the tier is behind", || proxy.is_holding());
        all_answer(&replica, 1..=50, "u");
        let queries = replica.metric("postgres_queries_total");
        all_answer(&replica, count + 1..=count + 500, "t");
        assert_eq!(replica.metric("postgres_queries_total"), queries);

        postgres.kill();
        let check = |replica: &Daemon| {
            all_answer(replica, count + 1..=count + 500, "t");
            replica.answers(&[("/b", "302 /1"), ("/51", "503"), (&format!("/{count}"), "503")]);
        };
        check(&replica);
        replica.stop();
        proxy.hold(None);
        check(&hopd(&postgres).start());
    }
}

#[test]
fn dumps_that_a_full_disk_has_cost_are_written_again() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    add_links(&postgres, 1..=500, "t");
    let replica = with_tier(&postgres, &state).start();
    catches_up(&replica, &postgres);
    let limit_files_to = |current| {
        let limit = Rlimit { current, maximum: None };
        prlimit(Pid::from_raw(replica.pid() as i32), Resource::Fsize, limit).unwrap();
    };
    let failing = || ["shared", "cache"].map(|it| replica.metric(&format!("{it}_dump_failing")));
    assert_eq!(failing(), [0.0; 2]);
    limit_files_to(Some(10));
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    eventually("both are missed", || failing() == [1.0; 2]);
    limit_files_to(None);
    eventually("both are back", || failing() == [0.0; 2]);
    drop(replica);
    postgres.kill();
    let restarted = with_tier(&postgres, &state).start();
    restarted.answers(&[("/a", "302 /2")]);
    all_answer(&restarted, 1..=500, "t");
}
