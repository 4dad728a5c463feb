//! History, restoring, and erasing a domain.

use serde_json::json;

use super::{click, column, get, json_of, run, run_all, send, two_customers};
use crate::{
    database::{
        api::{TOKEN, with_api},
        gates::browse,
    },
    support::{Postgres, eventually},
};

#[test]
fn every_edit_is_kept_with_its_author_and_can_be_undone() {
    let postgres = Postgres::migrated();
    let (replica, secret) = (with_api(&postgres, &[]), run(&postgres, "key add crm --role editor"));
    send(
        &replica,
        &secret,
        "POST /links",
        &[],
        r#"{"source": "a/b", "target": "/1", "password": "open sesame"}"#,
    );
    postgres.sql(
        "CREATE ROLE ann; GRANT SELECT, UPDATE, DELETE ON links TO ann; SET ROLE ann;
         UPDATE links SET primary_url = '/2', password_hash = NULL; UPDATE links SET title = title",
    );
    run(&postgres, "domain set default --matching case-sensitive");
    run(&postgres, "link set a/b --source c");
    let history = json_of(&postgres, "link history c");
    assert_eq!(history, get(&replica, "/links/a/b/history")["items"]);
    assert_eq!(column(&history, "by"), "key crm role ann role postgres");
    assert_eq!(
        history[1]["changes"],
        json!({"target": {"from": "/1", "to": "/2"}, "password_hash": {"from": "(set)", "to": null}})
    );
    assert!(!history.to_string().contains("argon2"));
    assert!(run(&postgres, "link history c").contains("source: /a/b → /c"));

    assert_eq!(send(&replica, &secret, "POST /links/c/restore", &[], "").status, 200);
    replica.answers(&[("/c", "404")]);
    click(&replica, &["/a/b"]);
    postgres.sql("TRUNCATE links CASCADE");
    run(&postgres, "link restore a/b");
    assert_eq!(column(&json_of(&postgres, "link list"), "clicks"), "1");
    assert_eq!(
        column(&json_of(&postgres, "link history a/b"), "action"),
        "added changed changed changed deleted restored"
    );
    run(&postgres, "link restore a/b --version 1");
    replica.comes_to_answer("/a/b", "200");
    postgres.hopd(&["link", "restore", "a/b", "--version", "5"]).fails_saying("is a deletion");
    postgres.hopd(&["link", "restore", "a/b", "--version", "99"]).fails_saying("no version 99");
    postgres.hopd(&["link", "history", "never"]).fails_saying("no link");
}

#[test]
fn the_events_of_many_links_at_one_source_are_paged_in_order() {
    let postgres = Postgres::migrated();
    for n in 0..120 {
        postgres.sql(&format!(
            "DELETE FROM links; INSERT INTO links (alias, primary_url) VALUES ('a', '/{n}')"
        ));
    }
    let history = json_of(&postgres, "link history a");
    assert_eq!(column(&history, "action"), "added deleted ".repeat(119) + "added");
    let replica = with_api(&postgres, &[]);
    let first = get(&replica, "/links/a/history?limit=101");
    let next =
        format!("/links/a/history?limit=2&cursor={}", first["next_cursor"].as_str().unwrap());
    assert_eq!(get(&replica, &next)["items"], json!([history[101], history[102]]));
    assert_eq!(json_of(&postgres, "link restore a --version 239")["target"], "/119");
}

#[test]
fn a_link_that_another_has_replaced_can_still_be_restored() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["link add a /first", "link rm a", "link add a /second"]);
    postgres.hopd(&["link", "restore", "a"]).fails_saying("no edit to undo");
    postgres
        .hopd(&["link", "restore", "a", "--version", "1"])
        .fails_saying("remove that one first");
    run(&postgres, "link rm a");
    assert_eq!(json_of(&postgres, "link restore a --version 1")["target"], "/first");
}

