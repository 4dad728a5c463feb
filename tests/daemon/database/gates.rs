//! Signatures, passwords, click limits and rotations, over two replicas of four workers.

use std::collections::HashMap;

use rustix::process::Signal;
use serde_json::json;

use super::{Cluster, comes_to_hear, transfer::import};
use crate::support::{BROWSER, Daemon, Postgres, Response, eventually};

pub const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
/// The hash of `open-sesame-123`, made by Argon2's reference implementation.
pub const HASH: &str = "$argon2id$v=19$m=65536,t=3,p=2$AAECAwQFBgcICQoLDA0ODw$qEYsfAvt6iCKTszYJBI7lbY/fCc1YfQgxh3e4dxvCi8";
pub const ROTATION: &str =
    r#"{"kind": "sequential", "arms": [{"target": "/0"}, {"target": "/1"}, {"target": "/2"}]}"#;

pub fn add(postgres: &Postgres, args: &[&str]) {
    postgres.call(&["link", "add"]).args(args).run().ok();
}

pub fn post(replica: &Daemon, url: &str, from: &str, body: &str) -> Response {
    replica.connect().request(
        "POST",
        url,
        &[BROWSER, FORM, &format!("X-Forwarded-For: {from}")],
        body,
    )
}

pub fn browse(replica: &Daemon, url: &str) -> String {
    replica.visit(url, &[BROWSER]).summary()
}

/// Sends 500 concurrent requests, split over both replicas, and counts the responses by summary.
pub fn crowd(cluster: &Cluster, url: &str) -> HashMap<String, usize> {
    let mut clients: Vec<_> = (0..500).map(|n| cluster.replicas[n % 2].connect()).collect();
    for client in &mut clients {
        _ = client.send(format!("GET {url} HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\n\r\n"))
    }
    let mut counts = HashMap::new();
    for client in clients.iter_mut() {
        *counts.entry(client.response().summary()).or_default() += 1;
    }
    counts
}

#[test]
pub fn a_crowd_gets_exactly_the_clicks_that_a_link_has() {
    let cluster = Cluster::new();
    cluster.add(&["once", "/secret", "--one-time"]);
    cluster.add(&["hundred", "--max-clicks", "99", "--split", ROTATION]);
    cluster.add(&["limited", "/secret", "--max-clicks", "100"]);
    let counts = |pairs: &[(&str, usize)]| {
        pairs.iter().map(|&(answer, count)| (answer.to_owned(), count)).collect()
    };
    assert_eq!(crowd(&cluster, "/once"), counts(&[("302 /secret", 1), ("410", 499)]));
    assert_eq!(crowd(&cluster, "/limited"), counts(&[("302 /secret", 100), ("410", 400)]));
    assert_eq!(
        crowd(&cluster, "/hundred"),
        counts(&[("302 /0", 33), ("302 /1", 33), ("302 /2", 33), ("410", 401)])
    );
    let raised =
        cluster.postgres.hopd(&["link", "set", "hundred", "--max-clicks", "100", "--json"]).json();
    assert_eq!((&raised["consumed"], &raised["rotation"]), (&json!(99), &json!(99)));
    assert_eq!([(); 2].map(|()| browse(&cluster.replicas[0], "/hundred")), ["302 /0", "410"]);
}

#[test]
pub fn previews_spend_nothing_and_never_see_the_target() {
    let cluster = Cluster::new();
    cluster.add(&["once", "/secret", "--one-time", "--status", "308"]);
    cluster.add(&["button", "/secret", "--confirm", "--status", "308"]);
    let replica = &cluster.replicas[0];
    let previews = [
        replica.visit(
            "/once",
            &["User-Agent: Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)"],
        ),
        replica.visit("/once", &["User-Agent: Viber/20.5.0 CFNetwork/1408.0.4 Darwin/22.5.0"]),
        replica.visit("/once", &["User-Agent: Mozilla/4.0 (compatible; ms-office; MSOffice 16)"]),
        replica.visit("/once", &["User-Agent: WhatsApp/2.23.20.0 A"]),
        replica.visit("/once", &[BROWSER, "Sec-Purpose: prefetch;prerender"]),
        replica.connect().request("HEAD", "/once", &[BROWSER], ""),
        replica.visit("/button", &[BROWSER]),
    ];
    for preview in previews {
        assert!(preview.status == 200 && !format!("{preview:?}").contains("secret"), "{preview:?}");
    }
    let refused = replica.connect().request("PUT", "/once", &[BROWSER], "");
    assert_eq!((refused.status, refused.header("allow")), (405, Some("GET, HEAD, POST")));
    assert_eq!(post(replica, "/button?a=1", "192.0.2.1", "").summary(), "303 /secret?a=1");
    let first = replica.visit("/once", &[BROWSER]);
    assert_eq!(
        (first.summary().as_str(), first.header("cache-control")),
        ("308 /secret", Some("private, no-store"))
    );
    assert_eq!(
        [browse(&cluster.replicas[1], "/once"), post(replica, "/once", "192.0.2.1", "").summary()],
        ["410", "410"]
    );
}

