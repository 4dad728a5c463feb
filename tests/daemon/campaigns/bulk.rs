//! Many links at once, and idempotency keys.

use serde_json::{Value, json};

use super::{column, get, json_of, run, send, two_customers};
use crate::{
    database::api::{TOKEN, call, with_api},
    support::Postgres,
};

fn count(postgres: &Postgres) -> String {
    postgres.sql("SELECT count(*) FROM links").concat()
}

#[test]
fn links_are_added_in_order_and_all_or_none() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let add = |links: Value| {
        call(&replica, "POST", "/bulk/links?host=own.example", json!({ "links": links }))
    };
    let many = |count| Value::from_iter((0..count).map(|n| json!({ "target": format!("/{n}") })));
    let (status, added) = add(many(10_000));
    assert_eq!((status, column(&added["items"], "target")), (201, column(&many(10_000), "target")));
    let last = added["items"][9999]["source"].as_str().unwrap();
    replica.answers(&[(&last["https://".len()..], "302 /9999")]);
    assert_eq!(added["items"][9999], json_of(&postgres, &format!("link get {last}")));

    let good = json!({"source": "good", "target": "/x"});
    for (links, status, detail) in [
        (many(10_001), 422, "10000 links at most"),
        (json!([good, {"target": "nowhere"}]), 422, "links[1]: target"),
        (json!([good, {"target": "/x", "expires": 1}]), 400, "links[1]: \"expires\""),
        (
            json!([good, {"source": "GOOD/", "target": "/y"}]),
            409,
            "links[1]: https://own.example/GOOD/ is given twice",
        ),
        (json!([good, {"source": last, "target": "/y"}]), 409, "links[1]: there is already"),
        (json!({}), 400, "must be a list"),
    ] {
        let problem = add(links).1;
        assert!(
            problem["status"] == status && problem["detail"].as_str().unwrap().contains(detail),
            "{problem}"
        );
    }
    assert_eq!(count(&postgres), "10000");
}

#[test]
fn a_large_import_stores_every_field_as_a_small_one_does() {
    let awkward = "a\"b\\c, {d}\n\\.\né";
    let link = json!({
        "source": "a\"b,c", "target": "/1?q=\"", "title": awkward, "tags": ["NULL", "a\"b\\c, {d}"], "status": 301, "bots": "block",
        "expires_at": "2090-01-01T00:00:00Z", "created_at": "2020-01-01T00:00:00Z", "max_clicks": 3, "consumed": 1, "confirm": true,
        "headers": {"A": "\"b\""}, "rules": [{"when": {"query": {"q": awkward}}, "target": "/2"}], "split": {"arms": [{"target": "/3"}]},
    });
    let [small, large] = [0, 1500].map(|others| {
        let (postgres, plain) = (Postgres::migrated(), "\n{\"target\": \"/x\"}".repeat(others));
        postgres.call(&["import", "-"]).input(&format!("{link}{plain}")).run().ok();
        json_of(&postgres, "link get a\"b,c")
    });
    assert_eq!((&large["tags"], &large), (&link["tags"], &small));
}

#[test]
fn a_campaign_is_changed_and_removed_as_one() {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO links (alias, primary_url, tags) SELECT n, '/old', ARRAY[CASE WHEN n > 0 THEN 'sale' ELSE 'x' END] FROM generate_series(0, 5100) n");
    let replica = with_api(&postgres, &[]);
    replica.answers(&[("/5100", "302 /old")]);
    let changes = json!({"target": "/new", "tags": ["done"]});
    assert_eq!(call(&replica, "PATCH", "/bulk/links?tag=sale", changes).1["changed"], 5100);
    replica.answers(&[("/5100", "302 /new"), ("/999", "302 /new"), ("/0", "302 /old")]);
    for (method, path, body) in [
        ("DELETE", "/bulk/links", Value::Null),
        ("DELETE", "/bulk/links?tag=", Value::Null),
        ("PATCH", "/bulk/links", json!({"title": "x"})),
        ("PATCH", "/bulk/links?tag=done", json!({"source": "x"})),
        ("PATCH", "/bulk/links?tag=done", json!({"target": null})),
    ] {
        assert_eq!(call(&replica, method, path, body).0, 422, "{method} {path}");
    }
    assert_eq!(run(&postgres, "link set --where-tag x --status 301"), "links changed: 1");
    assert_eq!(postgres.hopd(&["link", "rm"]).code, 2);
    assert_eq!(run(&postgres, "link rm --where-tag done"), "links removed: 5100");
    assert_eq!(column(&get(&replica, "/links")["items"], "status"), "301");
}

