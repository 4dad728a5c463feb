//! Which names get a certificate, by which challenge, and what the operator is shown.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Pebble, ask, comes_to_list, listed, parked, parking, pebble::handshake, record_path,
    seconds_until,
};
use crate::{
    support::{Certificates, Client, Hopd, eventually},
    tls::{curl, with_tls},
};

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

#[test]
fn http_01_is_answered_before_links_and_the_redirect_to_https() {
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let start = || {
        let hopd = parking(&["a.example"]).workers(4).env("HOPD_ADMIN_TOKEN", TOKEN);
        pebble
            .validating(hopd, state.path())
            .args(["--https-redirect", "--acme-host", "Bücher.example", "--no-acme-www"])
            .start()
    };
    let daemon = start();
    let first = pebble.comes_to_serve(&daemon, "a.example");
    pebble.comes_to_serve(&daemon, "xn--bcher-kva.example");
    assert!(pebble.logged("Attempting to validate w/ HTTP") >= 2);
    daemon.answers(&[("a.example/.well-known/acme-challenge/other", "301 /parked")]);

    let row = comes_to_list(&daemon, "a.example", "status", "active");
    assert_eq!((&row["source"], &row["error"]), (&json!("acme"), &Value::Null));
    assert_eq!((seconds_until(&row["expires_at"]) + 3600) / 86_400, 90);
    let nearest =
        daemon.metric("tls_expiry_timestamp_seconds") as i64 - jiff::Timestamp::now().as_second();
    assert!((nearest - seconds_until(&row["expires_at"])).abs() < 60);
    assert_eq!(
        ["tls_certificates", "acme_orders_total", "acme_failing"].map(|it| daemon.metric(it)),
        [2.0, 2.0, 0.0]
    );

    let api = |path: &str| {
        let bearer = format!("Authorization: Bearer {TOKEN}");
        Client::connect(daemon.admin).request("GET", path, &[&bearer], "").body
    };
    let page: Value = serde_json::from_str(&api("/api/v1/certificates?limit=1")).unwrap();
    assert_eq!(page["items"][0]["expires_at"], row["expires_at"]);
    let rest =
        api(&format!("/api/v1/certificates?cursor={}", page["next_cursor"].as_str().unwrap()));
    assert!(rest.contains("xn--bcher") && rest.matches("expires_at").count() == 1, "{rest}");
    let status = ask(&daemon, &["status"]).ok();
    assert!(
        status.lines().any(|it| it.starts_with("a.example") && it.contains("active")),
        "{status}"
    );
    for shown in [daemon.log(), rest, api("/status")] {
        assert!(!shown.contains("PRIVATE KEY") && !shown.contains("pkcs8"), "{shown}");
    }

    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for file in ["a.example", "@account"].map(|name| record_path(state.path(), name)) {
        assert_eq!([mode(&file), mode(file.parent().unwrap())], [0o600, 0o700]);
    }
    drop(daemon);
    assert_eq!(pebble.handshake(&start(), "a.example").unwrap(), first);
    assert_eq!(pebble.orders(), 2);
}

#[test]
fn tls_alpn_01_is_used_if_there_is_no_plain_listener_or_http_fails() {
    let pebble = Pebble::new();
    for (name, has_plain_listener, orders) in [("a.example", false, 1), ("b.example", true, 3)] {
        let mut hopd = pebble.client_of(parking(&[name]));
        if !has_plain_listener {
            hopd.command.env_remove("HOPD_LISTEN");
        }
        let daemon = hopd.args(["--tls-listen", &format!("127.0.0.1:{}", pebble.tls_port)]).start();
        pebble.comes_to_serve(&daemon, name);
        assert_eq!(pebble.orders(), orders);

        let mut validator = (*pebble.client).clone();
        validator.alpn_protocols = vec![b"acme-tls/1".into()];
        assert!(handshake(&validator, &daemon, name).is_err(), "no challenge is pending");
        validator.alpn_protocols.push(b"http/1.1".into());
        assert!(handshake(&validator, &daemon, name).is_ok());
    }
}

