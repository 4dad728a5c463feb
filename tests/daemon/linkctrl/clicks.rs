use super::{BYTES_0_TO_31, LinkCtrl, attached};
use crate::support::{BROWSER, Postgres, Proxy, eventually};

const VISITOR: [&str; 2] = ["User-Agent: Mozilla/5.0", "X-Forwarded-For: 203.0.113.7"];

#[test]
pub fn clicks_and_returning_visitors_are_stored_as_linkctrl_stores_them() {
    let linkctrl = LinkCtrl::with(&format!(
        r#"INSERT INTO analytics_salts (valid_on, salt, purge_at)
               SELECT (now() AT TIME ZONE 'UTC')::date + n, {BYTES_0_TO_31}, now() FROM generate_series(0, 1) n;
           INSERT INTO qr_codes SELECT id, id, 'abcd2345' FROM links;
           CALL route('promo', 'match', '/again', '{{"returning": true}}')"#
    ));
    let daemon = attached(linkctrl.replica().links("more.csv", "source,target\nfile,/f\n"));
    daemon.answers(&[("/file", "302 /f"), ("/unknown", "404")]);
    assert_eq!(
        daemon.visit("/promo?src=QR&qrc=abcd2345", &VISITOR).summary(),
        "302 https://d.example/1"
    );
    let set = &linkctrl
        .postgres
        .sql("SELECT 'lc:rv:' || id || to_char(now() AT TIME ZONE 'UTC', ':YYYYMMDD') FROM links")
        [0];
    eventually("the visitor is in the set", || {
        linkctrl.redis.run::<Vec<String>>(&["SMEMBERS", set]) == ["8ce106f3f891dbf7"]
    });
    linkctrl.redis.run::<()>(&["SADD", set, "a62f36f0655a2aa5"]);
    assert_eq!(
        daemon
            .visit("/promo?src=qr&qrc=other", &[VISITOR[0], "X-Forwarded-For: 2001:db8::1"])
            .summary(),
        "302 /again"
    );

    eventually("both are counted", || {
        linkctrl.postgres.sql("SELECT click_count FROM links WHERE last_click_at IS NOT NULL")
            == ["2"]
    });
    let rows = "SELECT concat_ws(' ', e.workspace_id, encode(visitor_hash, 'hex'), referrer_host, device, url)
        FROM click_events e LEFT JOIN destinations d ON d.id = destination_id ORDER BY occurred_at";
    assert_eq!(
        linkctrl.postgres.sql(rows),
        [
            "22222222-2222-4222-8222-222222222222 8ce106f3f891dbf71ed7d66840beae88 qr:abcd2345 desktop",
            "22222222-2222-4222-8222-222222222222 a62f36f0655a2aa5244f21f756378171 qr desktop /again",
        ]
    );
    let report = linkctrl.call(&["stats", "promo", "--json"]).run().json();
    assert_eq!((&report["clicks"], &report["served_by"][0]["name"]), (&2.into(), &"rule 1".into()));
    assert_eq!(linkctrl.call(&["stats", "--json"]).run().json()["links"][0]["name"], "/promo");
}

#[test]
pub fn a_batch_whose_commit_was_not_confirmed_is_stored_once() {
    let linkctrl = LinkCtrl::with("");
    let (proxy, state) = (Proxy::to(linkctrl.postgres.port), tempfile::TempDir::new().unwrap());
    let replica = || {
        attached(
            linkctrl
                .replica()
                .env("HOPD_DATABASE_URL", &Postgres::url_at(proxy.port))
                .env("HOPD_STATE_DIR", state.path().to_str().unwrap()),
        )
    };
    let counts = || {
        linkctrl
            .postgres
            .sql("SELECT click_count || ' ' || (SELECT count(*) FROM click_events) FROM links")
    };
    let first = replica();
    proxy.swallow_commits_of_clicks(true);
    first.visit("/promo", &[BROWSER]);
    eventually("it is committed", || counts() == ["1 1"]);
    assert!(first.metric("spool_bytes") > 0.0);
    drop(first);
    proxy.swallow_commits_of_clicks(false);
    let second = replica();
    eventually("the spool is empty", || second.metric("spool_bytes") == 0.0);
    assert_eq!(counts(), ["1 1"]);
}
