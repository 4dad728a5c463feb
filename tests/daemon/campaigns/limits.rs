//! The limits on a link's fields, and the memory that the largest valid calls take.

use std::time::Duration;

use serde_json::{Value, json};

use super::{column, get, json_of, run, send, two_customers};
use crate::{
    database::{
        api::{TOKEN, call, with_api},
        comes_to_hear,
    },
    support::{Client, Daemon, Postgres, eventually},
};

fn url(bytes: usize) -> String {
    format!("/{}", "x".repeat(bytes - 1))
}

fn tags(count: usize, bytes: usize) -> Value {
    (0..count).map(|it| format!("{it:0bytes$}")).collect()
}

fn headers(count: usize) -> Value {
    (0..count).map(|it| (format!("X-{it}"), "1")).collect()
}

fn rules(bytes: usize) -> Value {
    vec![json!({"when": {"os": ["iOS"]}, "target": url(bytes)}); 100].into()
}

fn split(bytes: usize) -> Value {
    json!({"arms": vec![json!({"target": url(bytes)}); 100]})
}

/// The shared tier would hold the links too, within a budget of its own.
fn with_only_api(postgres: &Postgres) -> Daemon {
    let replica = postgres.replica().without_shared_tier().env("HOPD_ADMIN_TOKEN", TOKEN).start();
    comes_to_hear(&replica);
    replica
}

#[test]
fn every_way_of_writing_a_link_keeps_to_the_limits() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &[]);
    run(&postgres, "link add a /1 --tag all");
    for (field, most, too_much) in [
        ("title", json!("t".repeat(8192)), json!("t".repeat(8193))),
        ("tags", tags(100, 256), tags(101, 3)),
        ("tags", tags(1, 256), tags(1, 257)),
        ("rules", rules(2048), rules(2700)),
        ("split", split(2048), split(2700)),
        ("headers", headers(50), headers(51)),
        ("headers", headers(1), json!({"X": vec!["1"; 51]})),
        ("fallback", json!(url(32768)), json!(url(32769))),
    ] {
        let link = json!({"source": "b", "target": "/1", field: too_much});
        for (method, path, body) in [
            ("POST", "/links", link.clone()),
            ("POST", "/bulk/links", json!({"links": [link]})),
            ("PATCH", "/links/a", json!({field: too_much})),
            ("PATCH", "/bulk/links?host=default", json!({field: too_much})),
        ] {
            let (status, problem) = call(&replica, method, path, body);
            assert!(
                status == 422 && problem["detail"].to_string().contains(field),
                "{path}: {problem}"
            );
        }
        postgres
            .call(&["link", "add", "--target", "/1", "--file", "-"])
            .input(&link.to_string())
            .run()
            .fails_saying(field);
        for source in ["a", "b"] {
            let link = json!({"source": source, "target": "/1", field: too_much});
            postgres
                .call(&["import", "--replace", "l.jsonl"])
                .file("l.jsonl", link.to_string())
                .run()
                .fails_saying(field);
        }
        assert_eq!(call(&replica, "PATCH", "/links/a", json!({field: most})).0, 200, "{field}");
    }
    assert_eq!(postgres.sql("SELECT alias FROM links"), ["a"]);
}

#[test]
fn a_link_that_is_stored_over_a_limit_is_served_edited_and_restored() {
    let postgres = Postgres::migrated();
    postgres.sql(
        "INSERT INTO links (alias, primary_url, title, tags)
         SELECT 'a', '/1', repeat('t', 100000), array_agg('tag' || n) || left(string_agg(md5(n::text), ''), 4000) FROM generate_series(1, 2500) n",
    );
    let replica = with_api(&postgres, &[]);
    let mut link = get(&replica, "/links/a");
    link["target"] = "/2".into();
    assert_eq!(call(&replica, "PATCH", "/links/a", link.clone()), (200, link.clone()));
    replica.answers(&[("/a", "302 /2")]);
    for format in ["jsonl", "csv"] {
        let (export, name) =
            (run(&postgres, &format!("export --format {format}")), format!("all.{format}"));
        run(&postgres, "link rm a");
        postgres.call(&["import", "--replace", &name]).file(&name, export).run().ok();
        assert_eq!(get(&replica, "/links/a"), link, "{format}");
    }
    run(&postgres, "link set a --tags one");
    assert_eq!(json_of(&postgres, "link restore a"), link);
}

#[test]
fn eight_of_the_largest_bulk_calls_take_bounded_memory() {
    let postgres = two_customers();
    let replica = with_only_api(&postgres);
    // The rules take twenty times as much space once they are parsed. The warnings fill the body at little cost.
    let rules = vec![json!({"when": {"query": {"q": vec!["1"; 300]}}, "target": "/2"}); 5];
    let link = json!({"target": "/1", "rules": rules, "warnings": ["w".repeat(2_000_000)]});
    let body = format!("{{\"links\": [{}]}}", vec![link.to_string(); 16].join(","));
    assert!(body.len() > 30 << 20);
    let before = replica.peak_memory();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let response = send(&replica, TOKEN, "POST /bulk/links", &[], &body);
                assert_eq!(response.status, 201, "{}", response.body);
            });
        }
    });
    assert!(replica.peak_memory() - before < 200, "{} MiB", replica.peak_memory());
}

