//! Who may see and do what.

use std::collections::BTreeSet;

use regex::Regex;

use super::{Session, hidden, new_key, two_customers};
use crate::{
    database::api::{TOKEN, with_api},
    support::{BROWSER, Hopd, eventually},
};

/// Each route, with the least role that may use it. `all` is any role, with all domains.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET", "/links", "viewer"),
    ("GET", "/link", "viewer"),
    ("GET", "/link/qr", "viewer"),
    ("GET", "/link/history", "viewer"),
    ("GET", "/reports", "viewer"),
    ("GET", "/domains", "viewer"),
    ("GET", "/domain", "viewer"),
    ("POST", "/links", "editor"),
    ("GET", "/links/new", "editor"),
    ("POST", "/links/new", "editor"),
    ("POST", "/link", "editor"),
    ("POST", "/link/delete", "editor"),
    ("POST", "/link/restore", "editor"),
    ("GET", "/upload", "editor"),
    ("POST", "/upload", "editor"),
    ("POST", "/upload/confirm", "editor"),
    ("GET", "/upload/result", "editor"),
    ("POST", "/domains", "admin"),
    ("POST", "/domain", "admin"),
    ("POST", "/domain/verify", "admin"),
    ("POST", "/domain/remove", "admin"),
    ("GET", "/keys", "admin"),
    ("POST", "/keys", "admin"),
    ("POST", "/keys/revoke", "admin"),
    ("GET", "/health", "all"),
    ("GET", "/explain", "all"),
    ("GET", "/check", "all"),
];

#[test]
fn every_route_keeps_a_key_to_its_role_and_its_domain() {
    let source = include_str!("../../../src/admin/console/mod.rs");
    let route = Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let listed = ROUTES.iter().map(|it| it.1).chain(["/", "/sign-in", "/sign-out"]);
    assert_eq!(
        BTreeSet::from_iter(route.captures_iter(source).map(|it| it.extract::<1>().1[0])),
        BTreeSet::from_iter(listed)
    );

    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    replica.visit("rival.example/a", &[BROWSER]);
    eventually("the click is stored", || replica.metric("clicks_stored_total") == 1.0);
    new_key(&postgres, "classified --role viewer --domain rival.example");
    let key_id = postgres.sql("SELECT id FROM api_keys").remove(0);
    let state = || {
        postgres.sql("SELECT l::text FROM links l UNION ALL SELECT d::text FROM domains d UNION ALL SELECT name FROM api_keys WHERE name = 'classified'")
    };
    let (before, link, host) = (state(), "https://rival.example/a", "rival.example");
    let on_the_rival = [
        ("link", link),
        ("source", link),
        ("url", link),
        ("host", host),
        ("name", host),
        ("domain", host),
        ("typed_name", host),
        ("id", &key_id),
        ("role", "admin"),
        ("force", "on"),
        ("all", "on"),
        ("action", "expire"),
        ("target", "/x"),
        ("newest", "1"),
        ("version", "1"),
    ];
    let use_route = |session: &Session, method, path: &str, fields| match method {
        "GET" => session.get(&format!("{path}?{}", super::encoded(fields))),
        _ => session.post(path, fields),
    };
    let roles = ["viewer", "editor", "admin", "all"];
    for (rank, role) in roles[..3].iter().enumerate() {
        let session = Session::sign_in(
            &replica,
            &new_key(&postgres, &format!("{role} --role {role} --domain own.example")),
        );
        for &(method, path, needed) in ROUTES {
            for fields in [&on_the_rival[..], &[]] {
                let page = use_route(&session, method, path, fields);
                assert_eq!(
                    page.body.contains("Your key may not do this"),
                    !roles[..=rank].contains(&needed),
                    "{role} {method} {path}"
                );
                assert!(
                    page.status < 500 && !page.body.contains("classified"),
                    "{role} {method} {path}: {}",
                    page.body
                );
                assert!(
                    !fields.is_empty() || !page.body.contains("rival"),
                    "{role} {method} {path}"
                );
            }
        }
    }
    for &(method, path, _) in ROUTES {
        let page = use_route(&Session::anonymous(&replica), method, path, &on_the_rival);
        let heading = if method == "GET" { "<h1>Sign in" } else { "<h1>Your session has ended" };
        assert!(page.body.contains(heading), "{method} {path}");
        assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    }
    assert_eq!(state(), before);
}