#[test]
fn names_follow_the_files_and_never_the_visitors() {
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let own = Certificates::for_names(&["*.own.example"]);
    let hopd = parking(&["a.example", "x.own.example", "192.0.2.1"])
        .file("tls/own.pem", own.certificate + &own.key)
        .args([
            "--no-acme-www",
            "--tls-dir",
            "tls",
            "--links",
            r#"{"path": "bulk.csv", "format": "cloudflare-bulk"}"#,
        ])
        .file("bulk.csv", "all.example/,https://new.example/,301,false,true,true,false");
    let daemon = pebble.validating(hopd, state.path()).start();
    pebble.comes_to_serve(&daemon, "a.example");
    pebble.comes_to_serve(&daemon, "all.example");
    assert_eq!(listed(&daemon, "x.own.example")["source"], "tls-dir");
    comes_to_list(&daemon, "*.all.example", "error", "--tls-dir");
    comes_to_list(&daemon, "192.0.2.1", "error", "--tls-dir");

    for number in 0..10_000 {
        assert!(pebble.handshake(&daemon, &format!("made-up-{number}.all.example")).is_err());
    }
    fs::write(daemon.path("_redirects"), parked(&["b.example"])).unwrap();
    pebble.comes_to_serve(&daemon, "b.example");
    assert_eq!(pebble.orders(), 3);
    assert_eq!(
        comes_to_list(&daemon, "a.example", "status", "unused")["next_order_at"],
        Value::Null
    );
    assert!(pebble.handshake(&daemon, "a.example").is_ok());
}

#[test]
fn an_authority_that_needs_external_account_binding_gets_it() {
    const KEY: &str = "a2V5LW9mLXRoZS1leHRlcm5hbC1hY2NvdW50LTAxMjM0NTY3ODk";
    let pebble = Pebble::with(
        json!({"externalAccountBindingRequired": true, "externalAccountMACKeys": {"id": KEY}}),
    );
    let state = TempDir::new().unwrap();
    let hopd = || pebble.validating(parking(&["a.example"]), state.path());
    comes_to_list(&hopd().start(), "a.example", "error", "externalAccountRequired");
    let daemon = hopd()
        .args(["--acme-eab-key-id", "id"])
        .env("HOPD_ACME_EAB_KEY", &format!("{KEY}="))
        .start();
    pebble.comes_to_serve(&daemon, "a.example");
    assert!(!daemon.log().contains(KEY));
}

#[test]
fn another_authoritys_certificate_is_served_until_it_is_replaced() {
    let (old, mut new, state) = (Pebble::new(), Pebble::new(), TempDir::new().unwrap());
    old.comes_to_serve(&old.validating(parking(&["a.example"]), state.path()).start(), "a.example");
    new.kill();
    let daemon = new.validating(parking(&["a.example"]), state.path()).start();
    assert!(old.handshake(&daemon, "a.example").is_ok());
    assert_eq!(comes_to_list(&daemon, "a.example", "error", "cannot reach")["status"], "active");
    new.start();
    new.comes_to_serve(&daemon, "a.example");
}

#[test]
fn certificates_in_the_directory_are_listed_with_their_expiry() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut expired = rcgen::CertificateParams::new(["old.example".into()]).unwrap();
    expired.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let pem = expired.self_signed(&key).unwrap().pem() + &key.serialize_pem();
    let daemon =
        parking(&["a.example"]).file("tls/old.pem", pem).args(["--tls-dir", "tls"]).start();
    let table = ask(&daemon, &["certificate", "list"]).ok();
    let rows =
        Vec::from_iter(table.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
    assert_eq!(rows[1..], ["old.example expired tls-dir 2020-01-01T00:00:00Z - -"]);
    assert_eq!(
        ["tls_expiry_timestamp_seconds", "tls_expiring"].map(|it| daemon.metric(it)),
        [1_577_836_800.0, 1.0]
    );

    fs::write(daemon.path("tls/new.pem"), {
        let new = Certificates::for_names(&["old.example"]);
        new.certificate + &new.key
    })
    .unwrap();
    fs::remove_file(daemon.path("tls/old.pem")).unwrap();
    eventually("nothing is expiring", || daemon.metric("tls_expiring") == 0.0);
}

