//! Clicks on their way to Postgres, and `hopd stats`.

use std::{fs, path::Path};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;
use tempfile::TempDir;

use super::{Cluster, comes_to_hear, seeded_database};
use crate::support::{BROWSER, Daemon, Hopd, Postgres, Proxy, Redis, eventually};

fn start(hopd: Hopd, state: &TempDir) -> Daemon {
    hopd.args(["--trusted-proxy", "127.0.0.1", "--state-dir"]).args([state.path()]).start()
}

/// Gets `count` redirects, in batches of 100. Pauses for the click writer to catch up, because it
/// is slow in a debug build and clicks would be dropped.
fn redirect(replica: &Daemon, count: usize) {
    let (mut client, before) = (replica.connect(), replica.metric("clicks_recorded_total"));
    let request =
        format!("GET /a HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\nX-Forwarded-For: 203.0.113.7\r\n\r\n");
    for sent in (100..=count).step_by(100) {
        client.send(request.repeat(100));
        assert!((0..100).all(|_| client.response().status == 302));
        if sent % 5000 == 0 {
            eventually("the writer keeps up", || {
                replica.metric("clicks_recorded_total") + 5000.0 >= before + sent as f64
            });
        }
    }
}

/// Waits until `rows` clicks are stored, and checks that the rows and the totals count exactly
/// that.
#[track_caller]
fn comes_to_hold(postgres: &Postgres, rows: usize) {
    let counts = "SELECT count(*) FROM click_events UNION ALL SELECT coalesce(sum(click_count), 0) FROM link_click_totals";
    eventually(&format!("{rows} rows"), || {
        postgres.sql(counts).iter().all(|count| count.parse::<usize>().unwrap() >= rows)
    });
    assert_eq!(postgres.sql(counts), [rows.to_string(), rows.to_string()]);
}

fn spooled(state: &Path) -> Vec<u8> {
    fs::read_dir(state.join("clicks"))
        .unwrap()
        .flat_map(|file| fs::read(file.unwrap().path()).unwrap_or_default())
        .collect()
}

#[test]
fn rows_equal_redirects_across_a_postgres_stop_and_a_restart() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let first = start(postgres.replica(), &state);
    comes_to_hear(&first);
    redirect(&first, 80_000);
    postgres.kill();
    redirect(&first, 50_000);
    first.stop();
    let spool = spooled(state.path());
    assert!(spool.len() > 1_000_000);
    for raw in [&b"203.0.113.7"[..], &[0xff, 0xff, 203, 0, 113, 7], b"Mozilla"] {
        assert!(memchr::memmem::find(&spool, raw).is_none());
    }

    let second = start(postgres.replica(), &state);
    redirect(&second, 50_000);
    postgres.start();
    redirect(&second, 20_000);
    comes_to_hold(&postgres, 200_000);
    eventually("the spool is empty", || {
        second.metric("spool_bytes") == 0.0 && spooled(state.path()).is_empty()
    });
    comes_to_hold(&postgres, 200_000);
}

#[test]
fn a_commit_whose_answer_is_lost_is_not_stored_again() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let proxy = Proxy::to(postgres.port);
    let first =
        start(postgres.replica().env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port)), &state);
    comes_to_hear(&first);
    proxy.swallow_commits_of_clicks(true);
    redirect(&first, 100);
    eventually("some are committed", || postgres.sql("SELECT count(*) FROM click_events") != ["0"]);
    first.stop();
    assert!(!spooled(state.path()).is_empty());
    let second = start(postgres.replica(), &state);
    eventually("the spool is empty", || second.metric("spool_bytes") == 0.0);
    comes_to_hold(&postgres, 100);
}

#[test]
fn a_locked_table_delays_no_redirect_and_the_count_catches_up() {
    let cluster = Cluster::new();
    let mut locker = cluster.postgres.connect();
    locker.batch_execute("BEGIN; LOCK click_events").unwrap();
    cluster.replicas.iter().for_each(|replica| redirect(replica, 1000));
    eventually("they wait", || {
        cluster.postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
            == ["2"]
    });
    cluster.replicas.iter().for_each(|replica| redirect(replica, 1000));
    drop(locker);
    comes_to_hold(&cluster.postgres, 4000);
}

