//! Who made a key, when it was used, and what revoking it takes along.

use serde_json::{Value, json};

use super::{api, works};
use crate::{
    console::{Session, new_key, tab::Tab, two_customers},
    database::api::{TOKEN, with_api},
    support::{Daemon, Postgres, Response, eventually},
};

fn try_to_make(replica: &Daemon, maker: &str, name: &str) -> Response {
    api(replica, maker, "POST /keys", &[], &json!({"name": name, "role": "admin"}).to_string())
}

fn parsed(response: &Response) -> Value {
    serde_json::from_str(&response.body).unwrap()
}

/// Makes each key with the one before it, and returns their secrets.
fn chain<const N: usize>(replica: &Daemon, maker: &str, names: [&str; N]) -> [String; N] {
    let mut maker = maker.to_owned();
    names.map(|name| {
        let made = try_to_make(replica, &maker, name);
        maker = parsed(&made)["secret"].as_str().expect(&made.body).into();
        maker.clone()
    })
}

fn makers(postgres: &Postgres) -> Vec<String> {
    let keys = postgres.hopd(&["key", "list", "--json"]).json();
    let line =
        |it: &Value| [&it["name"], &it["made_by"]].map(|it| it.as_str().unwrap()).join(" by ");
    keys.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn revoking_takes_the_keys_made_with_it_and_their_sessions() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let boss = new_key(&postgres, "boss --role admin --expires-in 1h");
    let [spare, deep] = chain(&replica, &boss, ["spare", "deep"]);
    let [other, _, _] = chain(&replica, TOKEN, ["x", "y", "z"]);
    assert_eq!(
        makers(&postgres)[..4],
        ["boss by role postgres", "deep by key spare", "spare by key boss", "x by admin token"]
    );
    let expiries = "SELECT count(DISTINCT expires_at), count(expires_at) FROM api_keys HAVING count(expires_at) = 3";
    assert_eq!(postgres.sql(expiries), ["1"]);
    let session = Session::sign_in(&replica, &deep);
    assert!(session.get("/keys").body.contains("Made by key spare"));

    let said = postgres.hopd(&["key", "rm", "boss"]).ok();
    assert_eq!(said, "revoked boss\nrevoked deep\nrevoked spare\n");
    assert_eq!(
        [&boss, &spare, &deep, &other].map(|it| works(&replica, it)),
        [false, false, false, true]
    );
    assert!(!session.is_signed_in());

    let revoked = parsed(&api(&replica, TOKEN, "DELETE /keys/x", &[], ""));
    assert_eq!([0, 1].map(|at| &revoked["also_revoked"][at]["name"]), ["y", "z"]);
    assert!(makers(&postgres).is_empty());
}

#[test]
fn kept_keys_pass_to_the_makers_maker() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let [a, .., last] = chain(&replica, TOKEN, ["a", "b", "c", "d", "e"]);
    let answer = parsed(&api(&replica, &a, "DELETE /keys/b?keep_made=true", &[], ""));
    assert_eq!((&answer["kept"][0]["name"], &answer["also_revoked"]), (&json!("c"), &json!([])));
    assert_eq!(postgres.hopd(&["key", "rm", "c", "--keep-made"]).ok(), "revoked c\nkept d\n");
    let session = Session::sign_in(&replica, TOKEN);
    assert!(session.get("/keys").body.contains("name=\"keep_made\""));
    assert_eq!(session.post("/keys/revoke", &[("id", "d"), ("keep_made", "on")]).status, 303);
    assert_eq!(makers(&postgres), ["a by admin token", "e by key a"]);
    assert!(works(&replica, &last));

    let notice = session.post("/keys/revoke", &[("id", "a")]);
    assert!(notice.header("set-cookie").unwrap().contains("Also%20revoked%3A%20e"), "{notice:?}");
    assert!(!works(&replica, &last));
}

#[test]
fn a_browser_offers_to_keep_the_made_keys() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    chain(&replica, TOKEN, ["a", "b", "c"]);
    let tab = Tab::signed_in(replica.admin, TOKEN);
    tab.open("/keys").is_accessible().click("[name=keep_made]");
    tab.press_and_confirm("[aria-label='Revoke a']").shows("are kept");
    tab.press_and_confirm("[aria-label='Revoke b']").shows("Also revoked: c").shows("No keys yet");
}