#[test]
fn a_session_works_on_every_replica_until_it_or_its_key_ends() {
    let postgres = two_customers();
    let replicas = [(); 2].map(|()| with_api(&postgres, &[]));
    let key = new_key(&postgres, "k --role editor");
    let elsewhere =
        |key| Session { address: replicas[1].admin, ..Session::sign_in(&replicas[0], key) };
    assert!(elsewhere(TOKEN).is_signed_in());
    let other_token = Hopd::new()
        .links("l.csv", "a,/b")
        .env("HOPD_ADMIN_TOKEN", "another-token-of-enough-length")
        .start();
    assert!(!Session { address: other_token.admin, ..elsewhere(TOKEN) }.is_signed_in());

    let (first, second) = (Session::sign_in(&replicas[0], &key), elsewhere(&key));
    assert!(!first.cookie.contains(&key[5..]));
    let preview = first.upload("l.csv", "target\n/unnamed\n");
    let confirm = || {
        Session { address: replicas[1].admin, ..first.clone() }
            .post("/upload/confirm", &[("id", hidden(&preview, "id")), ("name", "l.csv")])
    };
    assert_eq!(
        second.post("/upload/confirm", &[("id", hidden(&preview, "id")), ("name", "l.csv")]).status,
        410
    );
    assert_eq!([confirm().status, confirm().status], [200, 410]);
    first.post("/sign-out", &[]);
    assert_eq!([first.is_signed_in(), second.is_signed_in()], [false, true]);

    for sql in
        ["UPDATE console_sessions SET expires_at = now()", "UPDATE api_keys SET expires_at = now()"]
    {
        let session = elsewhere(&key);
        assert!(session.is_signed_in());
        postgres.sql(sql);
        assert!(!session.is_signed_in(), "{sql}");
    }
}

#[test]
fn a_form_from_another_site_changes_nothing() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    for (path, body) in [
        ("/link/delete", "link=https://own.example/a".into()),
        ("/sign-in", format!("key={TOKEN}")),
    ] {
        for headers in [
            &[][..],
            &["Origin: null"],
            &["Origin: http://s.example:81"],
            &["Origin: http://s.example.evil.example"],
            &["Origin: http://s.example", "Sec-Fetch-Site: same-site"],
            &["Sec-Fetch-Site: cross-site"],
        ] {
            let headers = [headers, &["Content-Type: application/x-www-form-urlencoded"]].concat();
            assert_eq!(session.send("POST", path, &headers, &body).status, 403, "{headers:?}");
        }
    }
    assert_eq!(session.get("/link/delete?link=https://own.example/a").status, 405);
    assert_eq!(session.get("/api/v1/links").status, 401);
    replica.answers(&[("own.example/a", "302 /ours")]);
}

#[test]
fn signing_in_leads_to_no_other_site_and_wrong_keys_run_out() {
    let daemon = Hopd::new().links("l.csv", "a,/b").env("HOPD_ADMIN_TOKEN", TOKEN).start();
    let sign_in =
        |key, next| Session::anonymous(&daemon).post("/sign-in", &[("key", key), ("next", next)]);
    for next in [
        "//evil.example",
        "/\\evil.example",
        "https://evil.example",
        "/\t/evil.example",
        "/a\r\nX: y",
    ] {
        assert_eq!(sign_in(TOKEN, next).summary(), "303 /");
    }
    assert_eq!(sign_in(TOKEN, "/explain?url=a").summary(), "303 /explain?url=a");
    assert_eq!((0..30).position(|_| sign_in("wrong", "/").status == 429), Some(10));
    assert_eq!(sign_in(TOKEN, "/").status, 429);
}

#[test]
fn in_an_outage_the_admin_token_works_and_a_stranger_learns_no_address() {
    let mut postgres = two_customers();
    let (replica, key) = (with_api(&postgres, &[]), new_key(&postgres, "k --role admin"));
    let session = Session::sign_in(&replica, &key);
    postgres.kill();
    for page in [
        session.get("/health"),
        session.post("/link", &[]),
        session.post("/sign-in", &[("key", "hopd_wrong")]),
        session.send("GET", "/api/v1/links", &["Authorization: Bearer hopd_wrong"], ""),
    ] {
        assert!(
            page.status == 503
                && page.body.contains("cannot be checked")
                && !page.body.contains("127.0.0.1"),
            "{page:?}"
        );
    }
    assert_eq!(session.post("/sign-out", &[]).status, 303);
    assert_eq!(Session::sign_in(&replica, TOKEN).get("/health").status, 200);
}