#[test]
pub fn a_rotation_has_one_order_and_only_a_redirect_advances_it() {
    let cluster = Cluster::new();
    let rules = r#"[{"when": {"query": {"own": []}}, "target": "/rule"}]"#;
    cluster.add(&[
        "next",
        "--split",
        ROTATION,
        "--rules",
        rules,
        "--forward-path",
        "--forward-query",
        "false",
    ]);
    for turn in 0..20 {
        let replica = &cluster.replicas[turn % 2];
        replica.answers(&[("/next?own", "302 /rule"), ("/next/../x", "404")]);
        assert_eq!(replica.connect().request("POST", "/next", &[], "").status, 405);
        assert_eq!(
            replica.connect().request("HEAD", "/next", &[], "").summary(),
            format!("302 /{}", turn % 3)
        );
        assert_eq!(browse(replica, "/next"), format!("302 /{}", turn % 3));
    }
    let restarted = cluster.postgres.replica().start();
    comes_to_hear(&restarted);
    assert_eq!(browse(&restarted, "/next"), "302 /2");
}

#[test]
pub fn a_password_opens_its_link_and_is_kept_nowhere_else() {
    let states = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let cluster =
        Cluster::on(super::seeded_database(), crate::support::Redis::new(), |index, hopd| {
            let hopd = if index == 0 { hopd.without_shared_tier() } else { hopd };
            hopd.args(["--log-level", "trace", "--state-dir"]).args([states[index].path()])
        });
    let postgres = &cluster.postgres;
    let shown = postgres.call(&[
        "link",
        "add",
        "docs",
        "/secret",
        "--status",
        "307",
        "--forward-path",
        "--max-clicks",
        "918273645",
        "--password-stdin",
    ]);
    assert!(!shown.input("pä ss&\n").run().ok().contains("argon2"));
    super::outages::redis_catches_up(&cluster);
    let replica = &cluster.replicas[0];
    let form = replica.visit("/docs/a?b", &[BROWSER]);
    assert!(
        form.status == 200
            && form.body.contains("type=\"password\"")
            && !form.body.contains("secret")
    );
    for wrong in ["password=pass", "", "password="] {
        assert!(post(replica, "/docs", "192.0.2.1", wrong).body.contains("is wrong"));
    }
    assert_eq!(
        post(replica, "/docs/a?b", "192.0.2.1", "x=1&password=p%C3%A4+ss%26").summary(),
        "303 /secret/a?b"
    );
    let chunked = format!(
        "POST /docs HTTP/1.1\r\nHost: h\r\n{FORM}\r\nTransfer-Encoding: chunked\r\n\r\n9\r\npassword=\r\nd;x\r\np%C3%A4+ss%26\r\n0\r\n\r\n"
    );
    assert_eq!(replica.connect().send(chunked).response().summary(), "303 /secret");
    assert_eq!(postgres.sql("SELECT consumed FROM link_click_budget"), ["2"]);

    eventually("Redis has the link", || !cluster.redis.keys("*:/docs").is_empty());
    let mut kept: Vec<Vec<u8>> =
        cluster.redis.keys("*").iter().map(|key| cluster.redis.run(&["GET", key])).collect();
    eventually("the shared tier has it", || cluster.replicas[1].metric("shared_links") == 3.0);
    for (replica, state) in cluster.replicas.into_iter().zip(&states) {
        kept.push(replica.log().into());
        replica.stop();
        kept.extend(
            std::fs::read_dir(state)
                .unwrap()
                .filter_map(|file| std::fs::read(file.unwrap().path()).ok()),
        );
    }
    for dump in [&b"hopddump"[..], b"TIER"] {
        assert!(
            kept.iter().any(|it| it.starts_with(dump) && it.windows(7).any(|it| it == b"/secret"))
        );
    }
    let secret = postgres.sql("SELECT encode(signing_secret, 'hex') FROM domains").remove(0);
    let counts = [918_273_645u32, 918_273_643].map(u32::to_le_bytes);
    for needle in [
        &b"argon2"[..],
        b"91827364",
        "pä ss".as_bytes(),
        secret.as_bytes(),
        b"signer",
        &counts[0],
        &counts[1],
    ] {
        assert!(
            kept.iter().all(|bytes| memchr::memmem::find(bytes, needle).is_none()),
            "{needle:?}"
        );
    }
}

