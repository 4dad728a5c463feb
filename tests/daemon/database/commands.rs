//! `hopd migrate` and `hopd link`.

use serde_json::json;

use crate::support::{Hopd, Postgres};

#[test]
fn migrating_from_several_hosts_at_once_is_safe() {
    let postgres = Postgres::empty();
    postgres.replica().run().fails_saying("run `hopd migrate`");
    postgres.hopd(&["link", "list"]).fails_saying("run `hopd migrate`");
    let outputs = std::thread::scope(|threads| {
        [(); 4]
            .map(|()| threads.spawn(|| postgres.hopd(&["migrate"]).ok()))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(outputs.iter().filter(|it| it.contains("created")).count(), 1, "{outputs:?}");

    postgres.sql("INSERT INTO hopd_migrations VALUES (999)");
    postgres.replica().run().fails_saying("upgrade hopd");
    postgres.hopd(&["migrate"]).fails_saying("upgrade hopd");
}

#[test]
fn a_link_through_its_life() {
    let postgres = Postgres::migrated();
    let link = |args: &[&str]| postgres.call(&["link"]).args(args).args(["--json"]).run();
    let created = link(&[
        "add",
        "Promo",
        "https://d.example/",
        "--status",
        "301",
        "--tags",
        "a, b",
        "--expires-at",
        "2999-01-01",
    ])
    .json();
    assert_eq!(
        (&created["source"], &created["status"], &created["tags"]),
        (&json!("/Promo"), &json!(301), &json!(["a", "b"]))
    );
    assert_eq!(link(&["get", "/promo/"]).json(), created);
    link(&["add", "promo", "/2"]).fails_saying("already a link");

    let changed =
        link(&["set", "promo", "--expires-at", "", "--forward-query", "false", "--source", "sale"])
            .json();
    assert!(
        changed["expires_at"].is_null()
            && changed["forward_query"] == false
            && changed["created_at"] == created["created_at"]
    );
    assert_eq!(link(&["set", "sale", "--status", "410"]).json()["target"], changed["target"]);
    assert_eq!(link(&["set", "sale", "--target", "/back"]).json()["status"], 302);
    link(&["add", "other", "--status", "410"]).ok();
    link(&["set", "sale", "--source", "other"]).fails_saying("already a link at /other");
    link(&["set", "sale", "--target", "javascript:x"]).fails_saying("never allowed");
    link(&["add", "a/b", "/x", "--forward-path"]).fails_saying("keep it in a file");
    link(&["add", "https://new.example/a", "/x"]).fails_saying("hopd domain add new.example");

    assert_eq!(link(&["list"]).json().as_array().unwrap().len(), 2);
    assert_eq!(link(&["list", "--tag", "b"]).json()[0]["source"], "/sale");
    link(&["rm", "sale"]).ok();
    link(&["rm", "sale"]).fails_saying("no link at /sale");
    assert_eq!(link(&["list", "--tag", "b"]).json(), json!([]));
    assert_eq!([link(&["set", "other"]).code, Hopd::call(["link", "list"]).run().code], [2, 2]);
}

#[test]
fn generated_aliases_are_random_and_hold_no_look_alikes() {
    let postgres = Postgres::migrated();
    (0..20).for_each(|_| _ = postgres.hopd(&["link", "add", "https://d.example/"]).ok());
    assert_eq!(
        postgres.sql("SELECT count(*) FROM links WHERE alias ~ '^[2-9a-hjkmnp-z]{8}$'"),
        ["20"]
    );
}

#[test]
fn stored_text_cannot_drive_the_terminal() {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO links (alias, primary_url, title) VALUES ('a', E'/\\x1b[2J', E'\\x1b]0;x\\x07\\u009b')");
    for args in [&["link", "get", "a"][..], &["link", "list"], &["link", "get", "a", "--json"]] {
        assert!(!postgres.hopd(args).ok().contains(['\x1b', '\x07', '\u{9b}']));
    }
}

#[test]
fn a_lone_argument_is_the_source_of_a_link_whose_file_says_410() {
    let postgres = Postgres::migrated();
    let add = postgres.call(&["link", "add", "old", "--file", "gone.json", "--json"]);
    assert_eq!(add.file("gone.json", r#"{"status": 410}"#).run().json()["source"], "/old");
}
