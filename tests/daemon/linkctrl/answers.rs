use super::{CUSTOM_DOMAIN, LinkCtrl, attached};
use crate::support::{BROWSER, eventually};

#[test]
pub fn requests_are_decided_in_linkctrls_order() {
    let linkctrl = LinkCtrl::with(
        "INSERT INTO links (alias, primary_url, forward_query, forward_path, status, expires_at, bot_blocking, deleted_at) VALUES
            ('deep', 'https://d.example/d/?x=1#f', true, true, 'active', NULL, 'inherit', NULL),
            ('kelvin', 'http://s.example/kelvin', false, false, 'active', NULL, 'inherit', NULL),
            ('ended', '/no', false, false, 'expired', '2999-01-01', 'inherit', NULL),
            ('both', '/no', false, false, 'archived', '2001-01-01', 'inherit', NULL),
            ('shelved', '/no', false, false, 'archived', NULL, 'on', NULL),
            ('blank', '/no', false, false, '', NULL, 'inherit', NULL),
            ('removed', '/no', false, false, 'active', NULL, 'inherit', now())",
    );
    let daemon = linkctrl.start();
    daemon.comes_to_log("attached");
    let too_deep = format!("/deep/{}", "a/".repeat(64));
    for (method, url, expected) in [
        ("GET", "/promo?a=1", "302 https://d.example/1"),
        ("GET", "/%20PROMO%09", "302 https://d.example/1"),
        ("GET", "/%E2%84%AAelvin", "302 http://s.example/kelvin"),
        ("GET", "/kelvin", "302 http://s.example/kelvin"),
        ("GET", "/promo/", "404"),
        ("GET", "/promo.", "404"),
        ("GET", "/promo;jsessionid=1", "404"),
        ("GET", "/promo&utm_source=x", "404"),
        ("GET", "/pro%zz", "400"),
        ("PUT", "/a//b/../%41/?q=1", "307 /a/%2541/?q=1"),
        ("GET", "/deep/a%2Fb/?z=%20&x=9&sig=s&exp=1", "302 https://d.example/d/a%2Fb/?x=1&z=%20#f"),
        ("GET", "/deep/%2e%2E", "404"),
        ("GET", &too_deep, "404"),
        ("GET", "/ended", "410"),
        ("GET", "/both/below", "410"),
        ("GET", "/shelved", "404"),
        ("GET", "/blank", "404"),
        ("GET", "/removed", "404"),
        ("GET", "/", "404"),
        ("POST", "/", "405"),
        ("POST", "/promo", "405"),
        ("POST", "/both", "410"),
        ("POST", "/unknown", "404"),
        ("POST", "/healthz", "404"),
        ("POST", "/unknown/below", "405"),
        ("DELETE", "/unknown", "405"),
    ] {
        assert_eq!(
            daemon.connect().request(method, url, &[BROWSER], "").summary(),
            expected,
            "{method} {url}"
        );
    }
    assert_eq!(daemon.visit("/shelved/below", &["User-Agent: curl/8"]).status, 403);
    let redirect = daemon.get("/promo");
    assert_eq!(
        ["cache-control", "x-content-type-options", "referrer-policy"]
            .map(|name| redirect.header(name)),
        [Some("private, no-store, max-age=0"), Some("nosniff"), None]
    );
}