#[test]
pub fn attempts_are_limited_across_replicas_and_one_address_locks_nobody_out() {
    let cluster = Cluster::with(|hopd| {
        hopd.args(["--trusted-proxy", "127.0.0.1", "--password-attempts", "8"])
    });
    cluster.add(&["locked", "/secret", "--password-hash", HASH]);
    let attempt = |n: usize, from, password| {
        post(&cluster.replicas[n % 2], "/locked", from, &format!("password={password}"))
    };
    let statuses: Vec<_> = (0..40).map(|n| attempt(n, "2001:db8::1", "").status).collect();
    assert_eq!(statuses, [&[200; 2][..], &[429; 38]].concat());
    let refused = attempt(0, "2001:db8::2", "open-sesame-123");
    assert!(refused.status == 429 && refused.header("retry-after").is_some());
    for n in 0..3 {
        assert_eq!(attempt(n, "192.0.2.1", "open-sesame-123").summary(), "303 /secret");
    }
    let others = ["192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5", "192.0.2.6"];
    let allowed = others
        .iter()
        .flat_map(|from| [0, 1].map(|n| attempt(n, from, "").status))
        .filter(|&status| status == 200)
        .count();
    assert!((6..10).contains(&allowed), "the link's own limit let {allowed} more through");
}

#[test]
pub fn a_signed_url_opens_its_own_link_until_it_expires() {
    let cluster = Cluster::new();
    let postgres = &cluster.postgres;
    postgres.hopd(&["link", "sign", "a"]).fails_saying("--require-signature");
    cluster.add(&["Signed", "/secret", "--require-signature"]);
    cluster.add(&["other", "/secret", "--require-signature", "--one-time"]);
    let sign = |time| {
        postgres.hopd(&["link", "sign", "signed", "--expires-in", time]).ok().trim().to_owned()
    };
    let (url, expired) = (sign("1h"), sign("1ms"));
    cluster.all_answer(&format!("{url}&x=1"), "302 /secret?x=1");
    let replica = &cluster.replicas[0];
    for refused in
        [expired, url.replace("exp=", "exp=1"), url.replace("Signed", "other"), "/signed".into()]
    {
        assert_eq!(replica.visit(&refused, &[BROWSER]).undated(), replica.get("/signed").undated());
    }
    assert_eq!(replica.get("/signed").status, 403);
    assert!(postgres.sql("SELECT consumed FROM link_click_budget").is_empty());

    postgres.sql("UPDATE domains SET signing_secret = '\\x000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f'");
    cluster.add(&["promo", "/secret", "--require-signature"]);
    cluster.all_come_to_answer(
        "/promo?exp=1893456000&sig=yYE2-PYUCGKvOMGHdQIeLKHfsxBpBJeuFgWgJYzSZfg",
        "403",
        "302 /secret",
    );
}

#[test]
pub fn a_gate_that_cannot_decide_is_503() {
    let cluster = Cluster::with(|hopd| hopd.env("HOPD_DATABASE_TIMEOUT", "500ms"));
    let postgres = &cluster.postgres;
    postgres.sql("INSERT INTO links (alias, primary_url, password_hash) VALUES ('broken', '/secret', 'plain')");
    cluster.add(&["limited", "/secret", "--max-clicks", "1000"]);
    cluster.add(&["signed", "/secret", "--require-signature"]);
    let (replica, signed) = (&cluster.replicas[0], postgres.hopd(&["link", "sign", "signed"]).ok());
    assert_eq!(post(replica, "/broken", "192.0.2.1", "password=plain").status, 503);
    assert_eq!(
        ["/limited", signed.trim(), "/a"].map(|url| browse(replica, url)),
        ["302 /secret", "302 /secret", "302 /1"]
    );
    postgres.signal(Signal::STOP);
    assert_eq!(browse(replica, "/limited"), "503");
    cluster.comes_to("postgres_subscribed", 0.0);
    assert_eq!(
        ["/limited", signed.trim(), "/a"].map(|url| browse(replica, url)),
        ["503", "503", "302 /1"]
    );
}

#[test]
pub fn a_domains_bot_policy_reaches_links_that_are_cached() {
    let cluster = Cluster::new();
    cluster.postgres.hopd(&["link", "set", "b", "--bots", "allow"]).ok();
    let set = |policy| cluster.postgres.hopd(&["domain", "set", "default", "--bots", policy]).ok();
    cluster.all_answer("/a", "302 /1");
    assert!(!set("block").contains("secret"));
    cluster.all_come_to_answer("/a", "302 /1", "403");
    cluster.all_answer("/b", "302 /1");
    set("enforce");
    cluster.all_come_to_answer("/b", "302 /1", "403");
    assert_eq!(browse(&cluster.replicas[0], "/b"), "302 /1");
}

