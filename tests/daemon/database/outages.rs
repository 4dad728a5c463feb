//! Redirects keep working while Redis or PostgreSQL is down, frozen or damaged. Most of
//! these tests are about links that are not in the shared tier.

use rustix::process::Signal;

use super::{
    Cluster, all_cores_answer,
    api::{TOKEN, comes_to_cache},
};
use crate::support::eventually;

/// Has replica 0 look up `/b` and put it in Redis, without replica 1 caching it.
fn share_b(cluster: &Cluster, target: &str) {
    all_cores_answer(&cluster.replicas[0], "/b", &format!("302 {target}"));
    eventually("Redis has it", || !cluster.redis.keys("*:/b").is_empty());
}

pub(super) fn redis_catches_up(Cluster { redis, postgres, .. }: &Cluster) {
    let newest = &postgres.sql("SELECT max(position) FROM hopd_changes")[0];
    eventually("Redis is current", || {
        redis.run::<String>(&["GET", &redis.keys("*:state")[0]]).ends_with(newest)
    });
}

#[test]
fn replicas_share_lookups_through_redis_without_restarting_their_lifetime() {
    let cluster = Cluster::with(|hopd| hopd.without_shared_tier().args(["--cache-ttl", "1000s"]));
    share_b(&cluster, "/1");
    let key = &cluster.redis.keys("*:/b")[0];
    assert!(
        key.starts_with("hopd:v")
            && (900..=1000).contains(&cluster.redis.run::<i64>(&["TTL", key]))
    );
    let second = &cluster.replicas[1];
    let queries = second.metric("postgres_queries_total");
    all_cores_answer(second, "/b", "302 /1");
    assert_eq!(second.metric("answers_total{outcome=\"redirect\",tier=\"redis\""), 1.0);
    assert_eq!(second.metric("postgres_queries_total"), queries);
}

#[test]
fn a_redis_that_comes_back_from_an_old_snapshot_serves_nothing_old() {
    let mut cluster = Cluster::without_shared_tier();
    share_b(&cluster, "/1");
    cluster.redis.run::<()>(&["SAVE"]);
    cluster.point("b", "/2");
    redis_catches_up(&cluster);
    cluster.redis.kill();
    cluster.comes_to("redis_up", 0.0);
    cluster.all_answer("/a", "302 /1");
    cluster.point("a", "/2");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
    assert!(cluster.replicas[0].get("/readyz").body.contains("\"redis\":\"down\""));

    cluster.redis.start(&[]);
    cluster.comes_to("redis_up", 2.0);
    cluster.all_answer("/b", "302 /2");
}

#[test]
fn a_frozen_redis_is_bypassed_and_catches_up() {
    let cluster = Cluster::without_shared_tier();
    share_b(&cluster, "/1");
    cluster.redis.signal(Signal::STOP);
    cluster.all_answer("/a", "302 /1");
    cluster.point("b", "/2");
    cluster.point("a", "/2");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
    cluster.comes_to("redis_up", 0.0);
    cluster.redis.signal(Signal::CONT);
    cluster.comes_to("redis_up", 2.0);
    cluster.all_answer("/b", "302 /2");
}

#[test]
fn a_flushed_redis_or_one_full_of_garbage_changes_no_answer() {
    let cluster = Cluster::without_shared_tier();
    let redis = &cluster.redis;
    let link = |alias| {
        redis.keys("*:state")[0]
            .replace("state", &format!("link:000000000000400080000000000000d1:/{alias}"))
    };
    cluster.postgres.sql("INSERT INTO links (alias, primary_url) SELECT a, '/to/' || a FROM unnest(ARRAY['c', 'd', 'e', 'f', 'g']) a");
    cluster.all_come_to_answer("/g", "404", "302 /to/g");
    cluster.point("b", "/to/b");
    redis_catches_up(&cluster);
    share_b(&cluster, "/to/b");
    redis.run::<()>(&["COPY", &link("b"), &link("c")]);
    redis.run::<()>(&["SET", &link("d"), "garbage"]);
    redis.run::<()>(&["LPUSH", &link("e"), "garbage"]);
    redis.run::<()>(&["SETRANGE", &link("b"), "46", "x"]);
    redis.run::<()>(&[
        "PUBLISH",
        &redis.keys("*:state")[0].replace("state", "changes"),
        "{garbage",
    ]);
    for alias in ["b", "c", "d", "e"] {
        cluster.all_answer(&format!("/{alias}"), &format!("302 /to/{alias}"));
    }

    let state = &redis.keys("*:state")[0];
    for damage in [
        &["FLUSHALL"][..],
        &["SET", state, "garbage"],
        &["SET", state, "00000000000000009000000000000000"],
    ] {
        redis.run::<()>(damage);
        cluster.all_answer("/f", "302 /to/f");
        eventually("Redis is in use again", || {
            redis
                .run::<Option<String>>(&["GET", state])
                .is_some_and(|it| it[..].get(16..17) == Some("1"))
        });
    }
    cluster.point("f", "/2");
    cluster.all_come_to_answer("/f", "302 /to/f", "302 /2");
}

