//! The one limit on wrong keys.

use super::api;
use crate::{
    console::{Session, new_key, two_customers},
    database::api::{TOKEN, with_api},
    support::{Client, Daemon, Hopd, eventually},
};

/// As long as a key's secret.
const REVOKED: &str = "hopd_0123456789012345678901234567890123456789012";

fn call_from(replica: &Daemon, address: &str, secret: &str) -> u16 {
    api(replica, secret, "GET /links", &[&format!("X-Forwarded-For: {address}")], "").status
}

fn sign_in_from(replica: &Daemon, address: &str, secret: &str) -> u16 {
    let headers = [
        "Origin: http://s.example",
        "Content-Type: application/x-www-form-urlencoded",
        &format!("X-Forwarded-For: {address}"),
    ];
    Session::anonymous(replica).send("POST", "/sign-in", &headers, &format!("key={secret}")).status
}

#[test]
fn the_api_the_sign_in_and_the_status_share_one_limit_for_each_real_address() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &["--trusted-proxy", "127.0.0.1"]);
    let key = new_key(&postgres, "k --role viewer");
    for n in 0..3 {
        let from = format!("2001:db8::{n}");
        assert_eq!(call_from(&replica, &from, "wrong"), 401);
        assert_eq!(sign_in_from(&replica, &from, "wrong"), 403);
        let headers = ["Authorization: Bearer wrong", &format!("X-Forwarded-For: {from}")];
        Client::connect(replica.admin).request("GET", "/status", &headers, "");
        assert_eq!([TOKEN, &key, ""].map(|it| call_from(&replica, &from, it)), [200, 200, 401]);
    }
    assert_eq!([(); 2].map(|()| call_from(&replica, "2001:db8::a", "wrong")), [401, 429]);
    let from = "192.0.2.9, 2001:db8::b";
    let refused = api(&replica, REVOKED, "GET /links", &[&format!("X-Forwarded-For: {from}")], "");
    assert!(refused.status == 429 && refused.header("retry-after").is_some(), "{refused:?}");
    // If the short token worked now, the limit would not keep it from being guessed.
    assert_eq!([TOKEN, &key].map(|it| call_from(&replica, from, it)), [429, 200]);
    assert_eq!(["wrong", TOKEN, &key].map(|it| sign_in_from(&replica, from, it)), [429, 429, 303]);
    for other in ["2001:db8:0:1::1", "192.0.2.9"] {
        assert_eq!(["wrong", TOKEN].map(|it| sign_in_from(&replica, other, it)), [403, 303]);
    }
}

#[test]
fn a_script_with_a_revoked_key_locks_nobody_out_and_cannot_choose_its_address() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let statuses =
        Vec::from_iter((0..30).map(|n| call_from(&replica, &format!("192.0.2.{n}"), REVOKED)));
    assert_eq!(statuses, [&[401; 10][..], &[429; 20]].concat());
    for secret in [TOKEN, &new_key(&postgres, "k --role viewer")] {
        assert_eq!([call_from, sign_in_from].map(|send| send(&replica, "::1", secret)), [200, 303]);
    }
}

#[test]
fn a_long_token_works_whatever_its_address_has_sent() {
    let token = "0123456789abcdef".repeat(4);
    let daemon = Hopd::new().links("l.csv", "a,/b").env("HOPD_ADMIN_TOKEN", &token).start();
    assert_eq!((0..20).position(|_| sign_in_from(&daemon, "::1", "wrong") == 429), Some(10));
    assert_eq!(sign_in_from(&daemon, "::1", &token), 303);
}

#[test]
fn keys_that_an_outage_leaves_unchecked_do_not_count() {
    let mut postgres = two_customers();
    let (replica, key) = (with_api(&postgres, &[]), new_key(&postgres, "k --role viewer"));
    postgres.kill();
    for _ in 0..12 {
        assert_eq!([call_from, sign_in_from].map(|send| send(&replica, "::1", &key)), [503, 503]);
    }
    assert_eq!(sign_in_from(&replica, "::1", TOKEN), 303);
    postgres.start();
    eventually("the key works again", || call_from(&replica, "::1", &key) == 200);
    assert_eq!(call_from(&replica, "::1", REVOKED), 401);
}
