use rustix::process::Signal;

use super::{CUSTOM_DOMAIN, DEFAULT_DOMAIN, LinkCtrl, attached};
use crate::{
    database::{all_cores_answer, comes_to_hear},
    support::{Daemon, Postgres, Proxy, eventually},
};

const ALIAS_EDITED: &str =
    r#"{"k":"a","key":"lc:a:v3:00000000-0000-4000-8000-0000000000d1:promo"}"#;
const DOMAIN_EDITED: &str = r#"{"k":"d","key":"lc:a:v3:00000000-0000-4000-8000-0000000000d1:"}"#;

fn all_come_to_answer(replicas: &[Daemon], url: &str, summary: &str) {
    for replica in replicas {
        eventually(&format!("{url} gives {summary}"), || {
            (0..56).all(|_| replica.get(url).summary() == summary)
        });
    }
}

#[test]
fn all_four_invalidation_messages_are_applied() {
    let linkctrl = LinkCtrl::with("");
    let theirs = format!("lc:a:v3:{DEFAULT_DOMAIN}:promo");
    let stale = r#"{"i":"11111111-1111-4111-8111-111111111111","w":"22222222-2222-4222-8222-222222222222","u":"https://example.com/?a=1\u0026b=2","s":"active","bb":"inherit","db":"off"}"#;
    linkctrl.redis.run::<()>(&["SET", &theirs, stale]);
    let replicas = [linkctrl.start(), linkctrl.start()];
    all_come_to_answer(&replicas, "/promo", "302 https://d.example/1");

    linkctrl.point_promo_at("/2");
    for ignored in ["{", r#"{"k":"z"}"#, r#"{"k":"a"}"#, r#"{"k":"d"}"#] {
        linkctrl.publish(ignored);
    }
    all_cores_answer(&replicas[0], "/promo", "302 https://d.example/1");
    linkctrl.publish(ALIAS_EDITED);
    all_come_to_answer(&replicas, "/promo", "302 /2");

    linkctrl.postgres.sql("UPDATE domains SET root_redirect_url = '/home'");
    linkctrl.publish(r#"{"k":"r"}"#);
    all_come_to_answer(&replicas, "/", "302 /home");

    linkctrl.postgres.sql(&format!("INSERT INTO domains (id, hostname, verified_at) VALUES ('{CUSTOM_DOMAIN}', 'own.example', now())"));
    linkctrl.publish(r#"{"k":"h"}"#);
    all_come_to_answer(&replicas, "own.example/promo", "404");

    linkctrl.postgres.sql("UPDATE domains SET block_bots = true");
    linkctrl.publish(DOMAIN_EDITED);
    all_come_to_answer(&replicas, "/promo", "403");

    assert_eq!(linkctrl.redis.keys("lc:a:*"), [theirs.as_str()]);
    assert_eq!(linkctrl.redis.run::<String>(&["GET", &theirs]), stale);
}

#[test]
fn redis_entries_live_five_minutes_and_a_read_that_raced_an_edit_is_not_cached() {
    let linkctrl = LinkCtrl::with(
        "INSERT INTO links (alias, primary_url) SELECT 'link' || n, '/' || n FROM generate_series(1, 500) n",
    );
    let proxy = Proxy::to(linkctrl.postgres.port);
    let slow = attached(
        linkctrl
            .replica()
            .env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
            .env("HOPD_DATABASE_TIMEOUT", "20s"),
    );
    let other = linkctrl.start();
    let mut unasked = (1..=500).map(|n| format!("/link{n}"));
    eventually("one replica's lookup serves the other", || {
        let url = unasked.next().unwrap();
        assert_eq!(slow.get(&url).summary(), other.get(&url).summary());
        other.metric("redis_hits") > 0.0
    });
    let lifetime: i64 =
        linkctrl.redis.run(&["TTL", &linkctrl.redis.keys("hopd:*:link:*/link*")[0]]);
    assert!((200..=300).contains(&lifetime), "{lifetime}");

    proxy.hold(Some("d.example/1"));
    let mut racing = slow.connect();
    racing.send("GET /promo HTTP/1.1\r\nHost: h\r\n\r\n");
    eventually("the read is under way", || proxy.is_holding());
    linkctrl.point_promo_at("/2");
    linkctrl.publish(ALIAS_EDITED);
    eventually("both have heard", || {
        slow.metric("invalidations") > 0.0 && other.metric("invalidations") > 0.0
    });
    proxy.hold(None);
    racing.response();
    all_cores_answer(&other, "/promo", "302 /2");
    all_cores_answer(&slow, "/promo", "302 /2");
}

#[test]
fn an_edit_that_was_not_heard_still_arrives() {
    let mut linkctrl = LinkCtrl::with("");
    let proxy = Proxy::to(linkctrl.redis.port);
    let cut = [attached(
        linkctrl.replica().env("HOPD_REDIS_URL", &format!("redis://127.0.0.1:{}", proxy.port)),
    )];
    let brief = [attached(linkctrl.replica().env("LINKCTRL_REDIRECT_TTL", "1s"))];
    for it in [&cut, &brief] {
        all_come_to_answer(it, "/promo", "302 https://d.example/1");
    }
    linkctrl.point_promo_at("/2");
    all_come_to_answer(&brief, "/promo", "302 /2");
    proxy.cut_subscriptions_silently();
    all_come_to_answer(&cut, "/promo", "302 /2");

    linkctrl.redis.kill();
    eventually("it says so", || cut[0].get("/readyz").body.contains("unheard"));
    linkctrl.point_promo_at("/3");
    all_come_to_answer(&cut, "/promo", "302 /3");
    linkctrl.redis.start(&[]);
    comes_to_hear(&cut[0]);
}

#[test]
fn a_newer_linkctrl_is_noticed_and_not_trusted() {
    let linkctrl = LinkCtrl::with("");
    let replicas = [linkctrl.start()];
    all_come_to_answer(&replicas, "/promo", "302 https://d.example/1");
    linkctrl.point_promo_at("/2");
    linkctrl.redis.run::<u64>(&["PUBLISH", "lc:inval:v4", "anything"]);
    all_come_to_answer(&replicas, "/promo", "302 /2");
    replicas[0].comes_to_log("lc:inval:v4");
    assert!(replicas[0].get("/readyz").body.contains("unheard"));

    let replicas = [attached(linkctrl.replica().env("HOPD_UNHEARD_TTL", "300ms"))];
    all_come_to_answer(&replicas, "/promo", "302 /2");
    linkctrl.postgres.sql("INSERT INTO goose_db_version VALUES (4500, true)");
    replicas[0].comes_to_log("version 4500");
    linkctrl.point_promo_at("/3");
    all_come_to_answer(&replicas, "/promo", "302 /3");
}

#[test]
fn it_starts_attached_from_its_dump_while_both_stores_are_down() {
    let mut linkctrl = LinkCtrl::with("");
    let state = tempfile::TempDir::new().unwrap();
    let replica = |linkctrl: &LinkCtrl| {
        linkctrl
            .replica()
            .env("HOPD_STATE_DIR", state.path().to_str().unwrap())
            .env("LINKCTRL_REDIRECT_DEFAULT_STATUS", "307")
    };
    let mut daemon = attached(replica(&linkctrl));
    all_cores_answer(&daemon, "/promo", "307 https://d.example/1");
    daemon.signal(Signal::TERM);
    daemon.wait();
    linkctrl.postgres.kill();
    linkctrl.redis.kill();
    replica(&linkctrl).start().answers(&[
        ("/promo", "307 https://d.example/1"),
        ("//promo", "307 /promo"),
        ("/unknown", "503"),
        ("/readyz", "200"),
    ]);
}

#[test]
fn silence_on_the_channel_does_not_stretch_the_outage_limit() {
    let mut linkctrl = LinkCtrl::with("");
    let daemon = attached(
        linkctrl
            .replica()
            .env("HOPD_CACHE_TTL", "1s")
            .env("HOPD_OUTAGE_LIMIT", "1s")
            .env("HOPD_PROBE_INTERVAL", "100ms"),
    );
    daemon.answers(&[("/promo", "302 https://d.example/1")]);
    linkctrl.postgres.kill();
    daemon.comes_to_answer("/promo", "503");
}

#[test]
fn a_linkctrl_without_its_cache_announces_nothing_and_is_not_waited_for() {
    let linkctrl = LinkCtrl::with("REVOKE INSERT ON link_click_budget FROM hopd");
    let replicas = [attached(linkctrl.replica().env("LINKCTRL_CACHE_ENABLED", "false"))];
    replicas[0].comes_to_log("INSERT on link_click_budget");
    all_come_to_answer(&replicas, "/promo", "302 https://d.example/1");
    linkctrl.point_promo_at("/2");
    all_come_to_answer(&replicas, "/promo", "302 /2");
}

#[test]
fn a_standby_is_not_read_since_nothing_shows_whether_it_is_behind() {
    let mut linkctrl = LinkCtrl::with("");
    let standby = Postgres::standby_of(&linkctrl.postgres);
    linkctrl.postgres.kill();
    let url = standby.url().replace("postgres@", "hopd@");
    let replica = linkctrl.replica().env("HOPD_DATABASE_URL", &url).start();
    replica.comes_to_log("a standby is not read");
    replica.answers(&[("/promo", "503")]);
}
