//! The admin API.

use std::process::Command;

use serde_json::{Value, json};

use super::comes_to_hear;
use crate::support::{Client, Daemon, Postgres, eventually};

pub const TOKEN: &str = "correct-horse-battery-staple";

pub fn with_api(postgres: &Postgres, args: &[&str]) -> Daemon {
    let replica = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).args(args).start();
    comes_to_hear(&replica);
    replica
}

pub fn call(replica: &Daemon, method: &str, path: &str, body: Value) -> (u16, Value) {
    let headers = [&format!("Authorization: Bearer {TOKEN}"), "Content-Type: application/json"];
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let response =
        Client::connect(replica.admin).request(method, &format!("/api/v1{path}"), &headers, &body);
    assert_eq!(
        response.header("content-type") == Some("application/problem+json"),
        response.status >= 400
    );
    (response.status, serde_json::from_str(&response.body).unwrap_or_default())
}

/// Waits until every worker's cache entry for `url`, as the API shows it, satisfies `is_as_wanted`.
pub fn comes_to_cache(replica: &Daemon, url: &str, is_as_wanted: impl Fn(&Value) -> bool) {
    eventually("every core has it", || {
        call(replica, "GET", &format!("/cache?url={url}"), Value::Null).1["cores"]
            .as_array()
            .unwrap()
            .iter()
            .all(&is_as_wanted)
    });
}

#[test]
fn no_route_answers_without_the_token() {
    let postgres = Postgres::migrated();
    // Each call comes from another address, so that none is over the limit on wrong keys.
    let (proxy, mut addresses) = (["--trusted-proxy", "127.0.0.1"], 1..);
    let (on, keys_only) = (with_api(&postgres, &proxy), postgres.replica().args(proxy).start());
    let (_, contract) = call(&on, "GET", "/openapi.json", Value::Null);
    let paths = contract["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 16);
    for path in paths.keys().map(|path| format!("/api/v1{}", path.replace(['{', '}'], ""))) {
        for method in ["GET", "POST", "PATCH", "DELETE"] {
            for credentials in
                ["A: b", "Authorization: Bearer ", &format!("Authorization: Bearer {TOKEN}x")]
            {
                let from = format!("X-Forwarded-For: 192.0.2.{}", addresses.next().unwrap());
                let status = |it: &Daemon| {
                    Client::connect(it.admin)
                        .request(method, &path, &[credentials, &from], "")
                        .status
                };
                assert_eq!([status(&on), status(&keys_only)], [401, 401], "{method} {path}");
            }
        }
    }
    assert!(!on.log().contains(TOKEN));
    postgres.replica().env("HOPD_ADMIN_TOKEN", "short").run().fails_saying("16 or more");
}

#[test]
fn a_write_is_served_by_the_time_it_is_answered() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &[]);
    replica.answers(&[("/a/b", "404")]);
    assert_eq!(call(&replica, "POST", "/links", json!({"source": "a/b", "target": "/0"})).0, 201);
    for round in 0..50 {
        replica.answers(&[("/a/b", &format!("302 /{round}"))]);
        call(&replica, "PATCH", "/links/%2Fa%2Fb", json!({"target": format!("/{}", round + 1)}));
    }
    assert_eq!(
        call(&replica, "GET", "/links/a/b", Value::Null).1,
        postgres.hopd(&["link", "get", "a/b", "--json"]).json()
    );
    assert_eq!(call(&replica, "DELETE", "/links/a/b", Value::Null).0, 204);
    replica.answers(&[("/a/b", "404")]);

    assert_eq!(
        call(&replica, "POST", "/domains", json!({"domain": "Go.example", "root_target": "/home"}))
            .0,
        201
    );
    assert_eq!(
        call(&replica, "POST", "/domains/go.example/verify?force=true", Value::Null).1["ssl_status"],
        "pending"
    );
    replica.answers(&[("go.example/", "302 /home")]);
    call(&replica, "PATCH", "/domains/go.example", json!({"root_target": null}));
    replica.answers(&[("go.example/", "404")]);
}

