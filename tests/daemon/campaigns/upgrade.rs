//! Migrating the released database while it is served. `tuning/upgrade` also runs the released binary.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::json;

use super::{get, json_of, run, send};
use crate::{
    database::{
        api::{TOKEN, with_api},
        gates::browse,
        released::{self, v0_2},
    },
    support::{BROWSER, eventually},
};

#[test]
fn until_the_migration_links_are_served_and_all_else_waits() {
    for (postgres, old_clicks) in [(released::restored_database(), 13), (v0_2::database(), 17)] {
        let replica = with_api(&postgres, &[]);
        assert_eq!(["/turns"; 2].map(|it| browse(&replica, it)), ["302 /1", "302 /0"]);
        for (line, body) in [
            ("GET /keys", ""),
            ("POST /keys", r#"{"name": "a", "role": "admin"}"#),
            ("GET /clicks", ""),
            ("GET /links", ""),
            ("POST /links", r#"{"target": "/1"}"#),
            ("GET /links/plain/history", ""),
            ("GET /stats", ""),
            ("DELETE /domains/go.example?erase=true", ""),
        ] {
            let response = send(&replica, TOKEN, line, &[], body);
            assert!(
                response.status == 409 && response.body.contains("run `hopd migrate`"),
                "{line}: {response:?}"
            );
        }
        let with_key = send(&replica, &v0_2::secret("admin"), "GET /links", &[], "");
        assert!(with_key.body.contains("run `hopd migrate`"), "{with_key:?}");
        for words in [&["export"][..], &["stats"], &["link", "rm", "plain"], &["key", "list"]] {
            postgres.hopd(words).fails_saying("run `hopd migrate`");
        }
        replica.comes_to_log("clicks wait in the spool");
        assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), [old_clicks.to_string()]);

        run(&postgres, "migrate");
        eventually("every click is rolled up", || {
            postgres.sql("SELECT count(position) FROM click_events")
                == [(old_clicks + 2).to_string()]
        });
        assert_eq!(json_of(&postgres, "link history plain")[0]["action"], json!("added"));
    }
}

#[test]
fn migrating_under_load_fails_no_request_and_loses_no_click() {
    let (postgres, state) = (v0_2::database(), v0_2::state_with_spool());
    postgres.sql(
        "INSERT INTO links (alias, primary_url) SELECT n, '/x' FROM generate_series(0, 30000) n;
         CREATE ROLE daemon LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO daemon",
    );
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
        eventually("requests are answered", || sent.load(Relaxed) > 500);
        run(&postgres, "migrate");
        rows_reach(sent.load(Relaxed) + 500);
        is_over.store(true, Relaxed);
    });
    let all = sent.into_inner() + 17 + 4;
    eventually("all are rolled up", || {
        postgres.sql("SELECT count(position) FROM click_events") == [all.to_string()]
    });
    let report = get(&replicas[0], "/stats?since=2020-01-01");
    assert_eq!(report["clicks"].as_u64().unwrap() + report["bots"].as_u64().unwrap(), all);
    for line in [
        "POST /links/sale/restore?version=1",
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
