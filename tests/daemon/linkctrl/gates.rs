use super::{BYTES_0_TO_31, DEFAULT_DOMAIN, LinkCtrl};
use crate::{
    database::gates::{HASH, browse, post},
    support::{BROWSER, eventually},
};

#[test]
pub fn click_limits_and_rotations_use_linkctrls_counters() {
    let linkctrl = LinkCtrl::with(
        "UPDATE links SET max_clicks = 40; CALL route('promo', 'sequential', '/0'); CALL route('promo', 'sequential', '/1');
         INSERT INTO link_click_budget (link_id, workspace_id, consumed, rotation) SELECT id, workspace_id, 9, 5 FROM links;
         INSERT INTO links (alias, primary_url, one_time, max_clicks) VALUES ('once', '/secret', true, 5), ('never', '/secret', false, 0)",
    );
    let replicas = [linkctrl.start(), linkctrl.start()];
    let mut crowd: Vec<_> = (0..100).map(|n| replicas[n % 2].connect()).collect();
    for it in crowd.iter_mut() {
        it.send(format!("GET /promo HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\n\r\n"));
    }
    let answers: Vec<_> = crowd.iter_mut().map(|it| it.response().summary()).collect();
    let count = |summary| answers.iter().filter(|it| *it == summary).count();
    assert_eq!(["302 /0", "302 /1", "410"].map(count), [15, 16, 69]);

    assert_eq!(replicas[0].connect().request("HEAD", "/once", &[BROWSER], "").summary(), "200");
    assert_eq!(
        ["/once", "/once", "/never"].map(|url| browse(&replicas[0], url)),
        ["302 /secret", "410", "410"]
    );
    let counters = "SELECT concat_ws(' ', consumed, rotation, exhausted_at IS NOT NULL) FROM link_click_budget ORDER BY consumed";
    assert_eq!(linkctrl.postgres.sql(counters), ["1 0 t", "40 36 t"]);
}

#[test]
pub fn a_url_works_as_soon_as_its_workspace_has_signed_it() {
    const SIGNED: &str = "/PROMO?exp=1893456000&sig=yYE2-PYUCGKvOMGHdQIeLKHfsxBpBJeuFgWgJYzSZfg";
    let linkctrl =
        LinkCtrl::with("UPDATE links SET require_signature = true, forward_query = true");
    let daemon = linkctrl.start();
    daemon.answers(&[("/promo", "403"), (SIGNED, "403")]);
    linkctrl.postgres.sql(&format!("UPDATE workspaces SET signing_secret = {BYTES_0_TO_31}"));
    daemon.comes_to_answer(SIGNED, "302 https://d.example/1");
    daemon.answers(&[(&SIGNED.replace("6000", "6001"), "403")]);
    assert_eq!(linkctrl.call(&["explain", SIGNED, "--json"]).run().json()["status"], 302);
}

#[test]
pub fn password_attempts_use_linkctrls_rate_limit_buckets() {
    let mut linkctrl =
        LinkCtrl::with(&format!("UPDATE links SET password_hash = '{HASH}', forward_path = true"));
    let daemon = super::attached(linkctrl.replica().env("LINKCTRL_LINK_PASSWORD_RATE_LIMIT", "4"));
    let (right, of_link) =
        ("password=open-sesame-123", format!("lc:rl:link_password:pw:{DEFAULT_DOMAIN}:promo"));
    let tokens = |bucket: &str| linkctrl.redis.run::<f64>(&["HGET", bucket, "t"]).floor();
    assert_eq!(
        post(&daemon, "/promo/a", "2001:db8::1", right).summary(),
        "303 https://d.example/1/a"
    );
    assert_eq!([&of_link, "lc:rl:link_password:2001:db8::/64"].map(tokens), [4.0, 3.0]);

    assert_eq!(
        [(); 3].map(|()| post(&daemon, "/promo", "203.0.113.7", "password=no").status),
        [200, 429, 429]
    );
    assert_eq!(tokens(&of_link), 3.0);
    assert!((100..=120).contains(&linkctrl.redis.run::<i64>(&["TTL", &of_link])));

    linkctrl.redis.run::<()>(&["HSET", &of_link, "t", "0"]);
    assert_eq!(post(&daemon, "/promo", "203.0.113.8", right).status, 429);

    linkctrl.redis.kill();
    eventually("Redis is down", || daemon.metric("redis_up") == 0.0);
    assert_eq!(
        [(); 2].map(|()| post(&daemon, "/promo", "203.0.113.9", "password=no").status),
        [200, 429]
    );
    assert_eq!(post(&daemon, "/promo", "203.0.113.10", right).status, 303);
}