#[test]
fn a_stored_rule_that_cannot_be_read_disables_only_itself() {
    let cluster = Cluster::new();
    let rules = r#"[{"when": {"os": 7}, "target": "/typed"}, 5, {"when": {}, "target": "data:x"}, {"when": {"language": ["de"]}, "target": "/de"}]"#;
    cluster.postgres.sql(&format!(
        "INSERT INTO links (alias, primary_url, rules, split) VALUES ('r', '/own', '{rules}', '[]')"
    ));
    cluster.all_come_to_answer("/r", "404", "302 /own");
    let replica = &cluster.replicas[0];
    assert_eq!(
        [browse(replica, "/r"), replica.visit("/r", &["Accept-Language: de"]).summary()],
        ["302 /own", "302 /de"]
    );
    replica.comes_to_log("rule #1 is skipped");
}

#[test]
fn controls_survive_export_and_import() {
    let (cluster, to) = (Cluster::new(), Postgres::migrated());
    let from = &cluster.postgres;
    from.hopd(&["domain", "add", "go.example", "--bots", "block"]).ok();
    from.hopd(&["domain", "verify", "go.example", "--force"]).ok();
    let record = json!({"source": "https://go.example/s", "target": "/secret", "require_signature": true, "rules": [{"when": {"os": "iOS"}, "target": "/i"}]});
    from.call(&["link", "add", "--file", "r.json"]).file("r.json", record.to_string()).run().ok();
    add(from, &["once", "/secret", "--one-time"]);
    add(from, &["next", "--split", ROTATION]);
    add(from, &["locked", "/secret", "--password-hash", HASH]);
    let shown = from.hopd(&["link", "get", "locked", "--json"]).ok();
    from.call(&["link", "set", "locked", "--file", "-"]).input(&shown).run().ok();
    let unspent = from.hopd(&["export"]).ok();
    let signed = from.hopd(&["link", "sign", "https://go.example/s"]).ok();
    assert_eq!(
        ["/once", "/next"].map(|url| browse(&cluster.replicas[0], url)),
        ["302 /secret", "302 /0"]
    );

    let exported = from.hopd(&["export"]).ok();
    import(&to, "all.jsonl", &exported, &[]).ok();
    assert_eq!(to.hopd(&["export"]).ok(), exported);
    import(&to, "all.jsonl", &unspent, &["--replace"]).ok();
    let replica = to.replica().start();
    comes_to_hear(&replica);
    let signed = signed.trim().strip_prefix("https://").unwrap();
    assert_eq!(
        ["/once", "/next", signed].map(|url| browse(&replica, url)),
        ["410", "302 /1", "302 /secret"]
    );
    assert_eq!(
        post(&replica, "/locked", "192.0.2.1", "password=open-sesame-123").summary(),
        "303 /secret"
    );
}

#[test]
pub fn an_undeclared_proxy_gets_all_of_a_links_password_attempts_and_then_retry_after() {
    let postgres = Postgres::migrated();
    add(&postgres, &["p", "/secret", "--password-hash", HASH]);
    let replica = postgres.replica().args(["--password-attempts", "4"]).start();
    comes_to_hear(&replica);
    let answers = [(); 6].map(|()| post(&replica, "/p", "203.0.113.7", "password="));
    assert_eq!(answers.each_ref().map(|it| it.status), [200, 200, 200, 200, 429, 429]);
    assert!(answers[5].header("retry-after").unwrap().parse::<u32>().unwrap() > 1);
}

#[test]
pub fn a_visitor_who_was_told_503_has_spent_nothing() {
    let postgres = Postgres::migrated();
    add(&postgres, &["first", "/1", "--one-time"]);
    add(&postgres, &["once", "/secret", "--one-time"]);
    let replica = postgres.replica().args(["--database-timeout", "200ms"]).start();
    comes_to_hear(&replica);
    assert_eq!(browse(&replica, "/first"), "302 /1");
    let slow_and_deaf = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            BEGIN PERFORM pg_sleep(2); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(2); END;
            RETURN NEW; END $$;
        CREATE TRIGGER slow BEFORE INSERT ON link_click_budget FOR EACH ROW EXECUTE FUNCTION slow()";
    postgres.sql(slow_and_deaf);
    assert_eq!(browse(&replica, "/once"), "503");
    postgres.sql("DROP TRIGGER slow ON link_click_budget");
    assert_eq!(browse(&replica, "/once"), "302 /secret");
}

#[test]
fn a_link_with_no_target_cannot_lose_its_split() {
    let postgres = Postgres::migrated();
    add(&postgres, &["ab", "--split", ROTATION]);
    postgres.hopd(&["link", "set", "ab", "--split", ""]).fails_saying("the target is missing");
    let nobody = r#"{"arms": [{"target": "/0", "weight": 0}]}"#;
    postgres.hopd(&["link", "set", "ab", "--split", nobody]).fails_saying("the target is missing");
}