#[test]
fn a_retry_gets_the_first_answer_from_any_replica() {
    let postgres = Postgres::migrated();
    let replicas = [0, 1].map(|_| with_api(&postgres, &[]));
    let post = |replica: usize, secret: &str, line, body| {
        let response = send(&replicas[replica % 2], secret, line, &["Idempotency-Key: one"], body);
        (response.status, response.body)
    };
    let link = r#"{"target": "/x"}"#;
    let answers = std::thread::scope(|scope| {
        let calls = Vec::from_iter(
            (0..8).map(|n| scope.spawn(move || post(n, TOKEN, "POST /links", link))),
        );
        Vec::from_iter(calls.into_iter().map(|it| it.join().unwrap()))
    });
    assert!(answers.iter().all(|it| it.0 == 201 && *it == answers[0]), "{answers:?}");
    assert_eq!(post(0, TOKEN, "POST /links", r#"{"target": "/y"}"#).0, 422);
    assert_eq!(count(&postgres), "1");

    // Another caller has keys of its own, and a failure does not use one up.
    let secret = run(&postgres, "key add other --role admin");
    assert_eq!(post(0, &secret, "POST /keys", r#"{"name": "other", "role": "viewer"}"#).0, 409);
    let [first, again] =
        [0, 1].map(|n| post(n, &secret, "POST /keys", r#"{"name": "k", "role": "viewer"}"#));
    assert!(first == again && first.1.contains("hopd_"), "{first:?} {again:?}");
    assert_eq!(
        postgres.sql("SELECT count(*) FROM hopd_answers WHERE position('hopd_' IN answer) > 0"),
        ["0"]
    );

    postgres.sql("UPDATE hopd_answers SET created_at = now() - interval '25 hours'");
    assert_ne!(post(0, TOKEN, "POST /links", link), answers[0]);
    assert_eq!(count(&postgres), "2");
}

#[test]
fn an_import_gives_random_aliases_to_rows_with_no_source() {
    let postgres = two_customers();
    let import = |name: &str, text: &str| {
        postgres.call(&["import", name, "--host", "own.example", "--json"]).file(name, text).run()
    };
    for (name, text) in [
        ("l.csv", "URL,Title\nhttps://d.example/1,Ann\nhttps://d.example/1,Bo\n"),
        (
            "l.csv",
            "source,target,title\n,https://d.example/1,Ann\n,https://d.example/1,Bo\nown,/x,\n",
        ),
        (
            "l.jsonl",
            "{\"target\": \"/1\", \"title\": \"Ann\", \"tags\": [\"domain\"]}\n{\"target\": \"/1\", \"title\": \"Bo\"}",
        ),
    ] {
        let named = import(name, text).json()["named"].take();
        assert_eq!(column(&named, "title"), "Ann Bo");
        let source = named[1]["source"].as_str().unwrap();
        assert_eq!(source.len(), "https://own.example/".len() + 8);
        assert_eq!(json_of(&postgres, &format!("link get {source}"))["title"], "Bo");
    }
    import("l.csv", "Previous,target\nabc,/new\n")
        .fails_saying("\"Previous\" may hold the link's source");
    import("l.csv", "source,target,title\n,,a remark\n").fails_saying("missing");
    import("l.csv", "url,status\nhttps://old.example/gone,410\n")
        .fails_saying("the source is missing");
    run(&postgres, "link get https://own.example/own");
    assert_eq!(count(&postgres), "7");
}
