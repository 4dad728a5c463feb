//! Replicas that are far from their database. `tuning/regions` measures how long they take.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    api::{TOKEN, call},
    comes_to_hear,
    gates::{HASH, browse, post},
    seeded_database,
};
use crate::support::{Daemon, Hopd, Postgres, Proxy, Redis, eventually};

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
    eventually("a metric shows the rest", || near.metric("click_inbox_bytes") > 0.0);
    postgres.sql("ALTER TABLE click_events DROP CONSTRAINT no_b");
    comes_to_have_clicks(&postgres, 3);
    eventually("the inbox is empty", || near.metric("click_inbox_bytes") == 0.0);
}

#[test]
fn no_visitor_of_a_far_replica_waits_for_a_connection() {
    let postgres = seeded_database();
    postgres.sql(&format!(
        "INSERT INTO links (alias, primary_url, max_clicks, password_hash) VALUES
            ('limited', '/1', 2, NULL), ('secret', '/1', NULL, '{HASH}'), ('large', '/' || repeat('x', 12000), NULL, NULL)"
    ));
    let proxy = Proxy::far_from(postgres.port, 40);
    let replica = ready(replica_behind(&proxy).without_shared_tier().args(["--no-clicks"]));
    // Three for lookups, two for edits, two for gates, and one each for large links, background and upkeep.
    let open = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'hopd'";
    eventually("they are all open", || postgres.sql(open) == ["10"]);
    proxy.hold_requests(Some("client_encoding"));
    assert_eq!(browse(&replica, "/limited"), "302 /1");
    assert_eq!(post(&replica, "/secret", "192.0.2.1", "password=open-sesame-123").status, 303);
    assert_eq!(replica.get("/large").status, 302);
}

#[test]
fn a_far_replica_leaves_the_backlog_to_a_near_one_and_deletes_none_of_it() {
    let postgres = seeded_database();
    postgres.sql(
        "INSERT INTO hopd_nearest VALUES ('Upkeep', gen_random_uuid(), 0, now() + '1 hour');
         SELECT hopd_add_click_month(now() - interval '100 days');
         INSERT INTO click_events (id, link_id, occurred_at, status, is_bot, visitor_hash, latency_us)
         SELECT gen_random_uuid(), id, now() - interval '100 days', 302, false, '', 0 FROM links",
    );
    let proxy = Proxy::far_from(postgres.port, 40);
    proxy.hold_requests(Some("TABLE hopd_days_to_sum"));
    let far = ready(replica_behind(&proxy).env("HOPD_CLICK_RETENTION", "30d"));
    eventually("it asks whether the backlog is done", || proxy.is_holding());
    proxy.hold_requests(None);
    far.stop();
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events WHERE position IS NULL"), ["2"]);
}

#[test]
fn redis_brings_no_link_back_while_the_keys_of_a_bulk_edit_are_on_their_way() {
    let (postgres, redis) = (seeded_database(), Redis::new());
    let proxy = Proxy::to(postgres.port);
    let with_redis = |hopd: Hopd| hopd.without_shared_tier().env("HOPD_REDIS_URL", &redis.url());
    let replica = ready(with_redis(replica_behind(&proxy)));
    comes_to_hear(&replica);
    eventually("Redis has the link", || {
        let other = ready(with_redis(postgres.replica()));
        comes_to_hear(&other);
        other.answers(&[("/b", "302 /1")]);
        other.metric("redis_hits") > 0.0
    });
    replica.answers(&[("/b", "302 /1")]);
    proxy.hold_requests(Some("hopd_changed_keys"));
    postgres.sql(
        "INSERT INTO links (alias, primary_url) SELECT n, '/1' FROM generate_series(1, 200) n",
    );
    let (edits, hits) = (replica.metric("invalidations"), replica.metric("redis_hits"));
    postgres.sql("DELETE FROM links WHERE alias = 'b'");
    eventually("the edit is heard", || replica.metric("invalidations") > edits);
    replica.comes_to_answer("/b", "404");
    assert_eq!(replica.metric("redis_hits"), hits);
}

#[test]
fn batches_of_visitors_that_overlap_spend_each_click_once() {
    let postgres = seeded_database();
    postgres.sql("INSERT INTO links (alias, primary_url, max_clicks) VALUES ('limited', '/1', 5)");
    let proxy = Proxy::far_from(postgres.port, 100);
    let replica = ready(replica_behind(&proxy));
    assert_eq!(browse(&replica, "/limited"), "302 /1");
    let spent = || postgres.sql("SELECT consumed FROM link_click_budget");
    proxy.hold(Some("COMMIT"));
    let mut answers = std::thread::scope(|scope| {
        let visit = || scope.spawn(|| browse(&replica, "/limited"));
        let mut visitors = Vec::new();
        for count in ["2", "3"] {
            visitors.push(visit());
            eventually("it is spent before the last is answered", || spent() == [count]);
        }
        proxy.hold(None);
        visitors.extend((0..4).map(|_| visit()));
        Vec::from_iter(visitors.into_iter().map(|it| it.join().unwrap()))
    });
    answers.sort();
    assert_eq!(answers, ["302 /1", "302 /1", "302 /1", "302 /1", "410", "410"]);
}

#[test]
fn a_restarted_replica_is_not_ready_while_it_is_still_connecting() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let proxy = Proxy::to(postgres.port);
    let with_state = || replica_behind(&proxy).args(["--state-dir"]).args([state.path()]);
    let replica = ready(with_state());
    eventually("the tier is loaded", || replica.metric("shared_position") > 0.0);
    replica.stop();
    proxy.hold_requests(Some("client_encoding"));
    let replica = with_state().start();
    replica.comes_to_log("restored the shared tier");
    assert!(replica.get("/readyz").body.contains(r#""lacks":["links"]"#));
    proxy.hold_requests(None);
    replica.comes_to_answer("/readyz", "200");
    replica.answers(&[("/a", "302 /1"), ("/unknown", "404")]);
}

#[test]
fn what_is_looked_up_while_subscribing_again_is_not_kept() {
    let postgres = seeded_database();
    let proxy = Proxy::to(postgres.port);
    let patient = ["--unheard-ttl", "1h", "--probe-timeout", "1h"];
    let replica = ready(replica_behind(&proxy).args(patient));
    comes_to_hear(&replica);
    proxy.hold_requests(Some("LISTEN"));
    postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SET idle%LISTEN%'");
    eventually("it subscribes again", || proxy.is_holding());
    replica.comes_to_answer("/new", "404");
    replica.comes_to_answer("/a", "302 /1");
    postgres.sql(
        "UPDATE links SET primary_url = '/2'; INSERT INTO links (alias, primary_url) VALUES ('new', '/3')",
    );
    replica.comes_to_answer("/new", "302 /3");
    replica.comes_to_answer("/a", "302 /2");
    assert_eq!(replica.metric("postgres_subscribed"), 0.0);
}

#[test]
fn a_replica_that_was_frozen_during_a_probe_keeps_its_connections() {
    let postgres = seeded_database();
    let proxy = Proxy::to(postgres.port);
    let replica = ready(replica_behind(&proxy));
    comes_to_hear(&replica);
    proxy.hold(Some("hopd_probe_"));
    eventually("it probes", || proxy.is_holding());
    replica.freeze();
    // The probe's time runs out.
    crate::support::pause(1500);
    replica.signal(rustix::process::Signal::CONT);
    assert_eq!(replica.metric("postgres_subscribed"), 1.0);
    proxy.hold(None);
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'");
    replica.comes_to_answer("/a", "302 /2");
    assert_eq!(replica.metric("postgres_subscriptions"), 1.0);
}
