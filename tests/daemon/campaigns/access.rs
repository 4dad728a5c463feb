//! Keys, their roles and their domains.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{click, column, get, get_as, json_of, run, send, two_customers};
use crate::{
    database::api::{TOKEN, with_api},
    support::{Certificates, Client, Hopd, eventually},
};

const ROLES: [&str; 3] = ["viewer", "editor", "admin"];

/// Each operation with the least role that it needs, a call, and the call's status on a domain of
/// the key and on another. `HOST` stands for the domain, and `N` for a number that differs between callers.
const CALLS: &[(&str, &str, &str, &str, [u16; 2])] = &[
    ("getContract", "viewer", "GET /openapi.json", "", [200, 200]),
    ("listLinks", "viewer", "GET /links?host=HOST", "", [200, 422]),
    ("listLinks", "viewer", "GET /links?search=example&tag=sale", "", [200, 200]),
    ("getLink", "viewer", "GET /links/a?host=HOST", "", [200, 404]),
    ("getHistory", "viewer", "GET /links/a/history?host=HOST", "", [200, 404]),
    ("getQrCode", "viewer", "GET /links/a/qr?host=HOST", "", [200, 404]),
    ("getStats", "viewer", "GET /stats?host=HOST", "", [200, 422]),
    ("getStats", "viewer", "GET /stats?source=https://HOST/a", "", [200, 404]),
    ("getStats", "viewer", "GET /stats?source=https://HOST/deleted", "", [200, 404]),
    ("getStats", "viewer", "GET /stats?by=link&tag=sale", "", [200, 200]),
    ("getStats", "viewer", "GET /stats?by=utm_source", "", [200, 200]),
    ("followClicks", "viewer", "GET /clicks", "", [200, 200]),
    ("listDomains", "viewer", "GET /domains", "", [200, 200]),
    ("getDomain", "viewer", "GET /domains/HOST", "", [200, 404]),
    ("listCertificates", "viewer", "GET /certificates", "", [200, 200]),
    ("inspectCache", "viewer", "GET /cache?url=https://HOST/a", "", [403, 403]),
    ("purgeCache", "editor", "DELETE /cache?url=https://HOST/a", "", [403, 403]),
    (
        "addLink",
        "editor",
        "POST /links",
        r#"{"source": "https://HOST/newN", "target": "/"}"#,
        [201, 422],
    ),
    ("addLink", "editor", "POST /links?host=HOST", r#"{"target": "/"}"#, [201, 422]),
    ("setLink", "editor", "PATCH /links/a?host=HOST", r#"{"title": "N"}"#, [200, 404]),
    (
        "setLink",
        "editor",
        "PATCH /links/a?host=own.example",
        r#"{"source": "https://HOST/a"}"#,
        [200, 422],
    ),
    ("removeLink", "editor", "DELETE /links/a?host=HOST", "", [204, 404]),
    ("restoreLink", "editor", "POST /links/a/restore?host=HOST", "", [200, 404]),
    (
        "addLinks",
        "editor",
        "POST /bulk/links?host=HOST",
        r#"{"links": [{"target": "/", "tags": ["bulk"]}]}"#,
        [201, 422],
    ),
    ("setLinks", "editor", "PATCH /bulk/links?host=HOST&tag=bulk", r#"{"title": "x"}"#, [200, 422]),
    ("setLinks", "editor", "PATCH /bulk/links?tag=sale", r#"{"title": "all of N"}"#, [200, 200]),
    ("removeLinks", "editor", "DELETE /bulk/links?host=HOST&tag=bulk", "", [200, 422]),
    ("removeLinks", "editor", "DELETE /bulk/links?tag=old", "", [200, 200]),
    ("listKeys", "admin", "GET /keys", "", [200, 200]),
    (
        "addKey",
        "admin",
        "POST /keys",
        r#"{"name": "kN-for-HOST", "role": "admin", "domains": ["HOST"]}"#,
        [201, 422],
    ),
    ("removeKey", "admin", "DELETE /keys/N-of-HOST", "", [204, 404]),
    ("setDomain", "admin", "PATCH /domains/HOST", r#"{"root_target": "/N"}"#, [200, 404]),
    ("removeDomain", "admin", "DELETE /domains/HOST", "", [204, 404]),
    ("addDomain", "admin", "POST /domains", r#"{"domain": "HOST"}"#, [201, 403]),
    ("verifyDomain", "admin", "POST /domains/HOST/verify?force=true", "", [403, 404]),
];

#[test]
fn every_route_keeps_every_role_to_its_own_domains() {
    let (postgres, certificates) = (two_customers(), Certificates::for_names(&["rival.example"]));
    let hopd = postgres
        .replica()
        .file("tls/a.crt", certificates.certificate)
        .file("tls/a.key", certificates.key);
    let replica = hopd
        .env("HOPD_ADMIN_TOKEN", TOKEN)
        .args(["--tls-dir", "tls", "--tls-listen", "127.0.0.1:0"])
        .start();
    for (name, clicks) in [("own", 1), ("rival", 3)] {
        let host = format!("{name}.example");
        for (alias, tag) in [("a", "sale"), ("deleted", "sale"), ("b", "old")] {
            run(
                &postgres,
                &format!("link add https://{host}/{alias} https://{host}/page --tag {tag}"),
            );
        }
        replica.comes_to_answer(&format!("{host}/none"), "404");
        for alias in ["a", "deleted"] {
            click(&replica, &vec![format!("{host}/{alias}?utm_source={name}").as_str(); clicks]);
        }
        run(&postgres, &format!("link rm https://{host}/deleted"));
        (0..6).for_each(|n| {
            _ = run(&postgres, &format!("key add {n}-of-{host} --role viewer --domain {host}"))
        });
    }
    let contract = get(&replica, "/openapi.json");
    let operations = contract["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|it| it.as_object().unwrap().values());
    assert_eq!(
        BTreeSet::from_iter(operations.filter_map(|it| it["operationId"].as_str())),
        CALLS.iter().map(|it| it.0).collect(),
        "every operation needs a row in CALLS"
    );
    assert!(get(&replica, "/certificates").to_string().contains("rival"));

    let rivals_rows = || {
        postgres.sql("SELECT l::text || d::text FROM links l JOIN domains d ON d.id = domain_id WHERE hostname LIKE 'rival%' ORDER BY 1")
    };
    let before = rivals_rows();
    for (number, (is_limited, role)) in
        [true, false].into_iter().flat_map(|it| ROLES.map(|role| (it, role))).enumerate()
    {
        if !is_limited && role == "viewer" {
            assert_eq!(rivals_rows(), before);
        }
        let limit = if is_limited { " --domain own.example" } else { "" };
        let secret = run(&postgres, &format!("key add caller{number} --role {role}{limit}"));
        for &(_, needed, line, body, [own, other]) in CALLS {
            let call = |host: &str| {
                let fill =
                    |text: &str| text.replace('N', &number.to_string()).replace("HOST", host);
                let response = send(&replica, &secret, &fill(line), &[], &fill(body));
                (response.status, response.body)
            };
            let rank = |role| ROLES.iter().position(|it| *it == role);
            let [own, other] = match (rank(role) >= rank(needed), is_limited) {
                (false, _) => [403, 403],
                (true, true) => [own, other],
                (true, false) if own == 403 => {
                    [if line.starts_with("DELETE") { 204 } else { 200 }; 2]
                }
                (true, false) => [own; 2],
            };
            let (status, answer) = call("own.example");
            assert_eq!(status, own, "{role}{limit}: {line}: {answer}");
            if is_limited {
                assert!(!answer.contains("rival"), "{role}: {line}: {answer}");
                let [(status, hidden), (_, absent)] = ["rival.example", "absent.example"].map(call);
                assert_eq!(status, other, "{role}: {line}: {hidden}");
                assert!(
                    status < 400 || hidden.replace("rival", "absent") == absent,
                    "{hidden} {absent}"
                );
            }
        }
        run(&postgres, "domain verify own.example --force");
        if is_limited {
            let report = get_as(&replica, &secret, "/stats?tag=sale");
            assert_eq!([&get_as(&replica, &secret, "/stats")["clicks"], &report["clicks"]], [2, 2]);
            assert_eq!(get_as(&replica, &secret, "/clicks")["items"].as_array().unwrap().len(), 2);
        }
    }
}

#[test]
fn a_link_that_moves_away_takes_its_history_and_clicks_along() {
    let postgres = two_customers();
    run(&postgres, "link add https://own.example/a /mine");
    let replica = with_api(&postgres, &[]);
    let [own, rival] = ["own", "rival"]
        .map(|it| run(&postgres, &format!("key add {it} --role editor --domain {it}.example")));
    click(&replica, &["own.example/a"]);
    run(
        &postgres,
        "link set https://own.example/a --source https://rival.example/b --target /theirs",
    );
    for line in [
        "GET /links/a/history?host=own.example",
        "POST /links/a/restore?host=own.example&version=1",
        "GET /stats?source=https://own.example/a",
    ] {
        assert_eq!(send(&replica, &own, line, &[], "").status, 404, "{line}");
    }
    assert_eq!(get_as(&replica, &own, "/stats")["clicks"], 0);
    for path in ["/links/b/history?host=rival.example", "/stats", "/clicks"] {
        let answer = get_as(&replica, &rival, path).to_string();
        assert!(
            answer.contains("rival.example/b")
                && !answer.contains("own.")
                && !answer.contains("mine"),
            "{answer}"
        );
    }
}

#[test]
fn a_key_stops_at_once_on_every_replica_and_makes_none_that_outranks_it() {
    let postgres = two_customers();
    let replicas = [0, 1].map(|_| postgres.replica().start());
    let secret = run(&postgres, "key add boss --role admin --domain own.example --expires-in 1h");
    assert!(
        !postgres
            .sql("SELECT schema_to_xml('public', true, false, '')")
            .concat()
            .contains(&secret[5..])
    );
    let body = json!({"name": "child", "role": "admin", "expires_in": "9y"}).to_string();
    let child: Value =
        serde_json::from_str(&send(&replicas[0], &secret, "POST /keys", &[], &body).body).unwrap();
    let listed = json_of(&postgres, "key list");
    assert_eq!(
        (column(&listed, "name"), column(&listed, "secret")),
        ("boss child".into(), "null null".into())
    );
    assert_eq!(
        [&child["domains"], &child["expires_at"]],
        [&json!(["own.example"]), &listed[0]["expires_at"]]
    );

    let statuses =
        |secret: &str| replicas.each_ref().map(|it| send(it, secret, "GET /links", &[], "").status);
    assert_eq!(statuses(&secret), [200, 200]);
    run(&postgres, "key rm boss --keep-made");
    assert_eq!(statuses(&secret), [401, 401]);
    postgres.sql("UPDATE api_keys SET expires_at = now()");
    assert_eq!(statuses(child["secret"].as_str().unwrap()), [401, 401]);
    postgres.hopd(&["key", "add", "child", "--role", "viewer"]).fails_saying("already a key");
    postgres
        .hopd(&["key", "add", "x", "--role", "viewer", "--domain", "typo.example"])
        .fails_saying("not a domain");
}

#[test]
fn an_exposed_listener_names_nothing_without_a_key_for_all_domains() {
    let postgres = two_customers();
    let replica = postgres
        .replica()
        .env("HOPD_ADMIN_TOKEN", TOKEN)
        .env("HOPD_ADMIN_LISTEN", "0.0.0.0:0")
        .start();
    replica.comes_to_answer("rival.example/secret-path", "404");
    let admin = ([127, 0, 0, 1], replica.admin.port()).into();
    let names_it = |path, secret: &str| {
        let body = Client::connect(admin)
            .request("GET", path, &[&format!("Authorization: Bearer {secret}")], "")
            .body;
        body.contains("secret-path") || body.contains("rival")
    };
    eventually("the path is counted", || names_it("/status", TOKEN));
    let [limited, viewer] = ["a --domain own.example", "b"]
        .map(|it| run(&postgres, &format!("key add {it} --role viewer")));
    assert_eq!(["", &limited, &viewer].map(|it| names_it("/status", it)), [false, false, true]);
    assert!(!names_it("/metrics", ""));
    let status = || Hopd::call(["status", "--admin-listen", &admin.to_string()]);
    assert!(status().run().stderr.contains("need a key"));
    assert!(status().env("HOPD_ADMIN_TOKEN", &viewer).run().ok().contains("secret-path"));
}
