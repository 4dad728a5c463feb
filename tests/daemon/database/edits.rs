//! Every edit reaches every worker, even when a subscription stops delivering without an error.

use std::convert::identity;

use rustix::process::Signal;

use super::{Cluster, all_cores_answer, comes_to_hear, seeded_database};
use crate::support::{Hopd, Postgres, Proxy, Redis, eventually, pause};

/// The longest that an edit may take to be served when a connection is cut silently, as promised in
/// `docs/caching.md`.
const SILENT_CUT_MILLIS: u64 = 3000;

#[test]
fn every_kind_of_edit_reaches_every_worker_with_redis_or_without() {
    let cluster = Cluster::on(seeded_database(), Redis::new(), |index, hopd| match index {
        0 => hopd,
        _ => hopd.env("HOPD_REDIS_URL", ""),
    });
    let postgres = &cluster.postgres;
    cluster.all_answer("/new", "404");
    postgres.hopd(&["link", "add", "new", "/1"]).ok();
    cluster.all_come_to_answer("/new", "404", "302 /1");
    postgres.hopd(&["link", "set", "new", "--target", "/2"]).ok();
    cluster.all_come_to_answer("/new", "302 /1", "302 /2");
    cluster.all_answer("/renamed", "404");
    postgres.sql("UPDATE links SET alias = 'Renamed' WHERE alias = 'new'");
    cluster.all_come_to_answer("/renamed", "404", "302 /2");
    cluster.all_answer("/new", "404");
    postgres.sql("SET session_replication_role = replica; UPDATE links SET status = 'disabled' WHERE alias = 'Renamed'");
    cluster.all_come_to_answer("/renamed", "302 /2", "404");
    cluster.all_answer("/a", "302 /1");
    postgres.hopd(&["link", "rm", "a"]).ok();
    cluster.all_come_to_answer("/a", "302 /1", "404");
}

#[test]
fn a_bulk_statement_or_truncate_is_one_message() {
    let cluster = Cluster::new();
    cluster.all_answer("/n7", "404");
    let logged = || cluster.postgres.sql("SELECT change FROM hopd_changes");
    let before = logged().len();
    cluster.postgres.sql("INSERT INTO links (alias, primary_url) SELECT 'n' || n, '/1' FROM generate_series(1, 5000) n");
    cluster.all_come_to_answer("/n7", "404", "302 /1");
    cluster.postgres.sql("UPDATE links SET primary_url = '/2'");
    cluster.all_come_to_answer("/n7", "302 /1", "302 /2");
    cluster.postgres.sql("TRUNCATE links CASCADE");
    cluster.all_come_to_answer("/n7", "302 /2", "404");
    assert_eq!(logged()[before..], ["\"all\""; 3]);
}

#[test]
fn an_open_transaction_neither_shows_nor_holds_up_other_edits() {
    let cluster = Cluster::new();
    let mut slow = cluster.postgres.connect();
    slow.batch_execute("BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE links SET primary_url = '/slow' WHERE alias = 'a'").unwrap();
    cluster.point("b", "/2");
    cluster.all_come_to_answer("/b", "302 /1", "302 /2");
    cluster.all_answer("/a", "302 /1");
    slow.batch_execute("COMMIT").unwrap();
    cluster.all_come_to_answer("/a", "302 /1", "302 /slow");
}

#[test]
fn a_link_created_below_a_forwarding_one_takes_over() {
    let cluster = Cluster::new();
    cluster.postgres.hopd(&["link", "add", "docs", "/v2", "--forward-path"]).ok();
    cluster.all_come_to_answer("/docs/faq", "404", "302 /v2/faq");
    let queries = cluster.metric("postgres_queries_total");
    cluster.all_answer("/docs/never/seen", "302 /v2/never/seen");
    assert_eq!(cluster.metric("postgres_queries_total"), queries);
    cluster.postgres.hopd(&["link", "add", "docs/own", "/own"]).ok();
    cluster.all_come_to_answer("/docs/own", "302 /v2/own", "302 /own");
    cluster.all_answer("/docs/faq", "302 /v2/faq");
}

