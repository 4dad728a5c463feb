//! Migrating the released database while it is served. `tuning/upgrade` also runs the released binary.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use serde_json::json;
use tempfile::TempDir;

use super::{get, json_of, run, send};
use crate::{
    database::{
        api::{TOKEN, with_api},
        released::{SPOOL_FILE, fixture, restored_database},
    },
    support::{BROWSER, eventually},
};

#[test]
fn the_new_calls_ask_for_a_migration_and_the_old_ones_work() {
    let postgres = restored_database();
    let replica = with_api(&postgres, &[]);
    let sticky = json!({"split": {"sticky": true, "arms": [{"target": "/1"}]}}).to_string();
    for (line, body) in [
        ("GET /keys", ""),
        ("POST /keys", r#"{"name": "a", "role": "admin"}"#),
        ("GET /clicks", ""),
        ("GET /links?search=a", ""),
        ("GET /links/plain/history", ""),
        ("POST /links/plain/restore", ""),
        ("GET /stats?by=utm_source", ""),
        ("DELETE /domains/go.example?erase=true", ""),
        ("POST /links", &sticky),
    ] {
        let response = send(&replica, TOKEN, line, &[], body);
        assert!(
            response.status == 409 && response.body.contains("run `hopd migrate`"),
            "{line}: {response:?}"
        );
    }
    assert_eq!(send(&replica, TOKEN, "POST /links", &[], r#"{"target": "/1"}"#).status, 201);
    assert_eq!(send(&replica, "hopd_unknown", "GET /links", &[], "").status, 401);
    assert_eq!(get(&replica, "/links?limit=1")["items"].as_array().unwrap().len(), 1);

    let report = || json_of(&postgres, "stats --since 2020-01-01 --by link --limit 20");
    let before = report();
    run(&postgres, "migrate");
    eventually("the old clicks are rolled up", || {
        postgres.sql("SELECT count(position) FROM click_events") == ["13"]
    });
    assert_eq!(report(), before);
    assert_eq!(json_of(&postgres, "link history plain")[0]["by"], json!(null));
}

#[test]
fn migrating_under_load_fails_no_request_and_loses_no_click() {
    let (postgres, state) = (restored_database(), TempDir::new().unwrap());
    postgres.sql(
        "INSERT INTO links (alias, primary_url) SELECT n, '/x' FROM generate_series(0, 30000) n;
         CREATE ROLE daemon LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO daemon",
    );
    fs::create_dir(state.path().join("clicks")).unwrap();
    fs::copy(fixture(SPOOL_FILE), state.path().join("clicks").join(SPOOL_FILE)).unwrap();
    let url = postgres.url().replacen("//postgres", "//daemon", 1);
    let replicas = [&["--state-dir", state.path().to_str().unwrap()][..], &[]].map(|args| {
        postgres
            .replica()
            .env("HOPD_DATABASE_URL", &url)
            .env("HOPD_ADMIN_TOKEN", TOKEN)
            .args(args)
            .start()
    });
    replicas.iter().for_each(crate::database::comes_to_hear);
    let (sent, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let rows_reach = |count| {
        eventually("clicks are stored", || {
            postgres.sql("SELECT count(*) FROM click_events")[0].parse::<u64>().unwrap() >= count
        })
    };
    std::thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(|| {
                let (mut client, started) = (replica.connect(), std::time::Instant::now());
                while !is_over.load(Relaxed) && started.elapsed() < 3 * crate::support::TIMEOUT {
                    let path = format!("/{}", sent.fetch_add(1, Relaxed) % 30_000);
                    assert_eq!(client.request("GET", &path, &[BROWSER], "").summary(), "302 /x");
                }
            });
        }
        rows_reach(500);
        run(&postgres, "migrate");
        rows_reach(sent.load(Relaxed) + 500);
        is_over.store(true, Relaxed);
    });
    let all = sent.into_inner() + 13 + 4;
    eventually("all are rolled up", || {
        postgres.sql("SELECT count(position) FROM click_events") == [all.to_string()]
    });
    let report = get(&replicas[0], "/stats?since=2020-01-01");
    assert_eq!(report["clicks"].as_u64().unwrap() + report["bots"].as_u64().unwrap(), all);
    for line in [
        "POST /links/plain/restore?version=1",
        "DELETE /domains/go.example?erase=true",
        "GET /keys",
        "GET /links?search=a",
    ] {
        assert!(
            send(&replicas[0], TOKEN, line, &["Idempotency-Key: a"], "").status < 300,
            "{line}"
        );
    }
}
