//! Concurrent misses share queries, and a scanner neither evicts links nor affects other visitors.

use super::{Cluster, all_cores_answer, comes_to_hear, seeded_database};
use crate::support::{Client, Daemon, Response, eventually};

fn at_once(replica: &Daemon, paths: impl Iterator<Item = String>) -> Vec<Response> {
    let mut clients: Vec<_> = paths.map(|path| (replica.connect(), path)).collect();
    for (client, path) in &mut clients {
        client.send(format!("GET {path} HTTP/1.1\r\nHost: h\r\n\r\n"));
    }
    clients.iter_mut().map(|(client, _)| client.response()).collect()
}

#[test]
fn a_stampede_is_one_query_and_distinct_misses_share_them() {
    let postgres = seeded_database();
    postgres.sql("INSERT INTO links (alias, primary_url) SELECT 'n' || n, '/' || n FROM generate_series(0, 299) n");
    let cluster = Cluster::on(postgres, crate::support::Redis::new(), |_, hopd| {
        hopd.without_shared_tier().env("HOPD_REDIS_URL", "")
    });
    for replica in &cluster.replicas {
        let before = replica.metric("postgres_queries_total");
        let answers = at_once(replica, std::iter::repeat_n("/a".to_owned(), 400));
        assert!(answers.iter().all(|answer| answer.summary() == "302 /1"));
        assert_eq!(replica.metric("postgres_queries_total") - before, 1.0);

        let answers = at_once(replica, (0..300).map(|n| format!("/n{n}")));
        assert!(
            answers.iter().enumerate().all(|(n, answer)| answer.summary() == format!("302 /{n}"))
        );
        assert!(replica.metric("postgres_queries_total") - before < 200.0);
    }
}

#[test]
fn a_pipeline_of_hits_and_misses_keeps_its_order() {
    let cluster = Cluster::without_shared_tier();
    for replica in &cluster.replicas {
        let mut client = replica.connect();
        client.send(
            ["/a", "/x", "/a", "/B/", "/b.", "/y/z"]
                .map(|path| format!("GET {path}?{path} HTTP/1.1\r\nHost: h\r\n\r\n"))
                .concat(),
        );
        let answers = [(); 6].map(|()| client.response().summary());
        assert_eq!(answers, ["302 /1?/a", "404", "302 /1?/a", "302 /1?/B/", "302 /1?/b.", "404"]);
    }
}

#[test]
fn unknown_aliases_cannot_push_out_links_or_outgrow_the_budget() {
    let cluster = Cluster::with(|hopd| {
        hopd.without_shared_tier()
            .env("HOPD_CACHE_MEMORY", "64KiB")
            .args(["--not-found-limit", "0"])
    });
    cluster.all_answer("/a", "302 /1");
    for replica in &cluster.replicas {
        for round in 0..8 {
            assert!(
                at_once(replica, (0..200).map(|n| format!("/scan{round}-{n}")))
                    .iter()
                    .all(|it| it.status == 404)
            );
        }
        let keys = replica.metric("postgres_keys_total") + replica.metric("redis_keys_total");
        all_cores_answer(replica, "/a", "302 /1");
        assert_eq!(
            replica.metric("postgres_keys_total") + replica.metric("redis_keys_total"),
            keys
        );
        eventually("evictions show", || replica.metric("cache_evictions_total") > 1000.0);
        assert!(
            replica.metric("cache_bytes") <= 4.0 * 65_536.0
                && replica.metric("cache_entries") > 4.0
        );
    }
}

fn from(client: &mut Client, address: &str, path: &str) -> u16 {
    client
        .request("GET", path, &[&format!("X-Forwarded-For: 198.51.100.9, {address}, 10.0.0.1")], "")
        .status
}

#[test]
fn a_scanner_is_served_from_memory_and_others_are_not_affected() {
    let limits = [
        "--not-found-limit",
        "5",
        "--throttled-lookups",
        "0",
        "--trusted-proxy",
        "127.0.0.1,10.0.0.0/8",
    ];
    let cluster =
        Cluster::with(|hopd| hopd.without_shared_tier().args(limits).links("l.csv", "file,/1"));
    // A scanner keeps its connection, and so its worker's cache.
    let mut scanners = cluster.replicas.each_ref().map(Daemon::connect);
    for (replica, connection) in cluster.replicas.iter().zip(&mut scanners) {
        let mut scanner = |path: &str| from(connection, "203.0.113.7", path);
        assert_eq!(scanner("/a"), 302);
        let statuses: Vec<_> = (0..7).map(|n| scanner(&format!("/scan{n}"))).collect();
        assert_eq!(statuses, [404, 404, 404, 404, 404, 429, 429]);
        assert_eq!(["/a", "/file", "/scan0", "/b"].map(scanner), [302, 302, 404, 429]);
        assert_eq!(from(&mut replica.connect(), "203.0.113.8", "/b"), 302);
    }
    cluster.postgres.sql("INSERT INTO links (alias, primary_url) SELECT 'n' || n, '/1' FROM generate_series(1, 500) n");
    cluster.all_come_to_answer("/n1", "404", "302 /1");
    assert_eq!(from(&mut scanners[0], "203.0.113.7", "/a"), 302, "a recheck is exempt");
}

#[test]
fn a_proxy_that_was_not_declared_is_not_throttled_and_the_log_says_so() {
    let postgres = seeded_database();
    let replica = postgres
        .replica()
        .without_shared_tier()
        .args(["--not-found-limit", "5", "--throttled-lookups", "0"])
        .start();
    comes_to_hear(&replica);
    let mut proxy = replica.connect();
    assert!((0..20).all(|n| from(&mut proxy, "203.0.113.7", &format!("/scan{n}")) == 404));
    replica.comes_to_log("--trusted-proxy");
}