#[test]
fn large_links_are_added_changed_listed_and_replaced_in_batches() {
    let postgres = Postgres::migrated();
    let replica = with_only_api(&postgres);
    let link = |n| json!({"source": format!("l{n:03}"), "target": url(20_000), "tags": ["all"]});
    let mut links = Vec::from_iter((0..220).map(link));
    links.push(link(0));
    let (status, problem) = call(&replica, "POST", "/bulk/links", json!({"links": links}));
    assert_eq!((status, &problem["detail"]), (409, &json!("links[220]: /l000 is given twice")));
    links.pop();
    let sources = Vec::from_iter((0..220).map(|n| format!("/l{n:03}"))).join(" ");
    let (status, added) = call(&replica, "POST", "/bulk/links", json!({"links": links}));
    assert_eq!(status, 201, "{added}");
    assert_eq!(column(&added["items"], "source"), sources);

    let changes = json!({"fallback": url(5_000), "title": "found"});
    assert_eq!(call(&replica, "PATCH", "/bulk/links?tag=all", changes).1["changed"], 220);
    assert_eq!(postgres.sql("SELECT count(fallback_url) FROM links"), ["220"]);
    postgres.sql("UPDATE links SET fallback_url = NULL");
    for list in ["/links?limit=1000", "/links?limit=1000&search=found"] {
        let (mut page, mut listed) = (get(&replica, list), Vec::new());
        while let Some(cursor) = page["next_cursor"].as_str() {
            listed.push(column(&page["items"], "source"));
            page = get(&replica, &format!("{list}&cursor={cursor}"));
        }
        listed.push(column(&page["items"], "source"));
        assert_eq!((listed.len(), listed.join(" ")), (2, sources.clone()));
    }
    let rows = String::from_iter((0..220).rev().map(|n| format!("/l{n:03},/small\n")));
    postgres.call(&["import", "--replace", "l.csv"]).file("l.csv", rows).run().ok();
    assert_eq!(postgres.sql("SELECT DISTINCT primary_url || title FROM links"), ["/smallfound"]);
}

/// Sends a call, all but the last byte of its body.
fn begin_call(replica: &Daemon, secret: &str, line: &str, body: &str) -> Client {
    let (mut client, (method, path)) =
        (Client::connect(replica.admin), line.split_once(' ').unwrap());
    client.send(format!(
        "{method} /api/v1{path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {secret}\r\nExpect: 100-continue\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
        body.len(),
        &body[..body.len() - 1]
    ));
    client
}

#[test]
fn a_tenants_stalled_calls_leave_room_for_others_whatever_keys_it_makes() {
    let postgres = two_customers();
    postgres.sql(
        "INSERT INTO domains (hostname) SELECT 'a' || n || '.example' FROM generate_series(1, 4) n",
    );
    let replica = with_api(&postgres, &[]);
    let first = run(
        &postgres,
        "key add first --role admin --domain a1.example,a2.example,a3.example,a4.example",
    );
    let secrets = [1, 2, 3, 4].map(|n| {
        let key =
            json!({"name": n.to_string(), "role": "editor", "domains": [format!("a{n}.example")]});
        let made = send(&replica, &first, "POST /keys", &[], &key.to_string());
        serde_json::from_str::<Value>(&made.body).unwrap()["secret"].as_str().unwrap().to_owned()
    });
    let large = json!({"target": url(30_000)}).to_string();
    let _stalled = Vec::from_iter(
        (0..130).map(|n| begin_call(&replica, &secrets[n % 4], "POST /links", &large)),
    );
    let mut refused = Vec::new();
    eventually("a further call is refused", || {
        refused.push(begin_call(&replica, &first, "POST /links", "{}"));
        let stream = refused.last().unwrap().stream();
        stream.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        let mut start = [0; 12];
        stream.peek(&mut start).is_ok() && start == *b"HTTP/1.1 429"
    });
    let other = run(&postgres, "key add other --role editor --domain own.example");
    assert_eq!(send(&replica, &other, "POST /links", &[], &large).status, 201);
}

#[test]
fn a_call_that_began_before_its_key_was_revoked_writes_nothing() {
    let postgres = Postgres::migrated();
    let (replica, secret) = (with_api(&postgres, &[]), run(&postgres, "key add k --role editor"));
    let mut client = begin_call(&replica, &secret, "POST /links", r#"{"target": "/1"}"#);
    assert_eq!(client.head().status, 100);
    run(&postgres, "key rm k");
    assert_eq!(client.send("}").response().status, 403);
}