#[test]
fn with_a_full_disk_clicks_go_through_memory_and_past_the_limit_are_counted() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    let replica = start(postgres.replica().args(["--spool-limit", "200KB"]), &state);
    comes_to_hear(&replica);
    prlimit(
        Pid::from_raw(replica.pid() as i32),
        Resource::Fsize,
        Rlimit { current: Some(50), maximum: Some(50) },
    )
    .unwrap();
    redirect(&replica, 1000);
    comes_to_hold(&postgres, 1000);
    replica.comes_to_log("they wait in memory");

    postgres.kill();
    redirect(&replica, 10_000);
    replica.comes_to_log("clicks have been dropped");
    postgres.start();
    eventually("each is stored or counted", || {
        replica.metric("clicks_stored_total") + replica.metric("clicks_dropped_total") == 11_000.0
    });
}

#[test]
pub fn a_bad_row_does_not_lose_its_batch_and_no_address_or_user_agent_is_stored() {
    let cluster = Cluster::with(|hopd| hopd.args(["--trusted-proxy", "127.0.0.1"]));
    let (postgres, replica) = (&cluster.postgres, &cluster.replicas[0]);
    let mut locker = postgres.connect();
    locker.batch_execute("BEGIN; LOCK click_events").unwrap();
    let long = format!("Referer: https://news.example/{}", "x".repeat(3000));
    for header in [
        long.as_bytes(),
        b"Referer: https://\xff\xfe.example/",
        b"Accept-Language: \xc3\t'\\",
        b"Referer: //%00",
        b"User-Agent: \xff",
    ] {
        let request = [
            b"GET /b HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: 203.0.113.7\r\n",
            header,
            b"\r\n",
            BROWSER.as_bytes(),
            b"\r\n\r\n",
        ];
        assert_eq!(replica.connect().send(request.concat()).response().status, 302);
    }
    assert_eq!(replica.visit("/b", &["Referer: a\0b"]).status, 400);
    postgres.hopd(&["link", "rm", "b"]).ok();
    drop(locker);
    comes_to_hold(postgres, 5);
    assert_eq!(
        postgres.sql("SELECT referrer_host FROM click_events ORDER BY occurred_at LIMIT 2"),
        ["news.example", "\u{fffd}\u{fffd}.example"]
    );
    let everything = postgres.sql("SELECT schema_to_xml('public', true, false, '')").concat();
    assert!(
        everything.contains("Firefox")
            && !everything.contains("203.0.113")
            && !everything.contains("Mozilla")
    );
    let stats = postgres.hopd(&["stats", "b", "--json"]).json();
    assert_eq!(
        [&stats["clicks"], &stats["bots"]],
        [4, 1],
        "the unreadable user agent is no browser's"
    );
}

#[test]
pub fn stats_count_people_visitors_and_bots_over_both_replicas() {
    let postgres = seeded_database();
    let split = r#"{"kind": "sequential", "arms": [{"target": "/x"}, {"target": "/y"}]}"#;
    postgres.hopd(&["link", "add", "r", "--split", split]).ok();
    let cluster = Cluster::on(postgres, Redis::new(), |_, hopd| {
        hopd.args(["--trusted-proxy", "127.0.0.1"]).links("l.csv", "File,/1")
    });
    let postgres = &cluster.postgres;
    let mut mastodon = cluster.replicas[0].connect();
    assert!((0..1000).all(|_| {
        mastodon
            .request(
                "GET",
                "/r",
                &["User-Agent: http.rb/5.1.1 (Mastodon/4.2.0; +https://social.example/)"],
                "",
            )
            .status
            == 302
    }));
    for (replica, address) in [(0, "203.0.113.7"), (1, "203.0.113.7"), (1, "2001:db8::1")] {
        cluster.replicas[replica].visit(
            "/r",
            &[BROWSER, &format!("X-Forwarded-For: {address}"), "Referer: https://news.example/"],
        );
    }
    cluster.replicas[0].visit("/file", &[BROWSER]);
    comes_to_hold(postgres, 1004);

    let report = postgres.hopd(&["stats", "r", "--json"]).json();
    assert_eq!(json!([report["clicks"], report["visitors"], report["bots"]]), json!([3, 2, 1000]));
    assert_eq!(report["referrers"], json!([{"name": "news.example", "clicks": 3, "bots": 0}]));
    assert_eq!(
        json!([
            report["arms"][0]["clicks"],
            report["arms"][1]["clicks"],
            report["arms"][1]["expected_share"]
        ]),
        json!([2, 1, 0.5])
    );
    assert_eq!(
        postgres.hopd(&["stats", "--json"]).json()["links"],
        json!([{"name": "/r", "clicks": 3, "bots": 1000}, {"name": "/file", "clicks": 1, "bots": 0}])
    );
    assert_eq!(postgres.hopd(&["stats", "File", "--json"]).json()["clicks"], 1);

    postgres.hopd(&["link", "set", "r", "--split", &split.replace("/x", "/new")]).ok();
    let report = postgres.hopd(&["stats", "r", "--json"]).json();
    assert_eq!(json!([report["clicks"], report["arms"][0]["clicks"]]), json!([3, 0]));
    assert_eq!(postgres.hopd(&["stats", "--since", "2999-01-01", "--json"]).json()["clicks"], 0);
    assert!(postgres.hopd(&["stats", "r"]).ok().contains("████"));
    postgres.hopd(&["stats", "nothing"]).fails_saying("no link");
}