#[test]
fn a_certificate_is_lapsing_in_the_last_tenth_of_its_life_or_on_its_last_day() {
    for (lifetime_hours, hours_left, lapsing) in
        [(12, 3, 0.0), (12, 1, 1.0), (2160, 25, 0.0), (2160, 23, 1.0)]
    {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut details = rcgen::CertificateParams::new(["a.example".into()]).unwrap();
        details.not_after = (SystemTime::now() + Duration::from_hours(hours_left)).into();
        details.not_before = details.not_after - Duration::from_hours(lifetime_hours);
        let pem = details.self_signed(&key).unwrap().pem() + &key.serialize_pem();
        let daemon =
            parking(&["a.example"]).file("tls/a.pem", pem).args(["--tls-dir", "tls"]).start();
        assert_eq!(daemon.metric("tls_lapsing"), lapsing, "{hours_left} of {lifetime_hours}");
    }
}

#[test]
fn a_certificate_for_an_address_is_served_and_listed() {
    let [named, own, other] = [&["a.example"][..], &["127.0.0.1", "2001:db8::1"], &["192.0.2.1"]]
        .map(Certificates::for_names);
    let hopd = with_tls(Hopd::new(), "--tls-listen", &own)
        .file("tls/a.pem", named.certificate + &named.key)
        .file("tls/z.pem", other.certificate + &other.key);
    let daemon = hopd.args(["--https-redirect"]).start();
    for url in ["https://127.0.0.1/b", "https://[2001:db8::1]/b"] {
        assert_eq!(curl(&daemon, url, &[]), "301 /any");
    }
    for address in ["127.0.0.1", "[2001:db8::1]"] {
        assert!(comes_to_list(&daemon, address, "status", "active")["expires_at"].is_string());
    }
    comes_to_list(&daemon, "192.0.2.1", "error", "put all addresses in one");
    daemon.answers(&[("127.0.0.1/b", "308 https://127.0.0.1/b"), ("192.0.2.1/b", "301 /any")]);

    let alone = with_tls(Hopd::new(), "--tls-listen", &own).start();
    assert!(alone.metric("tls_expiry_timestamp_seconds") > 0.0);
}

#[test]
fn tls_check_allows_the_hosts_of_files() {
    let daemon = Hopd::new().links("links.csv", "https://a.example/x,/1\n/y,/2").start();
    let status =
        |name| Client::connect(daemon.admin).get(&format!("/tls-check?domain={name}")).status;
    assert_eq!(
        ["A.example.", "www.a.example", "b.example", "x.a.example", ""].map(status),
        [200, 200, 404, 404, 404]
    );
}

#[test]
fn a_wrong_setting_is_named_before_anything_is_ordered() {
    let on = ["--acme-email", "ops@hopd.example"];
    for (args, message) in [
        (&["--acme-email", "ops"][..], "one email address"),
        (&["--acme-host", "a.example"], "needs --acme-email"),
        (&["--acme-host", "*.a.example"], "--tls-dir"),
        (&[on[0], on[1], "--acme-directory", "http://localhost:1/dir"], "https://"),
        (&[on[0], on[1], "--acme-eab-key-id", "id"], "HOPD_ACME_EAB_KEY"),
    ] {
        let hopd = Hopd::new()
            .links("links.csv", "/a,/b")
            .env("HOPD_ACME_DIRECTORY", "https://localhost:1/");
        let output = hopd.args(args).run();
        assert!(output.code == 2 && output.stderr.contains(message), "{output:?}");
    }
}