#[test]
fn restoring_never_reopens_a_spent_link() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["link add a /1", "link set a --max-clicks 2"]);
    let replica = with_api(&postgres, &[]);
    let restore = |query: &str| {
        assert_eq!(
            send(&replica, TOKEN, &format!("POST /links/a/restore{query}"), &[], "").status,
            200
        )
    };
    assert_eq!(browse(&replica, "/a"), "302 /1");
    run(&postgres, "link rm a");
    restore("");
    assert_eq!([browse(&replica, "/a"), browse(&replica, "/a")], ["302 /1", "410"]);
    for deletion in [
        "SELECT 1",
        "DELETE FROM links",
        "TRUNCATE links CASCADE",
        "SET session_replication_role = replica; DELETE FROM links",
    ] {
        postgres.sql(deletion);
        restore("?version=1");
        assert_eq!(browse(&replica, "/a"), "410", "{deletion}");
    }
}

#[test]
fn history_is_pruned_but_a_deleted_alias_stays_retired() {
    let postgres = Postgres::migrated();
    let source = json_of(&postgres, "link add /x")["source"].as_str().unwrap().to_owned();
    run_all(&postgres, &[&format!("link rm {source}"), "link add a /1", "link set a --target /2"]);
    postgres.sql("UPDATE link_history SET replaced_at = now() - interval '31 days' WHERE deleted_by IS NOT NULL");
    let _replica = with_api(&postgres, &["--history-retention", "30d"]);
    eventually("the old version is pruned", || {
        postgres.sql("SELECT path FROM link_history") == ["/a"]
    });
    assert_eq!(postgres.sql(&format!("SELECT hopd_is_retired('{}')", &source[1..])), ["t"]);

    // Random aliases never meet by chance in a test, so this retires most of them.
    postgres.sql("CREATE OR REPLACE FUNCTION hopd_is_retired(alias text) RETURNS boolean LANGUAGE sql RETURN alias NOT LIKE 'z%'");
    postgres.call(&["import", "-"]).input(&"{\"target\": \"/x\"}\n".repeat(5)).run().ok();
    run(&postgres, "link add /x");
    assert_eq!(postgres.sql("SELECT count(*) FROM links WHERE alias LIKE 'z%'"), ["6"]);
}

#[test]
fn erasing_a_domain_leaves_only_its_name() {
    let postgres = two_customers();
    for words in [
        "link add https://own.example/a /kept --tag t",
        "link add https://rival.example/erased1 /erased --tags t,erased --max-clicks 9",
        "link add https://rival.example/erased2 /erased",
        "domain set rival.example --root-target /erased",
        "key add erased --role admin --domain rival.example",
        "key add both --role admin --domain rival.example --domain own.example",
        "link add a /default",
    ] {
        run(&postgres, words);
    }
    let replica = with_api(&postgres, &[]);
    click(
        &replica,
        &["own.example/a", "rival.example/erased1?utm_source=erased", "rival.example/erased2"],
    );
    run(&postgres, "link rm https://rival.example/erased2");
    // The clicks of a file's pattern, as hopd 0.1 left them.
    postgres.sql(
        "INSERT INTO link_click_totals (link_id, click_count, bot_count, last_click_at, source)
         VALUES (gen_random_uuid(), 1, 0, now(), 'https://*.rival.example/erased3')",
    );
    eventually("the links are indexed", || {
        postgres.sql("SELECT count(*) FROM hopd_pending_links") == ["0"]
    });
    let erase = |typed| postgres.call(&["domain", "erase", "rival.example"]).input(typed).run();
    erase("yes\n").fails_saying("nothing was erased");
    postgres.hopd(&["domain", "erase", "default", "--yes"]).fails_saying("cannot be erased");

    // This click is still on its way when the domain is erased.
    let mut locker = postgres.begin("LOCK hopd_click_batches");
    assert_eq!(browse(&replica, "rival.example/erased1"), "302 /erased");
    erase("rival.example\n").ok();
    locker.batch_execute("COMMIT").unwrap();
    click(&replica, &["own.example/a"]);

    replica.comes_to_answer("rival.example/", "404");
    replica.answers(&[("rival.example/a", "404")]);
    let everything = postgres.sql(
        "DELETE FROM hopd_changes; SET xmlbinary = hex; SELECT regexp_replace(schema_to_xml('public', true, false, '')::text, 'erased_at|hopd_erased_links', '', 'g')",
    );
    assert!(
        !everything.concat().contains("erased") && !everything.concat().contains("657261736564")
    );
    let report = get(&replica, "/stats?by=utm_source");
    assert_eq!(
        (&report["clicks"], column(&report["groups"], "name")),
        (&json!(2), "(none)".into())
    );
    assert_eq!(postgres.sql("SELECT name || domains::text FROM api_keys"), ["both{own.example}"]);
    assert_eq!(postgres.sql("SELECT count(DISTINCT scope) FROM click_rollups"), ["4"]);
}

