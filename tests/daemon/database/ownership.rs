//! Custom domains: the TXT record, from dnsmasq, and the certificate, from Caddy.

use std::process::Command;

use serde_json::Value;

use super::api::{TOKEN, call, with_api};
use crate::support::{Certificates, Client, Postgres, Process, free_port};

#[test]
fn only_the_printed_record_verifies_a_name() {
    let (postgres, port) = (Postgres::migrated(), free_port());
    let printed = postgres.hopd(&["domain", "add", "go.example"]).ok();
    let (record, value) = printed.lines().last().unwrap().split_once(". IN TXT ").unwrap();
    let value = value.trim_matches('"');
    for name in ["copy.example", "bare.example"] {
        postgres.hopd(&["domain", "add", name]).ok();
    }
    let mut dnsmasq = Command::new("/usr/sbin/dnsmasq");
    dnsmasq.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--local=/example/",
    ]);
    dnsmasq.args(["--bind-interfaces", "--listen-address=127.0.0.1", &format!("--port={port}")]);
    for (name, text) in
        [(record, "other"), (record, value), ("_hopd-challenge.copy.example", value)]
    {
        dnsmasq.arg(format!("--txt-record={name},{text}"));
    }
    let (_dnsmasq, server) = (Process::listening(&mut dnsmasq, port), format!("127.0.0.1:{port}"));
    let verify = |name| postgres.hopd(&["domain", "verify", name, "--dns-server", &server]);
    verify("bare.example").fails_saying("has no TXT record yet");
    verify("copy.example").fails_saying("it needs the TXT record");

    postgres.hopd(&["link", "add", "https://go.example/a", "/b"]).ok();
    let replica = with_api(&postgres, &["--dns-server", &server]);
    replica.answers(&[("go.example/a", "404")]);
    assert_eq!(call(&replica, "POST", "/domains/copy.example/verify", Value::Null).0, 409);
    verify("go.example").ok();
    replica.comes_to_answer("go.example/a", "302 /b");
}

#[test]
fn the_https_records_follow_the_quic_listener() {
    let postgres = Postgres::migrated();
    let (both, tcp) = (r#"1 . alpn="h3,h2""#, r#"2 . alpn="h2""#);
    let only_quic = |port| format!(r#"1 . alpn="h3" no-default-alpn port={port}"#);
    for (name, config, expected) in [
        ("a.example", "tls_listen = ['[::]:443']", &[][..]),
        ("b.example", "quic_listen = ['[::]:443']", &[both]),
        ("c.example", "tls_listen = ['[::]:8443']\nquic_listen = ['[::]:8443']", &[both]),
        (
            "d.example",
            "tls_listen = ['[::]:443']\nquic_listen = ['[::]:784']",
            &[&only_quic(784), tcp],
        ),
    ] {
        let add = postgres.call(&["domain", "add", name, "--config", "c.toml"]);
        let printed = add.file("c.toml", config).run().ok();
        let records = printed.lines().filter_map(|it| Some(it.split_once(". IN HTTPS ")?.1));
        assert_eq!(Vec::from_iter(records), expected);
    }
    let shown = |replica| call(replica, "GET", "/domains/a.example", Value::Null).1;
    let with_quic =
        postgres.replica().with_quic(&Certificates::new()).env("HOPD_ADMIN_TOKEN", TOKEN).start();
    let without = with_api(&postgres, &[]);
    assert_eq!(shown(&without)["https_record"], Value::Null);
    let records = shown(&with_quic);
    assert_eq!(records["https_record"]["value"], only_quic(with_quic.quic().port()));
    assert_eq!(records["https_fallback_record"]["value"], tcp);
}

#[test]
fn caddy_gets_a_certificate_for_a_verified_name_only() {
    let postgres = Postgres::migrated();
    for args in
        [&["add", "go.example"][..], &["verify", "go.example", "--force"], &["add", "not.example"]]
    {
        postgres.call(&["domain"]).args(args).run().ok();
    }
    postgres.hopd(&["link", "add", "https://go.example/a", "/b"]).ok();
    let (replica, port) = (with_api(&postgres, &[]), free_port());
    let config = format!(
        "{{\n admin off\n skip_install_trust\n local_certs\n auto_https disable_redirects\n https_port {port}\n \
         on_demand_tls {{\n ask http://{}/tls-check\n }}\n}}\n\
         https:// {{\n bind 127.0.0.1\n tls internal {{\n on_demand\n }}\n reverse_proxy {}\n}}\n",
        replica.admin, replica.address
    );
    let home = replica.path("");
    std::fs::write(home.join("Caddyfile"), config).unwrap();
    let _caddy = Process::listening(
        Command::new("/usr/bin/caddy").arg("run").env_clear().env("HOME", &home).current_dir(&home),
        port,
    );
    let status = |name: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "-sk",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "--connect-to",
            &format!("::127.0.0.1:{port}"),
        ]);
        String::from_utf8(curl.arg(format!("https://{name}/a")).output().unwrap().stdout).unwrap()
    };
    assert_eq!(
        ["go.example", "not.example", "other.example", "default"].map(status),
        ["302", "000", "000", "000"]
    );

    let marked = || {
        postgres.sql("SELECT ssl_status || xmin::text FROM domains WHERE hostname = 'go.example'")
    };
    assert_eq!(Client::connect(replica.admin).get("/tls-check?domain=GO.example.").status, 200);
    let first = marked();
    assert_eq!(Client::connect(replica.admin).get("/tls-check?domain=go.example").status, 200);
    assert!(first[0].starts_with("active") && marked() == first);
}
