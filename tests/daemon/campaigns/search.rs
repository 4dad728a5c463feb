//! Searching links, and the clicks in lists.

use serde_json::json;

use super::{click, column, get, json_of, run, two_customers};
use crate::{
    database::api::with_api,
    support::{Postgres, eventually},
};

#[test]
fn a_search_finds_the_same_with_the_index_behind_or_current() {
    let postgres = two_customers();
    postgres.sql("INSERT INTO links (alias, primary_url, title) VALUES ('Promo', '/a_b', NULL), ('x', '/axb', '100% \\ Sale'), ('y', '/PROMOTION', NULL)");
    run(&postgres, "link add https://own.example/z /1");
    let finds = || {
        for (text, sources) in [
            ("promo", "/Promo /y"),
            ("a_b", "/Promo"),
            ("%", "/x"),
            ("\\", "/x"),
            ("sALE", "/x"),
            ("own.example/Z", "https://own.example/z"),
            ("none", ""),
        ] {
            assert_eq!(
                column(&json_of(&postgres, &format!("link list --search {text}")), "source"),
                sources,
                "{text}"
            );
        }
    };
    finds();
    postgres.sql("INSERT INTO links (alias, primary_url) SELECT 'f' || n, '/filler' FROM generate_series(1, 22500) n");
    finds();
    let replica = with_api(&postgres, &[]);
    let catch_up = || {
        eventually("the index is current", || {
            postgres.sql("SELECT count(*) FROM hopd_pending_links") == ["0"]
        })
    };
    catch_up();
    finds();
    assert_eq!(
        postgres.sql("SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%gin_trgm_ops%'"),
        ["1"]
    );

    postgres.sql("UPDATE links SET primary_url = CASE alias WHEN 'y' THEN '/1' ELSE '/promo' END WHERE alias IN ('x', 'y')");
    let first = get(&replica, "/links?search=promo&limit=1");
    let second = get(
        &replica,
        &format!("/links?search=promo&limit=1&cursor={}", first["next_cursor"].as_str().unwrap()),
    );
    assert_eq!(
        [column(&first["items"], "source"), column(&second["items"], "source")],
        ["/Promo", "/x"]
    );
    assert!(second["next_cursor"].is_null());

    postgres.sql("ALTER TABLE links DISABLE TRIGGER USER; UPDATE links SET title = 'unseen' WHERE alias = 'y'; ALTER TABLE links ENABLE TRIGGER USER");
    eventually("the edit is found", || {
        column(&get(&replica, "/links?search=unseen")["items"], "source") == "/y"
    });
    postgres.sql("DELETE FROM links");
    catch_up();
    assert_eq!(postgres.sql("SELECT count(*) FROM link_search"), ["0"]);
}

#[test]
fn a_list_has_each_links_clicks_and_can_be_read_back() {
    let postgres = two_customers();
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('a', '/1'), ('b', '/1')");
    let replica = with_api(&postgres, &[]);
    click(&replica, &["/a", "/a"]);
    replica.get("/a");
    eventually("the bot is counted", || {
        column(&get(&replica, "/links")["items"], "bot_clicks") == "1 0"
    });
    let listed = json_of(&postgres, "link list");
    assert_eq!(
        (column(&listed, "clicks"), &listed),
        ("2 0".into(), &get(&replica, "/links")["items"])
    );
    postgres.call(&["link", "set", "a", "--file", "-"]).input(&listed[0].to_string()).run().ok();
    let imported =
        postgres.call(&["import", "l.json", "--replace"]).file("l.json", listed.to_string()).run();
    assert_eq!((imported.code, imported.stderr.as_str()), (0, ""));
}

#[test]
fn every_target_and_spelling_is_found_and_tags_have_no_case_whatever_the_locale() {
    let postgres = Postgres::empty();
    postgres.sql("CREATE DATABASE plain TEMPLATE template0 LOCALE 'C'");
    let url = postgres.url().rsplit_once('/').unwrap().0.to_owned() + "/plain";
    let hopd = |args: &[&str]| postgres.call(args).env("HOPD_DATABASE_URL", &url);
    hopd(&["migrate"]).run().ok();
    let links = json!([
        {"source": "ruled", "target": "/1", "rules": [{"when": {"os": "iOS"}, "target": "https://rule.example/"}]},
        {"source": "split", "split": {"arms": [{"target": "https://arm.example/"}]}, "tags": ["Spring"]},
        {"source": "spare", "fallback": "https://fallback.example/", "tags": ["spring", "ÉTÉ"]},
        {"source": "over", "target": "/1", "expired_target": "https://expired.example/"},
        {"source": "titled", "target": "/1", "title": "ÉTÉ ΟΔΟΣ"},
        {"source": "encoded", "target": "https://bücher.example/été"},
        {"source": "th%C3%A9", "target": "/1"},
    ]);
    hopd(&["import", "l.json"]).file("l.json", links.to_string()).run().ok();
    let listed =
        |flag, text| column(&hopd(&["link", "list", "--json", flag, text]).run().json(), "source");
    let finds = || {
        for (text, sources) in [
            ("rule.example", "/ruled"),
            ("arm.example", "/split"),
            ("fallback.example", "/spare"),
            ("expired.example", "/over"),
            ("été", "/encoded /titled"),
            ("e\u{301}te\u{301}", "/encoded /titled"),
            ("οδοσ", "/titled"),
            ("bücher.example", "/encoded"),
            ("thé", "/th%C3%A9"),
            ("https://s.example/Over/?src=qr", "/over"),
            ("s.example:8080/thé", "/th%C3%A9"),
            ("weighted", ""),
        ] {
            assert_eq!(listed("--search", text), sources, "{text}");
        }
    };
    finds();
    let _replica = postgres.replica().env("HOPD_DATABASE_URL", &url).start();
    let mut client = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    eventually("the index is current", || {
        client.query("TABLE hopd_pending_links", &[]).unwrap().is_empty()
    });
    finds();
    hopd(&["link", "set", "spare", "--fallback", "/moved"]).run().ok();
    assert_eq!(listed("--search", "fallback.example"), "");

    assert_eq!(listed("--tag", "été"), "/spare");
    let expire = hopd(&["link", "set", "--where-tag", "sPring", "--expires-at", "2020-01-01"]);
    assert_eq!(expire.run().ok(), "links changed: 2\n");
    assert_eq!(hopd(&["link", "rm", "--where-tag", "SPRING"]).run().ok(), "links removed: 2\n");
}