#[test]
fn pages_cover_each_link_once_and_mistakes_are_named() {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO links (alias, primary_url) SELECT 'l' || n, '/x' FROM generate_series(10, 19) n");
    let replica = with_api(&postgres, &[]);
    let (mut sources, mut path) = (Vec::new(), Some("/links?limit=5".to_owned()));
    while let Some(next) = path {
        let (_, page) = call(&replica, "GET", &next, Value::Null);
        sources.extend(page["items"].as_array().unwrap().iter().map(|it| it["source"].clone()));
        path = page["next_cursor"].as_str().map(|cursor| format!("/links?limit=5&cursor={cursor}"));
    }
    assert_eq!(sources, Vec::from_iter((10..20).map(|n| json!(format!("/l{n}")))));
    for (body, status, detail) in [
        (json!({"source": "l10", "target": "/y"}), 409, "already a link"),
        (json!({"target": "/y", "expires": "2030-01-01"}), 400, "not a field"),
        (json!({"target": "/y", "one_time": "yes"}), 400, "one_time takes"),
        (json!({"target": "nowhere"}), 422, "neither a URL nor a path"),
    ] {
        let problem = call(&replica, "POST", "/links", body).1;
        assert!(
            problem["status"] == status && problem["detail"].as_str().unwrap().contains(detail),
            "{problem}"
        );
    }
    let (_, locked) = call(
        &replica,
        "POST",
        "/links",
        json!({"source": "p", "target": "/y", "password": "open sesame"}),
    );
    assert!(!locked.to_string().contains("argon2") && replica.get("/p").status == 200);
    assert_eq!(
        call(&replica, "PATCH", "/links/l10", json!({"password_hash": locked["password_hash"]})).0,
        422
    );
    call(&replica, "PATCH", "/links/p", json!({"password": null}));
    replica.answers(&[("/p", "302 /y")]);
}

#[test]
fn a_burst_of_calls_loses_none() {
    let postgres = Postgres::migrated();
    let replica = &with_api(&postgres, &[]);
    std::thread::scope(|scope| {
        for _ in 0..60 {
            scope.spawn(|| {
                assert_eq!(call(replica, "POST", "/links", json!({"target": "/x"})).0, 201)
            });
        }
    });
    assert_eq!(postgres.sql("SELECT count(*)::text FROM links"), ["60"]);
}

#[test]
fn the_cache_is_shown_by_worker_and_purged() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "a", "/b"]).ok();
    let replica = with_api(&postgres, &[]);
    let cores = || {
        call(&replica, "GET", "/cache?url=https://s.example/A%3Fu=1", Value::Null).1["cores"].take()
    };
    eventually("the shared tier has it", || cores()[3]["state"] == "fresh");
    assert_eq!(cores()[3]["worker"], 3);
    for purge in ["/cache?url=/a", "/cache"] {
        replica.answers(&[("/a", "302 /b")]);
        comes_to_cache(&replica, "/a", |core| core["state"] == "fresh");
        let held = &cores()[0];
        assert!(held["state"] == "fresh" && held["weight_bytes"].as_u64() > Some(20), "{held}");
        let before = replica.metric("invalidations");
        assert_eq!(call(&replica, "DELETE", purge, Value::Null).0, 204);
        assert_eq!(replica.metric("invalidations"), before + 1.0);
    }
}

#[test]
fn schemathesis_finds_no_failure() {
    let postgres = Postgres::migrated();
    let replica =
        with_api(&postgres, &["--dns-server", "127.0.0.1:9", "--trusted-proxy", "127.0.0.1"]);
    // Schemathesis also sends wrong keys, and expects 401. From one address they would soon get 429.
    let hooks = r#"
import itertools, requests
send, numbers = requests.Session.send, itertools.count()
def send_from_new_address(session, request, **options):
    request.headers["X-Forwarded-For"] = f"2001:db8:{next(numbers) % 65536:x}::1"
    return send(session, request, **options)
requests.Session.send = send_from_new_address
"#;
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("hooks.py"), hooks).unwrap();
    // The OpenAPI document gives only types. A value of the right type may still not be a valid
    // URL, time or hostname, so the API may refuse it.
    let config =
        r#"checks.positive_data_acceptance.expected-statuses = ["2xx", "404", "409", "422"]"#;
    std::fs::write(directory.path().join("schemathesis.toml"), config).unwrap();
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/schemathesis/bin/schemathesis"))
            .args([
                "run",
                &format!("http://{}/api/v1/openapi.json", replica.admin),
                "--checks",
                "all",
                "--seed",
                "1",
            ])
            .args([
                "--max-examples",
                "15",
                "--no-color",
                "-H",
                &format!("Authorization: Bearer {TOKEN}"),
            ])
            .env("SCHEMATHESIS_HOOKS", "hooks")
            // This health check is about Schemathesis's own generator of paths, not about the API.
            .arg("--suppress-health-check=filter_too_much")
            .current_dir(directory.path())
            .output()
            .expect("schemathesis is missing; tests/run installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