#[test]
pub fn hosts_and_statuses_follow_linkctrls_variables() {
    let linkctrl = LinkCtrl::with(&format!(
        "UPDATE domains SET root_redirect_url = 'https://d.example/home';
         INSERT INTO domains (id, hostname, verified_at, ssl_status) VALUES
            ('{CUSTOM_DOMAIN}', 'Own.example', now(), 'pending'), (gen_random_uuid(), 'claimed.example', NULL, 'none');
         INSERT INTO links (domain_id, alias, primary_url) VALUES ('{CUSTOM_DOMAIN}', 'own', '/own')"
    ));
    linkctrl.start().answers(&[
        ("claimed.example/promo", "302 https://d.example/1"),
        ("own.example:8443/own", "302 /own"),
        ("own.example/promo", "404"),
        ("/?a=1", "302 https://d.example/home"),
    ]);
    let split = linkctrl
        .replica()
        .env("LINKCTRL_BASE_URL", "https://app.example")
        .env("LINKCTRL_LINK_BASE_URL", "https://go.example");
    let daemon = attached(
        split.env("LINKCTRL_REDIRECT_DEFAULT_STATUS", "307").env("LINKCTRL_GEOIP_MMDB_PATH", ""),
    );
    daemon.answers(&[
        ("GO.example.:443/promo", "307 https://d.example/1"),
        ("go.example/", "307 https://d.example/home"),
        ("go.example:8443/promo", "404"),
        ("app.example/promo", "404"),
        ("own.example/own", "307 /own"),
        ("/tls-check?domain=claimed.example", "404"),
        ("/tls-check?domain=OWN.example.", "200"),
    ]);
    assert_eq!(daemon.connect().request("POST", "go.example/promo", &[], "").status, 405);
    eventually("the name is active", || {
        linkctrl.postgres.sql("SELECT ssl_status FROM domains WHERE hostname = 'Own.example'")
            == ["active"]
    });

    let wrong = linkctrl.replica().env("LINKCTRL_REDIRECT_DEFAULT_STATUS", "301").run();
    assert!(
        wrong.code == 2 && wrong.stderr.contains("LINKCTRL_REDIRECT_DEFAULT_STATUS"),
        "{wrong:?}"
    );
    let ours = crate::database::seeded_database();
    ours.replica()
        .env("LINKCTRL_GEOIP_MMDB_PATH", "/absent")
        .start()
        .comes_to_answer("/a", "302 /1");
}

#[test]
pub fn rules_come_in_linkctrls_order_and_one_bad_rule_spoils_no_other() {
    let linkctrl = LinkCtrl::with(
        r#"CALL route('promo', 'fallback', '/fallback');
           CALL route('promo', 'weighted', '/never', weight => 0);
           CALL route('promo', 'sequential', '/other-kind');
           CALL route('promo', 'match', '/mistyped', '{"language": "de"}');
           CALL route('promo', 'match', '/off', '{}');
           UPDATE routing_rules SET enabled = false WHERE id = md5('/off')::uuid;
           CALL route('promo', 'match', '/german', '{"language": ["not a language", "DE"], "moon": 1}');
           CALL route('promo', 'match', '/news', '{"query":{"ref":[]},"utm":{"source":["news"]}}');
           UPDATE routing_rules SET priority = 1 WHERE id = md5('/news')::uuid"#,
    );
    let (daemon, german) = (linkctrl.start(), ["Accept-Language: de-CH;q=0.1, en"]);
    assert_eq!(daemon.visit("/promo", &german).summary(), "302 /german");
    assert_eq!(daemon.visit("/promo?ref&utm_source=News", &german).summary(), "302 /news");
    daemon.answers(&[("/promo?utm_source=news", "302 /fallback")]);
}

#[test]
fn certificates_are_kept_in_the_state_directory() {
    let linkctrl = LinkCtrl::with(
        "INSERT INTO domains (id, hostname, verified_at, ssl_status) VALUES (gen_random_uuid(), 'Own.example', now(), 'pending')",
    );
    let (pebble, state) = (crate::acme::Pebble::new(), tempfile::TempDir::new().unwrap());
    let start = || pebble.validating(linkctrl.replica(), state.path()).start();
    let daemon = start();
    let first = pebble.comes_to_serve(&daemon, "own.example");
    eventually("the name is active", || {
        linkctrl.postgres.sql("SELECT ssl_status FROM domains WHERE hostname = 'Own.example'")
            == ["active"]
    });
    drop(daemon);
    assert_eq!(pebble.handshake(&start(), "own.example").unwrap(), first);
}