fn serves_through(fault: impl Fn(&mut Cluster), repair: impl Fn(&mut Cluster)) {
    let mut cluster =
        Cluster::with(|hopd| hopd.without_shared_tier().env("HOPD_DATABASE_TIMEOUT", "1s"));
    cluster
        .postgres
        .sql("INSERT INTO links (alias, primary_url) VALUES ('edited', '/1'), ('cold', '/1')");
    cluster.all_come_to_answer("/edited", "404", "302 /1");
    cluster.all_answer("/a", "302 /1");
    cluster.all_answer("/unknown", "404");
    cluster.postgres.sql("DELETE FROM links WHERE alias = 'edited'");
    cluster.point("a", "/2");
    cluster.all_come_to_answer("/a", "302 /1", "302 /2");
    share_b(&cluster, "/1");

    fault(&mut cluster);
    cluster.comes_to("postgres_subscribed", 0.0);
    cluster.all_answer("/a", "302 /2");
    cluster.comes_to("postgres_up", 0.0);
    cluster.all_answer("/b", "302 /1");
    for url in ["/edited", "/cold", "/unknown"] {
        cluster.all_answer(url, "503");
    }
    let replica = &cluster.replicas[0];
    assert_eq!(replica.get("/cold").header("retry-after"), Some("1"));
    let ready = replica.get("/readyz");
    assert!(ready.status == 200 && ready.body.contains("\"postgres\":\"down\""), "{ready:?}");
    assert!(cluster.metric("stale_answers_total") >= 200.0);

    repair(&mut cluster);
    cluster.all_come_to_answer("/cold", "503", "302 /1");
    cluster.all_answer("/unknown", "404");
    cluster.point("a", "/3");
    cluster.all_come_to_answer("/a", "302 /2", "302 /3");
}

#[test]
fn with_postgres_killed_known_links_serve_and_the_rest_is_503() {
    serves_through(|cluster| cluster.postgres.kill(), |cluster| cluster.postgres.start());
}

#[test]
fn with_postgres_frozen_known_links_serve_and_the_rest_is_503() {
    serves_through(
        |cluster| cluster.postgres.signal(Signal::STOP),
        |cluster| cluster.postgres.signal(Signal::CONT),
    );
}

#[test]
fn an_edited_link_is_fetched_again_before_anyone_asks() {
    let mut cluster =
        Cluster::with(|hopd| hopd.without_shared_tier().env("HOPD_ADMIN_TOKEN", TOKEN));
    cluster.all_answer("/a", "302 /1");
    let keys = || cluster.replicas.each_ref().map(|replica| replica.metric("postgres_keys_total"));
    let before = keys();
    cluster.point("a", "/2");
    eventually("both have asked", || keys().iter().zip(before).all(|(now, before)| *now > before));
    cluster
        .replicas
        .iter()
        .for_each(|it| comes_to_cache(it, "/a", |core| core["state"] == "fresh"));
    cluster.postgres.kill();
    cluster.all_answer("/a", "302 /2");
}

#[test]
fn past_the_outage_limit_a_link_is_503() {
    let mut cluster =
        Cluster::with(|hopd| hopd.args(["--outage-limit", "3s", "--probe-interval", "200ms"]));
    cluster.all_answer("/a", "302 /1");
    cluster.postgres.kill();
    cluster.all_answer("/a", "302 /1");
    cluster.all_come_to_answer("/a", "302 /1", "503");
}

#[test]
fn a_locked_table_holds_up_no_hit_and_leaves_no_query_behind() {
    let cluster =
        Cluster::with(|hopd| hopd.without_shared_tier().env("HOPD_DATABASE_TIMEOUT", "500ms"));
    cluster.all_answer("/a", "302 /1");
    let mut locker = cluster.postgres.connect();
    locker.batch_execute("BEGIN; LOCK links").unwrap();
    for _ in 0..4 {
        cluster.replicas[0].answers(&[("/b", "503"), ("/a", "302 /1")]);
    }
    let failures = cluster.metric("postgres_errors_total");
    eventually("the lookups have failed again and again", || {
        cluster.metric("postgres_errors_total") > failures + 8.0
    });
    let waiting =
        cluster.postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%hopd_look_up%'");
    assert!(waiting.len() <= 4, "{waiting:?}");
    drop(locker);
    cluster.all_come_to_answer("/b", "503", "302 /1");
}
