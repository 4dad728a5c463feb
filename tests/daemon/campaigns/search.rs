//! Searching links, and the clicks in lists.

use super::{click, column, get, json_of, run, two_customers};
use crate::{database::api::with_api, support::eventually};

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
