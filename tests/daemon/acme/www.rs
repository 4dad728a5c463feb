//! Certificates for `www.` before a name.

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Pebble, comes_to_list, listed, parking};
use crate::support::{Hopd, Postgres, free_port};

const LINKS: &str = "https://s.example/a,/1\nhttps://far.example/a,/2";

#[test]
fn a_served_www_name_gets_a_certificate_if_it_has_the_bare_names_addresses() {
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    pebble.set_dead("www.far.example", true);
    let hopd = parking(&["pattern.example"])
        .links("links.csv", LINKS)
        .links("nginx.conf", "server { server_name rules.example; return 301 /3; }")
        .args(["--https-redirect", "--acme-host", "any.example"]);
    let daemon = pebble.validating(hopd, state.path()).start();
    for name in
        ["www.s.example", "www.any.example", "far.example", "pattern.example", "rules.example"]
    {
        pebble.comes_to_serve(&daemon, name);
    }
    daemon.comes_to_log("has other addresses");
    for name in ["www.far.example", "www.pattern.example", "www.rules.example"] {
        assert_eq!(listed(&daemon, name), Value::Null);
    }
    daemon.answers(&[
        ("WWW.s.example/a", "308 https://WWW.s.example/a"),
        ("www.far.example/a", "302 /2"),
    ]);

    pebble.set_dead("www.far.example", false);
    daemon.signal(Signal::HUP);
    pebble.comes_to_serve(&daemon, "www.far.example");
    daemon.answers(&[("www.far.example/a", "308 https://www.far.example/a")]);
    pebble.set_dead("www.s.example", true);
    daemon.signal(Signal::HUP);
    comes_to_list(&daemon, "www.s.example", "status", "unused");
    assert_eq!(pebble.orders(), 8);
}

#[test]
fn a_www_name_is_renewed_while_dns_is_down_but_not_with_no_acme_www() {
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let hopd = || pebble.validating(Hopd::new().links("links.csv", LINKS), state.path());
    pebble.comes_to_serve(&hopd().start(), "www.s.example");
    let daemon = hopd().env("HOPD_DNS_SERVER", &format!("127.0.0.1:{}", free_port())).start();
    daemon.comes_to_log("cannot look up a www. name");
    assert!(
        comes_to_list(&daemon, "www.s.example", "status", "active")["next_order_at"].is_string()
    );
    drop(daemon);
    let daemon = hopd().args(["--no-acme-www"]).start();
    assert_eq!(listed(&daemon, "www.s.example")["status"], "unused");
}

#[test]
fn a_domains_www_name_has_a_certificate_until_the_domain_is_erased() {
    let (pebble, postgres, state) = (Pebble::new(), Postgres::migrated(), TempDir::new().unwrap());
    postgres.sql(
        "INSERT INTO domains (hostname, verified_at) VALUES ('a.example', now()), ('b.example', now()), ('www.b.example', NULL)",
    );
    let replica = pebble.validating(postgres.replica(), state.path()).start();
    for name in ["www.a.example", "a.example", "b.example"] {
        pebble.comes_to_serve(&replica, name);
    }
    assert_eq!(listed(&replica, "www.b.example"), Value::Null, "it is a domain, and unverified");
    postgres.hopd(&["domain", "verify", "www.b.example", "--force"]).ok();
    pebble.comes_to_serve(&replica, "www.b.example");
    for name in ["a.example", "b.example"] {
        postgres.hopd(&["domain", "erase", name, "--yes"]).ok();
    }
    let kept = postgres.sql("SELECT name FROM hopd_acme WHERE record LIKE '%CERTIFICATE%'");
    assert_eq!(kept, ["www.b.example"]);
}