/// Replica 0 reaches Postgres and Redis through proxies.
fn behind_proxies(configure: fn(Hopd) -> Hopd) -> (Cluster, Proxy, Proxy) {
    let (postgres, redis) = (seeded_database(), Redis::new());
    let (to_postgres, to_redis) = (Proxy::to(postgres.port), Proxy::to(redis.port));
    let cluster = Cluster::on(postgres, redis, |index, hopd| match index {
        0 => configure(hopd)
            .env("HOPD_DATABASE_URL", &Postgres::url_at(to_postgres.port))
            .env("HOPD_REDIS_URL", &format!("redis://127.0.0.1:{}", to_redis.port))
            .env("HOPD_DATABASE_TIMEOUT", "20s"),
        _ => hopd,
    });
    cluster.comes_to("redis_subscribed", 2.0);
    (cluster, to_postgres, to_redis)
}

#[test]
fn a_fill_held_back_until_after_the_edit_is_not_kept() {
    let (cluster, to_postgres, _to_redis) = behind_proxies(Hopd::without_shared_tier);
    let replica = &cluster.replicas[0];
    cluster.postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('held', '/old-value')");
    to_postgres.hold(Some("/old-value"));
    let mut early = replica.connect();
    early.send("GET /held HTTP/1.1\r\nHost: h\r\n\r\n");
    eventually("the fill is held", || to_postgres.is_holding());
    all_cores_answer(replica, "/a", "302 /1");

    cluster.point("held", "/new-value");
    cluster.point("a", "/2");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
    let mut late = replica.connect();
    // The worker sends the first response only after the second request has started to wait for its
    // lookup.
    late.send("GET /a HTTP/1.1\r\nHost: h\r\n\r\nGET /held HTTP/1.1\r\nHost: h\r\n\r\n").response();
    to_postgres.hold(None);
    assert_eq!(early.response().summary(), "302 /old-value");
    assert_eq!(late.response().summary(), "302 /new-value");
    cluster.all_answer("/held", "302 /new-value");
    for key in cluster.redis.keys("*:/held") {
        assert!(
            !String::from_utf8_lossy(&cluster.redis.run::<Vec<u8>>(&["GET", &key]))
                .contains("old-value")
        );
    }
}

#[test]
fn after_a_silent_cut_of_both_subscriptions_nothing_old_is_served() {
    let (cluster, to_postgres, to_redis) = behind_proxies(identity);
    cluster.all_answer("/a", "302 /1");
    to_postgres.cut_subscriptions_silently();
    to_redis.cut_subscriptions_silently();
    cluster.point("a", "/2");
    pause(SILENT_CUT_MILLIS);
    cluster.all_answer("/a", "302 /2");
    cluster.replicas[0].comes_to_log("edits are heard again");
    eventually("Redis is subscribed to anew", || {
        cluster.redis.run::<String>(&["CLIENT", "LIST", "TYPE", "pubsub"]).lines().count() == 3
    });
}

#[test]
fn a_replica_whose_connections_all_go_silent_recovers() {
    let (cluster, to_postgres, to_redis) = behind_proxies(identity);
    cluster.all_answer("/a", "302 /1");
    to_postgres.cut_all_silently();
    to_redis.cut_all_silently();
    cluster.point("a", "/2");
    cluster.replicas[0].comes_to_log("edits are heard again");
    cluster.all_answer("/a", "302 /2");
}

#[test]
fn redis_carries_edits_to_a_replica_whose_listen_is_cut() {
    let (postgres, redis) = (seeded_database(), Redis::new());
    let proxy = Proxy::to(postgres.port);
    let cluster = Cluster::on(postgres, redis, |index, hopd| match index {
        0 => hopd
            .env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
            .args(["--probe-interval", "1h"]),
        _ => hopd,
    });
    cluster.comes_to("redis_subscribed", 2.0);
    cluster.all_answer("/a", "302 /1");
    proxy.cut_subscriptions_silently();
    cluster.point("a", "/2");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
}