#[test]
fn a_tenant_cannot_put_a_spare_key_out_of_reach() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let tenant = new_key(&postgres, "tenant --role admin --domain own.example");
    let [spare, deep] = chain(&replica, &tenant, ["spare", "deep"]);
    for caller in [&tenant, &spare, &deep] {
        assert_eq!(
            api(&replica, caller, "DELETE /keys/tenant?keep_made=true", &[], "").status,
            403
        );
    }
    assert_eq!(api(&replica, &tenant, "DELETE /keys/spare?keep_made=true", &[], "").status, 200);
    postgres.hopd(&["key", "rm", "tenant"]).ok();
    assert!(makers(&postgres).is_empty());
}

#[test]
fn a_key_that_is_being_made_does_not_escape_a_revocation_or_an_erasure() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    for (domain, ending) in [
        ("own.example", &["key", "rm", "boss"][..]),
        ("rival.example", &["domain", "erase", "rival.example", "--yes"]),
    ] {
        let boss = new_key(&postgres, &format!("boss --role admin --domain {domain}"));
        let [spare] = chain(&replica, &boss, ["spare"]);
        std::thread::scope(|threads| {
            for thread in 0..3 {
                let (replica, spare) = (&replica, &spare);
                threads.spawn(move || {
                    (0..).find(|n| {
                        try_to_make(replica, spare, &format!("{thread}-{n}")).status != 201
                    })
                });
            }
            eventually("keys are being made", || postgres.sql("SELECT id FROM api_keys").len() > 5);
            postgres.hopd(ending).ok();
        });
        assert!(makers(&postgres).is_empty(), "{ending:?}");
    }
}

#[test]
fn a_replayed_call_brings_no_revoked_key_back() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let boss = new_key(&postgres, "boss --role admin");
    let make = || {
        let body = r#"{"name": "spare", "role": "admin"}"#;
        api(&replica, &boss, "POST /keys", &["Idempotency-Key: 1"], body)
    };
    let first = make();
    postgres.hopd(&["key", "rm", "spare"]).ok();
    assert_eq!(make().body, first.body);
    assert!(!works(&replica, parsed(&first)["secret"].as_str().unwrap()));
    postgres.hopd(&["key", "rm", "boss"]).ok();
    assert_eq!(make().status, 401);
}

#[test]
fn a_use_is_recorded_without_a_lock_or_a_write_for_each_call() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let [key, other] = ["a", "b"].map(|it| new_key(&postgres, &format!("{it} --role viewer")));
    let was_used = |at: usize| {
        postgres.hopd(&["key", "list", "--json"]).json()[at]["last_used_at"].is_string()
    };
    assert!(!was_used(0));
    let locked = postgres.begin("LOCK api_keys IN EXCLUSIVE MODE");
    assert!(works(&replica, &key));
    drop(locked);
    eventually("its use is recorded", || works(&replica, &key) && was_used(0));

    // Uses are written in order, so the second key's shows that nothing is left of the first's.
    let version = || postgres.sql("SELECT xmin FROM api_keys WHERE name = 'a'");
    let session = Session::sign_in(&replica, &other);
    eventually("a sign-in is recorded", || was_used(1));
    let before = version();
    assert!((0..20).all(|_| works(&replica, &key)));
    postgres.sql("UPDATE api_keys SET last_used_at = NULL WHERE name = 'b'");
    eventually("a session's use is recorded", || session.is_signed_in() && was_used(1));
    assert_eq!(version(), before);
}

#[test]
fn names_domains_and_a_tenants_keys_have_limits() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    assert_eq!(
        [64, 65].map(|len| try_to_make(&replica, TOKEN, &"é".repeat(len)).status),
        [201, 422]
    );
    let body = json!({"name": "wide", "role": "viewer", "domains": vec!["own.example"; 1001]});
    assert!(
        api(&replica, TOKEN, "POST /keys", &[], &body.to_string()).body.contains("more than 1000")
    );

    let [own, rival] = ["own", "rival"]
        .map(|it| new_key(&postgres, &format!("{it} --role admin --domain {it}.example")));
    postgres.sql(
        "INSERT INTO api_keys (name, role, domains, secret_hash, maker_id)
         SELECT n, role, domains, int4send(n), id FROM api_keys, generate_series(1, 1000) n WHERE name = 'own'",
    );
    assert_eq!([&own, &rival].map(|it| try_to_make(&replica, it, "more").status), [409, 201]);
}