#[test]
pub fn a_visitor_returns_on_any_replica_and_without_redis_is_new() {
    let postgres = seeded_database();
    let rules = r#"[{"when": {"returning": true}, "target": "/again"}]"#;
    postgres.hopd(&["link", "add", "r", "/new", "--rules", rules]).ok();
    let mut cluster =
        Cluster::on(postgres, Redis::new(), |_, hopd| hopd.args(["--trusted-proxy", "127.0.0.1"]));
    let visit = |replica: &Daemon, method, address| {
        replica
            .connect()
            .request(method, "/r", &[BROWSER, &format!("X-Forwarded-For: {address}")], "")
            .summary()
    };
    let [first, second] = &cluster.replicas;
    assert_eq!(
        [visit(first, "HEAD", "203.0.113.7"), visit(first, "GET", "203.0.113.7")],
        ["302 /new", "302 /new"]
    );
    eventually("Redis has the visitor", || !cluster.redis.keys("*:seen:*").is_empty());
    assert_eq!(
        [visit(second, "GET", "203.0.113.7"), visit(second, "GET", "203.0.113.8")],
        ["302 /again", "302 /new"]
    );
    let set = &cluster.redis.keys("*:seen:*")[0];
    assert!(
        cluster
            .redis
            .run::<Vec<String>>(&["SMEMBERS", set])
            .iter()
            .all(|member| member.len() == 16)
    );
    assert!((3600..=90_000).contains(&cluster.redis.run::<i64>(&["TTL", set])));
    cluster.redis.kill();
    assert_eq!(visit(&cluster.replicas[0], "GET", "203.0.113.7"), "302 /new");
}

#[test]
fn old_salts_are_deleted_and_old_clicks_only_if_asked() {
    let postgres = seeded_database();
    postgres.sql(
        "INSERT INTO analytics_salts VALUES ('2020-01-01', 'old', '2020-01-03');
         SELECT hopd_add_click_month(now() - days * interval '1 day') FROM unnest(ARRAY[400, 11, 9]) days;
         INSERT INTO click_events (id, link_id, occurred_at)
         SELECT gen_random_uuid(), gen_random_uuid(), now() - days * interval '1 day' FROM unnest(ARRAY[400, 11, 9]) days",
    );
    let replica = postgres.replica().args(["--no-clicks"]).start();
    comes_to_hear(&replica);
    replica.answers(&[("/a", "302 /1")]);
    replica.stop();
    assert_eq!(postgres.sql("SELECT length(salt) FROM analytics_salts"), ["32", "32"]);
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), ["3"]);
    // A published table refuses DELETE unless it has a replica identity.
    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let _replica = postgres.replica().args(["--click-retention", "10d"]).start();
    eventually("old clicks go", || postgres.sql("SELECT count(*) FROM click_events") == ["1"]);
}