#[test]
fn behind_a_pooler_that_delivers_no_notification_edits_still_arrive() {
    let postgres = seeded_database();
    let pooler = Proxy::to(postgres.port);
    let hopd = postgres.replica().env("HOPD_DATABASE_URL", &Postgres::url_at(pooler.port));
    let replica = hopd.args(["--unheard-ttl", "1h"]).start();
    pooler.swallow(Some("hopd_probe_"));
    replica.comes_to_log("edits cannot be heard");
    eventually("health says so", || replica.get("/readyz").body.contains("unheard"));
    replica.comes_to_answer("/a", "302 /1");
    postgres.sql("UPDATE links SET primary_url = '/2'");
    replica.comes_to_answer("/a", "302 /2");
    for n in 0..20 {
        postgres.sql(&format!("INSERT INTO links (alias, primary_url) VALUES ('new{n}', '/3')"));
        replica.answers(&[(&format!("/new{n}"), "302 /3")]);
    }
    pooler.swallow(None);
    comes_to_hear(&replica);
}

#[test]
fn resubscribing_picks_up_an_edit_that_no_trigger_announced() {
    let cluster = Cluster::without_shared_tier();
    cluster.all_answer("/a", "302 /1");
    cluster
        .postgres
        .sql("CREATE OR REPLACE FUNCTION hopd_log_links() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        UPDATE links SET primary_url = '/2'");
    cluster.all_answer("/a", "302 /1");
    cluster.postgres.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hopd'",
    );
    cluster.comes_to("postgres_subscriptions_total", 4.0);
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
}

#[test]
fn edits_made_with_the_triggers_off_arrive_once_they_are_on_again() {
    let cluster = Cluster::new();
    cluster.all_answer("/a", "302 /1");
    cluster.postgres.sql("ALTER TABLE links DISABLE TRIGGER ALL; UPDATE links SET primary_url = '/2'; ALTER TABLE links ENABLE TRIGGER ALL");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
}

#[test]
fn a_schema_dropped_and_made_again_is_an_outage_and_then_another_database() {
    let cluster = Cluster::new();
    cluster.all_answer("/a", "302 /1");
    cluster.postgres.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    cluster.comes_to("postgres_subscribed", 0.0);
    cluster.all_answer("/a", "302 /1");
    cluster.postgres.hopd(&["migrate"]).ok();
    cluster.all_come_to_answer("/a", "302 /1|503", "404");
}

#[test]
fn a_replica_that_was_frozen_serves_nothing_old_on_waking() {
    let cluster = Cluster::new();
    cluster.all_answer("/a", "302 /1");
    let frozen = &cluster.replicas[0];
    frozen.signal(Signal::STOP);
    cluster.point("a", "/2");
    pause(SILENT_CUT_MILLIS);
    let mut waiting: Vec<_> = (0..20).map(|_| frozen.connect()).collect();
    for client in &mut waiting {
        client.send("GET /a HTTP/1.1\r\nHost: h\r\n\r\n");
    }
    frozen.signal(Signal::CONT);
    assert!(waiting.iter_mut().all(|client| client.response().summary() == "302 /2"));
}

#[test]
fn a_used_entry_is_refreshed_before_it_ages() {
    let postgres = seeded_database();
    let replica = postgres.replica().without_shared_tier().args(["--cache-ttl", "2s"]).start();
    comes_to_hear(&replica);
    let mut client = replica.connect();
    client.get("/a");
    let waited = replica.metric("answers_total{outcome=\"redirect\",tier=\"postgres\"");
    while replica.metric("cache_refreshes_total") < 3.0 {
        assert_eq!(client.get("/a").status, 302);
        assert_eq!(replica.metric("answers_total{outcome=\"redirect\",tier=\"postgres\""), waited);
        pause(5);
    }
}
