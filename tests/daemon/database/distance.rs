//! Replicas that are far from their database. `tuning/regions` measures how long they take.

use serde_json::{Value, json};

use super::{
    api::{TOKEN, call},
    comes_to_hear,
    gates::{HASH, browse, post},
    seeded_database,
};
use crate::support::{Daemon, Hopd, Postgres, Proxy, eventually};

/// With the default timeouts.
fn replica_behind(proxy: &Proxy) -> Hopd {
    Hopd::new().workers(2).env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
}

fn ready(hopd: Hopd) -> Daemon {
    let replica = hopd.start();
    replica.comes_to_answer("/readyz", "200");
    replica
}

#[track_caller]
fn comes_to_have_clicks(postgres: &Postgres, count: usize) {
    let sql =
        "SELECT count(*) FROM click_events UNION ALL SELECT sum(click_count) FROM link_click_totals
        UNION ALL SELECT count(*) FROM hopd_click_inbox";
    eventually("the clicks are counted", || {
        postgres.sql(sql) == [count, count, 0].map(|it| it.to_string())
    });
}

#[test]
fn everything_works_400_ms_away_with_no_setting() {
    let postgres = seeded_database();
    postgres.sql(&format!(
        "INSERT INTO links (alias, primary_url, max_clicks, password_hash) VALUES ('twice', '/1', 2, NULL), ('secret', '/1', NULL, '{HASH}')"
    ));
    let proxy = Proxy::far_from(postgres.port, 400);
    let replica = ready(replica_behind(&proxy).env("HOPD_ADMIN_TOKEN", TOKEN));
    replica.answers(&[("/a", "302 /1"), ("/unknown", "404")]);
    comes_to_hear(&replica);
    assert!((4e5..6e5).contains(&replica.metric("postgres_round_trip_microseconds")));

    assert_eq!([0; 3].map(|_| browse(&replica, "/twice")), ["302 /1", "302 /1", "410"]);
    assert_eq!(post(&replica, "/secret", "192.0.2.1", "password=open-sesame-123").status, 303);
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    eventually("the edit is served", || {
        let answer = replica.get("/a").summary();
        assert!(answer.starts_with("302"), "{answer}");
        answer == "302 /2"
    });
    assert_eq!(call(&replica, "POST", "/links", json!({ "source": "new", "target": "/3" })).0, 201);
    replica.answers(&[("/new", "302 /3")]);
    assert_eq!(call(&replica, "GET", "/links/new", Value::Null).0, 200);
    eventually("the tier has every link", || replica.metric("shared_links") == 5.0);
    assert_eq!(replica.metric("postgres_subscriptions"), 1.0);
}

#[test]
fn a_far_replica_stores_clicks_without_the_lock_and_a_near_one_counts_them() {
    let postgres = seeded_database();
    let proxy = Proxy::far_from(postgres.port, 60);
    let (near, far) = (ready(postgres.replica()), ready(replica_behind(&proxy)));
    let holder = postgres.begin("SELECT pg_advisory_xact_lock(x'686f7064'::int, 5)");
    for round in 1..=3 {
        (0..10).for_each(|_| assert_eq!(browse(&far, "/a"), "302 /1"));
        eventually("they are stored", || far.metric("clicks_stored") == f64::from(10 * round));
    }
    assert_eq!(far.metric("spool_bytes"), 0.0);
    far.stop();
    drop(holder);
    assert_eq!(browse(&near, "/a"), "302 /1");
    comes_to_have_clicks(&postgres, 31);
}

#[test]
fn with_no_near_replica_each_click_is_still_counted_once() {
    let postgres = seeded_database();
    let proxies = [40, 100].map(|it| Proxy::far_from(postgres.port, it));
    let [nearer, further] = proxies.each_ref().map(|it| ready(replica_behind(it)));
    // The further one never learns that its segment arrived, and sends it again.
    proxies[1].hold(Some("is_begun"));
    for replica in [&nearer, &further] {
        (0..10).for_each(|_| assert_eq!(browse(replica, "/a"), "302 /1"));
    }
    eventually("its answer is held", || proxies[1].is_holding());
    postgres.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hopd'",
    );
    proxies[1].swallow(Some("is_begun"));
    proxies[1].hold(None);
    further.comes_to_log("clicks wait in the spool");
    proxies[1].swallow(None);
    further.comes_to_log("clicks are stored again");
    comes_to_have_clicks(&postgres, 20);
}

#[test]
fn a_refused_click_in_the_inbox_holds_up_no_other_and_is_not_lost() {
    let postgres = seeded_database();
    let id = &postgres.sql("SELECT id FROM links WHERE alias = 'b'")[0];
    postgres
        .sql(&format!("ALTER TABLE click_events ADD CONSTRAINT no_b CHECK (link_id <> '{id}')"));
    let proxy = Proxy::far_from(postgres.port, 40);
    let (near, far) = (ready(postgres.replica()), ready(replica_behind(&proxy)));
    let stored = || postgres.sql("SELECT count(*) FROM click_events");
    assert_eq!([browse(&far, "/a"), browse(&far, "/b")], ["302 /1"; 2]);
    near.comes_to_log("some clicks wait in hopd_click_inbox");
    assert_eq!(browse(&far, "/a"), "302 /1");
    eventually("the others are stored", || stored() == ["2"]);
    postgres.sql("ALTER TABLE click_events DROP CONSTRAINT no_b");
    comes_to_have_clicks(&postgres, 3);
}
