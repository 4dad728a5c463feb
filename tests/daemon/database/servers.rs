//! Unusual but documented configurations and behaviour of PostgreSQL and Redis.

use std::{fs, process::Command};

use super::{Cluster, comes_to_hear, gates::browse, seeded_database};
use crate::support::{BROWSER, Hopd, Postgres, Proxy, Redis, eventually};

const LIMIT: &str = "UPDATE links SET max_clicks = 1000";

#[test]
fn a_replica_cut_off_at_a_gate_does_not_keep_a_link_from_the_others() {
    let postgres = seeded_database();
    postgres.sql(LIMIT);
    let proxy = Proxy::to(postgres.port);
    let cut = postgres
        .replica()
        .env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
        .env("HOPD_DATABASE_TIMEOUT", "60s")
        .start();
    let healthy = postgres.replica().start();
    [&cut, &healthy].into_iter().for_each(comes_to_hear);
    proxy.hold(Some("hopd_pass"));
    let mut stuck = cut.connect();
    stuck.send(format!("GET /a HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\n\r\n"));
    eventually("its turn is taken", || proxy.is_holding());
    assert_eq!(browse(&healthy, "/a"), "302 /1");
    proxy.hold(None);
    assert_eq!(stuck.response().summary(), "302 /1");
    assert_eq!(postgres.sql("SELECT consumed FROM link_click_budget"), ["2"]);
}

#[test]
fn a_gate_that_reaches_postgres_after_its_visitor_was_refused_spends_nothing() {
    let postgres = seeded_database();
    postgres.sql(LIMIT);
    let proxy = Proxy::to(postgres.port);
    let url = Postgres::url_at(proxy.port);
    let hopd = postgres.replica().env("HOPD_DATABASE_TIMEOUT", "500ms");
    let replica = hopd.env("HOPD_DATABASE_URL", &url).args(["--no-clicks"]).start();
    comes_to_hear(&replica);
    assert_eq!(browse(&replica, "/a"), "302 /1");
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE pid = ANY (ARRAY[{}]::int[])";
    let before = postgres.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'hopd'");
    proxy.hold_requests(Some("hopd_pass"));
    assert_eq!(browse(&replica, "/a"), "503");
    proxy.hold_requests(None);
    eventually("the gate's session has ended", || {
        postgres.sql(&sessions.replace("{}", &before.join(","))) != [before.len().to_string()]
    });
    assert_eq!(postgres.sql("SELECT consumed FROM link_click_budget"), ["1"]);
}

#[test]
fn gates_pass_during_an_open_edit_and_under_any_default_isolation() {
    let postgres = seeded_database();
    postgres.sql(&format!(
        "{LIMIT}; ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read'"
    ));
    let cluster = Cluster::on(postgres, Redis::new(), |_, hopd| hopd);
    assert_eq!(browse(&cluster.replicas[0], "/a"), "302 /1");
    let mut editor = cluster.postgres.connect();
    editor.batch_execute("BEGIN; UPDATE links SET title = 'undecided'").unwrap();
    assert_eq!(super::gates::crowd(&cluster, "/a"), [("302 /1".into(), 500)].into());
}

#[test]
fn schema_version_3_is_served_and_its_clicks_wait_until_it_is_migrated() {
    let postgres = Postgres::empty();
    postgres.sql("CREATE TABLE hopd_migrations (version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())");
    for name in ["0001_links", "0002_gates", "0003_clicks"] {
        postgres.sql(&fs::read_to_string(format!("migrations/{name}.sql")).unwrap());
    }
    postgres.sql("INSERT INTO hopd_migrations VALUES (1), (2), (3)");
    postgres.sql("INSERT INTO links (alias, primary_url, max_clicks) VALUES ('twice', '/1', 2)");
    postgres.sql("INSERT INTO link_click_budget (link_id, consumed) SELECT id, 1 FROM links");
    postgres.hopd(&["link", "get", "twice"]).fails_saying("version 3 and this hopd needs");
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    assert_eq!(browse(&replica, "/twice"), "302 /1");
    replica.comes_to_log("clicks wait in the spool");
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), ["0"]);
    assert!(postgres.hopd(&["migrate"]).ok().contains("from version 3"));
    eventually("the click is stored", || {
        postgres.sql("SELECT count(*) FROM click_events") == ["1"]
    });
    assert_eq!(browse(&replica, "/twice"), "410");
}

#[test]
fn a_version_1_certificate_encrypts_and_libpqs_harmless_parameters_are_taken() {
    let (mut postgres, directory) = (seeded_database(), tempfile::TempDir::new().unwrap());
    let recipe = "openssl req -new -nodes -subj /CN=localhost -keyout key -out request && openssl x509 -req -in request -signkey key -out cert";
    assert!(
        Command::new("sh")
            .args(["-c", recipe])
            .current_dir(&directory)
            .output()
            .unwrap()
            .status
            .success()
    );
    let [cert, key] =
        ["cert", "key"].map(|name| fs::read_to_string(directory.path().join(name)).unwrap());
    for version in ["TLSv1.2", "TLSv1.3"] {
        let settings = format!("ssl = on\nssl_max_protocol_version = '{version}'");
        postgres.configure(&[
            ("server.crt", &cert),
            ("server.key", &key),
            ("postgresql.auto.conf", &settings),
        ]);
        let url = postgres.url()
            + "?sslmode=require&target_session_attrs=primary&keepalives_count=3&gssencmode=disable";
        Hopd::call(["link", "list", "--database-url", &url]).run().ok();
    }
}

#[test]
fn the_subscription_outlasts_a_limit_on_idle_sessions() {
    let postgres = seeded_database();
    postgres.sql("ALTER DATABASE postgres SET idle_session_timeout = '1500ms'");
    let replica = postgres
        .replica()
        .env("HOPD_PROBE_INTERVAL", "100ms")
        .env("HOPD_PROBE_TIMEOUT", "10s")
        .start();
    comes_to_hear(&replica);
    let mut idle = postgres.connect();
    let pid: i32 = idle.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
    eventually("a younger session is ended", || {
        postgres.sql(&format!("SELECT pid FROM pg_stat_activity WHERE pid = {pid}")).is_empty()
    });
    assert_eq!(replica.metric("postgres_subscriptions"), 1.0);
}

#[test]
fn a_redis_that_refuses_writes_is_down() {
    let cluster = Cluster::new();
    cluster.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    cluster.comes_to("redis_up", 0.0);
    cluster.replicas[0].comes_to_log("maxmemory");
    cluster.all_answer("/a", "302 /1");
}
