use super::{BYTES_0_TO_31, CUSTOM_DOMAIN, LinkCtrl, attached};
use crate::{
    database::gates::{HASH, browse, post},
    support::{Client, Postgres},
};

#[test]
fn writes_are_refused_even_to_the_owner_of_the_tables() {
    let linkctrl = LinkCtrl::with("");
    for call in [
        "migrate",
        "link add new /x",
        "link set promo --target /x",
        "link rm promo",
        "link sign promo",
        "domain add a.example",
        "domain verify a.example",
        "domain set default --bots block",
        "domain rm a.example",
        "import -",
    ] {
        linkctrl
            .postgres
            .hopd(&Vec::from_iter(call.split(' ')))
            .fails_saying("LinkCtrl's dashboard or through its API");
    }
    assert_eq!(
        linkctrl.postgres.sql("SELECT count(*) FROM pg_class WHERE relname LIKE 'hopd%'"),
        ["0"]
    );

    let replicas =
        [(); 2].map(|()| attached(linkctrl.replica().env("HOPD_ADMIN_TOKEN", "0123456789abcdef")));
    let api = |method, path: &str| {
        Client::connect(replicas[0].admin).request(
            method,
            &format!("/api/v1{path}"),
            &["Authorization: Bearer 0123456789abcdef"],
            "",
        )
    };
    assert_eq!(api("DELETE", "/links/promo").status, 409);
    assert!(api("GET", "/links").body.contains("https://d.example/1"));
    replicas[1].answers(&[("/promo", "302 https://d.example/1")]);
    linkctrl.point_promo_at("/2");
    assert_eq!(api("DELETE", "/cache?url=/promo").status, 204);
    replicas[1].comes_to_answer("/promo", "302 /2");
}

#[test]
fn a_schema_that_lacks_a_column_is_refused_by_name() {
    let linkctrl = LinkCtrl::with(
        "ALTER TABLE links DROP forward_path; DROP TABLE qr_codes; REVOKE SELECT ON analytics_salts FROM hopd",
    );
    for named in ["links.forward_path", "qr_codes.slug", "analytics_salts.salt (not granted)"] {
        linkctrl.replica().run().fails_saying(named);
    }
}

#[test]
fn an_export_moves_linkctrls_links_to_hopds_own_schema() {
    let linkctrl = LinkCtrl::with(&format!(
        r#"UPDATE workspaces SET signing_secret = {BYTES_0_TO_31}; UPDATE links SET require_signature = true;
           INSERT INTO tags VALUES ('{CUSTOM_DOMAIN}', 'summer'); INSERT INTO link_tags SELECT id, '{CUSTOM_DOMAIN}' FROM links;
           INSERT INTO domains (id, hostname, verified_at, root_redirect_url) VALUES ('{CUSTOM_DOMAIN}', 'Own.example', now(), '/home');
           INSERT INTO links (domain_id, alias, primary_url) VALUES ('{CUSTOM_DOMAIN}', 'own', '/own-target');
           INSERT INTO links (alias, primary_url, one_time, password_hash, status) VALUES ('used', '/x', true, NULL, 'active'),
               ('locked', '/y', false, '{HASH}', 'active'), ('ended', '/z', false, NULL, 'expired'), ('turns', '/z', false, NULL, 'active');
           CALL route('turns', 'match', '/german', '{{"language": ["de"], "moon": 1}}');
           CALL route('turns', 'sequential', '/0'); CALL route('turns', 'sequential', '/1');
           INSERT INTO link_click_budget (link_id, workspace_id, consumed, rotation) SELECT id, workspace_id, 1, 1 FROM links"#
    ));
    let export = linkctrl.call(&["export"]).env("LINKCTRL_REDIRECT_DEFAULT_STATUS", "307").run();
    assert_eq!(export.stderr, "");
    let ours = Postgres::migrated();
    ours.call(&["import", "-"]).input(&export.ok()).run().ok();
    assert_eq!(ours.hopd(&["link", "get", "promo", "--json"]).json()["tags"][0], "summer");
    let daemon = ours.replica().start();
    daemon.comes_to_answer("own.example/own", "307 /own-target");
    daemon.answers(&[
        ("own.example/", "302 /home"),
        (
            "/promo?exp=1893456000&sig=yYE2-PYUCGKvOMGHdQIeLKHfsxBpBJeuFgWgJYzSZfg",
            "307 https://d.example/1",
        ),
        ("/ended", "410"),
        ("/turns", "307 /1"),
    ]);
    assert_eq!(daemon.visit("/turns", &["Accept-Language: de"]).summary(), "307 /german");
    assert_eq!(browse(&daemon, "/used"), "410");
    assert_eq!(
        post(&daemon, "/locked", "203.0.113.7", "password=open-sesame-123").summary(),
        "303 /y"
    );
}

#[test]
fn the_console_only_reads() {
    const TOKEN: &str = crate::database::api::TOKEN;
    let linkctrl = LinkCtrl::with("");
    let replica = super::attached(linkctrl.replica().env("HOPD_ADMIN_TOKEN", TOKEN));
    let session = crate::console::Session::sign_in(&replica, TOKEN);
    for (path, text) in [
        ("/links?search=prom", "d.example"),
        ("/link?link=/promo", "d.example"),
        ("/reports", "No clicks"),
        ("/domains", "default"),
        ("/domain?name=default", "Settings"),
        ("/health", "PostgreSQL"),
        ("/explain?url=/promo", "d.example"),
    ] {
        let page = session.get(path);
        assert!(page.status == 200 && page.body.contains(text), "{path}: {}", page.body);
        assert!(!page.body.contains("Save</button>") && !page.body.contains("/keys"), "{path}");
    }
    assert_eq!(session.post("/link/delete", &[("link", "/promo")]).status, 403);
}