#[test]
fn an_undo_is_of_the_link_that_is_there_now_and_an_author_cannot_be_chosen() {
    let postgres = Postgres::migrated();
    run_all(
        &postgres,
        &[
            "link add a /first",
            "link set a --source b",
            "link add a /good",
            "link set a --target /oops",
            "link set b --target /other",
        ],
    );
    assert_eq!(json_of(&postgres, "link restore a")["target"], "/good");
    postgres.sql(
        "CREATE ROLE ann; GRANT ALL ON links TO ann; SET ROLE ann; SET hopd.author = 'key crm';
         INSERT INTO links (alias, primary_url, changed_by) VALUES ('c', '/1', 'key crm'); UPDATE links SET title = 't' WHERE alias = 'c'",
    );
    assert_eq!(column(&json_of(&postgres, "link history c"), "by"), "role ann role ann");
}

#[test]
fn a_long_history_is_read_a_page_at_a_time() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["link add a /moved", "link set a --source b", "link add a /0"]);
    postgres.sql(
        "DO $$ BEGIN FOR n IN 1 .. 1500 LOOP
             UPDATE links SET primary_url = '/' || n, title = repeat('t', 8000) WHERE alias = 'a';
         END LOOP; END $$",
    );
    run_all(&postgres, &["link rm b", "link rm a"]);
    let replica = with_api(&postgres, &[]);
    let (list, mut events) = ("/links/a/history?limit=1000", Vec::new());
    let mut page = get(&replica, list);
    loop {
        let items = page["items"].as_array().unwrap();
        assert!(items.len() < 100, "a page is limited by its bytes too");
        events.extend(items.iter().cloned());
        let Some(cursor) = page["next_cursor"].as_str() else { break };
        page = get(&replica, &format!("{list}&cursor={cursor}"));
    }
    assert!(events.iter().map(|it| it["version"].as_u64().unwrap()).eq(1..=1505));
    assert_eq!(events[1002]["changes"], json!({"target": {"from": "/999", "to": "/1000"}}));
    assert_eq!(column(&events[1502..].into(), "action"), "changed deleted deleted");
    assert_eq!(json_of(&postgres, "link history a"), json!(events));
    assert_eq!(json_of(&postgres, "link restore a --version 1003")["target"], "/1000");
}

#[test]
fn an_erased_link_is_not_in_the_answer_to_a_repeated_call() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let calls = [
        ("POST /links", r#"{"source": "https://own.example/kept", "target": "/1"}"#),
        ("POST /links", r#"{"source": "https://rival.example/secret42", "target": "/secret"}"#),
        ("POST /links", r#"{"source": "https://own.example/moved", "target": "/secret"}"#),
        ("POST /bulk/links?host=rival.example", r#"{"links": [{"target": "/secret"}]}"#),
        ("POST /keys", r#"{"name": "secret", "role": "viewer", "domains": ["rival.example"]}"#),
    ];
    let send_all = || {
        Vec::from_iter(calls.iter().enumerate().map(|(index, (line, body))| {
            send(&replica, TOKEN, line, &[&format!("Idempotency-Key: {index}")], body)
        }))
    };
    let first = send_all();
    assert!(first.iter().all(|it| it.status == 201), "{first:?}");
    run_all(
        &postgres,
        &[
            "link set https://own.example/moved --source https://rival.example/moved",
            "domain erase rival.example --yes",
            "domain add rival.example",
        ],
    );
    let again = send_all();
    assert_eq!(again[0].body, first[0].body);
    assert!(
        again[1..].iter().all(|it| it.status == 409 && !it.body.contains("secret")),
        "{again:?}"
    );
    assert_eq!(postgres.sql("SELECT alias FROM links"), ["kept"]);
    assert_eq!(postgres.sql("SELECT count(answer) FROM hopd_answers"), ["1"]);
    assert_eq!(
        postgres.sql("SELECT count(*) FROM hopd_retired_aliases WHERE path LIKE '%secret%'"),
        ["0"]
    );
    assert_eq!(postgres.sql("SELECT hopd_is_retired('secret42')"), ["t"]);
}
