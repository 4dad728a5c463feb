//! A database lock delays only the requests for the locked row, and an abandoned API call leaves no
//! query running.

use serde_json::{Value, json};

use super::{
    api::{TOKEN, call, comes_to_cache, with_api},
    gates::browse,
    seeded_database,
};
use crate::support::{BROWSER, Client, Daemon, Postgres, eventually};

fn start_visit(replica: &Daemon, url: &str) -> Client {
    let mut client = replica.connect();
    // The first answer shows that the second request has been read.
    client.send(format!("GET /healthz HTTP/1.1\r\nHost: h\r\n\r\nGET {url} HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\n\r\n")).response();
    client
}

fn start_call(replica: &Daemon, method: &str, path: &str, body: &str) -> Client {
    let mut client = Client::connect(replica.admin);
    client.send(format!(
        "{method} /api/v1{path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    ));
    client
}

fn waiting(postgres: &Postgres) -> usize {
    postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'").len()
}

#[test]
fn only_the_locked_link_waits_at_its_gate() {
    let postgres = seeded_database();
    postgres.sql("UPDATE links SET max_clicks = 1000");
    // The timeout is longer than the test, so a visitor who gets a response while the lock is held
    // cannot have waited for that lock.
    let replica = with_api(&postgres, &["--database-timeout", "5m"]);
    for lock in [
        "INSERT INTO link_click_budget SELECT id FROM links WHERE alias = 'a'",
        "UPDATE links SET title = 'edited' WHERE alias = 'a'",
        "INSERT INTO link_click_budget SELECT id FROM links WHERE alias = 'a'; COMMIT; BEGIN; UPDATE link_click_budget SET rotation = 1",
    ] {
        postgres.sql("DELETE FROM link_click_budget");
        replica.comes_to_answer("/a", "200");
        let open = postgres.begin(lock);
        let mut held: Vec<_> = (0..20).map(|_| start_visit(&replica, "/a")).collect();
        (0..10).for_each(|_| assert_eq!(browse(&replica, "/b"), "302 /1", "{lock}"));
        drop(open);
        assert!(held.iter_mut().all(|it| it.response().status == 302));
        assert_eq!(postgres.sql("SELECT consumed FROM link_click_budget ORDER BY 1"), ["10", "20"]);
    }
}

#[test]
fn a_gate_that_stays_locked_is_503_and_the_log_names_the_link() {
    let postgres = seeded_database();
    postgres.sql("UPDATE links SET one_time = true");
    let replica = with_api(&postgres, &["--database-timeout", "500ms"]);
    let open = postgres.begin("UPDATE links SET title = 'edited' WHERE alias = 'a'");
    assert_eq!(browse(&replica, "/a"), "503");
    replica.comes_to_log(&postgres.sql("SELECT id FROM links WHERE alias = 'a'")[0]);
    drop(open);
    assert_eq!(browse(&replica, "/a"), "302 /1");
}

#[test]
fn a_spent_click_is_answered_though_the_link_cannot_be_read_again() {
    let postgres = seeded_database();
    postgres.sql(
        "UPDATE links SET one_time = true; INSERT INTO link_click_budget SELECT id FROM links",
    );
    let replica = with_api(&postgres, &["--database-timeout", "5s"]);
    comes_to_cache(&replica, "/a", |core| {
        replica.get("/a").status == 200 && core["state"] == "fresh"
    });
    let open = postgres.begin("UPDATE link_click_budget SET rotation = 1");
    let mut visitor = start_visit(&replica, "/a");
    postgres.sql(
        "CREATE OR REPLACE FUNCTION hopd_look_up(domain_ids uuid[], keys text[])
         RETURNS TABLE (read_in bigint, n bigint, link json) LANGUAGE plpgsql AS $$ BEGIN RAISE 'broken'; END $$",
    );
    assert_eq!(call(&replica, "DELETE", "/cache?url=/a", Value::Null).0, 204);
    drop(open);
    assert_eq!(visitor.response().summary(), "302 /1");
}

#[test]
fn calls_about_a_locked_link_hold_up_no_other_call() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    let open = postgres.begin("UPDATE links SET title = 'theirs' WHERE alias = 'a'");
    let mut edits: Vec<_> =
        (0..8).map(|_| start_call(&replica, "PATCH", "/links/a", r#"{"target": "/2"}"#)).collect();
    assert_eq!(call(&replica, "GET", "/links/a", Value::Null).1["target"], "/1");
    assert_eq!(call(&replica, "GET", "/stats?source=/a", Value::Null).0, 200);
    assert_eq!(call(&replica, "PATCH", "/links/b", json!({"target": "/2"})).0, 200);
    postgres.hopd(&["link", "get", "a"]).ok();
    for refused in edits.iter_mut().map(Client::response) {
        assert!(refused.status == 503 && refused.body.contains("holds a lock"), "{refused:?}");
    }
    assert_eq!(waiting(&postgres), 0);

    let (mut open, mut edit) =
        (open, start_call(&replica, "PATCH", "/links/a", r#"{"target": "/3"}"#));
    open.batch_execute("COMMIT").unwrap();
    let edited: Value = serde_json::from_str(&edit.response().body).unwrap();
    assert_eq!([&edited["target"], &edited["title"]], ["/3", "theirs"]);
}

#[test]
fn a_call_that_is_given_up_cancels_its_query() {
    let postgres = seeded_database();
    postgres.sql(
        "ALTER TABLE click_events RENAME TO hidden;
         CREATE VIEW click_events AS SELECT hidden.* FROM pg_sleep(3600) LEFT JOIN hidden ON true",
    );
    postgres.sql("CREATE TABLE any_time PARTITION OF hidden DEFAULT; INSERT INTO hidden (id, link_id, occurred_at) SELECT id, id, now() FROM links");
    let replica = with_api(&postgres, &[]);
    let running =
        || postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'").len();
    let reports: Vec<_> = (0..6).map(|_| start_call(&replica, "GET", "/stats", "")).collect();
    eventually("two reports run", || running() == 2);
    assert_eq!(call(&replica, "GET", "/links/a", Value::Null).0, 200);
    drop(reports);
    eventually("they are cancelled", || running() == 0);
}

#[test]
fn the_operator_is_told_when_a_gate_gets_no_connection() {
    let postgres = seeded_database();
    postgres.sql("UPDATE links SET one_time = true; CREATE ROLE few LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO few");
    let url = postgres.url().replace("postgres@", "few@");
    let replica = postgres.replica().env("HOPD_DATABASE_URL", &url).start();
    replica.comes_to_answer("/a", "200");
    postgres.sql("ALTER ROLE few CONNECTION LIMIT 1");
    assert_eq!(browse(&replica, "/a"), "503");
    replica.comes_to_log("a gate cannot be decided");
    assert!(
        replica.log().contains("too many connections")
            && replica.metric("postgres_errors_total") >= 1.0
    );
    postgres.sql("ALTER ROLE few CONNECTION LIMIT -1");
    assert_eq!(browse(&replica, "/a"), "302 /1");
}

#[test]
fn edits_of_a_locked_domain_take_one_connection() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    let open = postgres.begin("SELECT FROM domains FOR UPDATE");
    let _edits: Vec<_> = (0..8)
        .map(|_| start_call(&replica, "PATCH", "/domains/default", r#"{"bots": "block"}"#))
        .collect();
    eventually("an edit waits", || waiting(&postgres) > 0);
    for _ in 0..5 {
        assert_eq!(call(&replica, "GET", "/links/a", Value::Null).0, 200);
        assert!(waiting(&postgres) <= 1);
    }
    drop(open);
}
