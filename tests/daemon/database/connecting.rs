//! Connection strings as operators write them.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;

use super::{comes_to_hear, seeded_database};
use crate::support::{Certificates, Hopd, Postgres, Redis, eventually};

const LOCAL_TRUST: &str = "local all all trust\n";

#[test]
fn passwords_and_unix_sockets_work_and_no_secret_is_logged() {
    let (mut postgres, mut redis) = (seeded_database(), Redis::new());
    postgres.sql("ALTER ROLE postgres PASSWORD 's3cret/@ x'");
    postgres.configure(&[(
        "pg_hba.conf",
        &format!("{LOCAL_TRUST}host all all 127.0.0.1/32 scram-sha-256"),
    )]);
    let socket = redis.directory.path().join("redis.sock").display().to_string();
    redis.start(&["--requirepass", "s3cret", "--unixsocket", &socket]);
    let (port, directory) = (postgres.port, postgres.socket_directory().display().to_string());
    for (database_url, redis_url) in [
        (
            format!("postgresql://postgres:s3cret%2F%40%20x@127.0.0.1:{port}/postgres"),
            format!("redis://:s3cret@127.0.0.1:{}/2", redis.port),
        ),
        (
            format!("host=127.0.0.1 port={port} user=postgres password='s3cret/@ x'"),
            format!("unix://{socket}?pass=s3cret"),
        ),
        (format!("postgres:///postgres?host={directory}&port={port}&user=postgres"), String::new()),
    ] {
        let hopd = postgres
            .replica()
            .env("HOPD_DATABASE_URL", &database_url)
            .env("HOPD_REDIS_URL", &redis_url);
        let replica = hopd.args(["--log-level", "trace"]).start();
        comes_to_hear(&replica);
        replica.answers(&[("/a", "302 /1")]);
        assert!(!replica.log().contains("s3cret"));
    }
    let wrong = format!("postgres://postgres:s3cret@127.0.0.1:{port}/postgres");
    let refused = postgres.replica().env("HOPD_DATABASE_URL", &wrong).run();
    let help = Hopd::call(["serve", "--help"])
        .file("c.toml", format!("database_url = '{wrong}'"))
        .args(["--config", "c.toml"]);
    assert!(
        !(help.env("HOPD_REDIS_URL", "redis://:s3cret@h").run().ok() + &refused.stderr)
            .contains("s3cret")
    );
    refused.fails_saying("password authentication failed");
}

#[test]
fn sslmode_decides_what_is_checked() {
    let (mut postgres, ours, other) = (seeded_database(), Certificates::new(), Certificates::new());
    let list = |port: u16, host: &str, query: &str| {
        let url = format!("postgres://postgres@{host}:{port}/postgres?{query}");
        let hopd = Hopd::call(["link", "list", "--database-url", &url]);
        hopd.file("ours.pem", &ours.authority).file("other.pem", &other.authority).run()
    };
    list(postgres.port, "127.0.0.1", "sslmode=require").fails_saying("does not support TLS");
    let by_address =
        format!("hostaddr=127.0.0.1 port={} user=postgres sslmode=require", postgres.port);
    Hopd::call(["link", "list", "--database-url", &by_address])
        .run()
        .fails_saying("does not support TLS");
    postgres.configure(&[
        ("server.crt", &ours.certificate),
        ("server.key", &ours.key),
        ("postgresql.auto.conf", "ssl = on"),
        ("pg_hba.conf", &format!("{LOCAL_TRUST}hostssl all all 127.0.0.1/32 trust")),
    ]);
    for (host, query, code) in [
        ("127.0.0.1", "", 0),
        ("127.0.0.1", "sslmode=disable", 1),
        ("127.0.0.1", "sslmode=require", 0),
        ("127.0.0.1", "sslmode=require&sslrootcert=other.pem", 1),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ours.pem", 0),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ours.pem", 1),
        ("localhost", "sslmode=verify-full&sslrootcert=ours.pem", 0),
        ("localhost", "sslmode=verify-full&sslrootcert=other.pem", 1),
        ("localhost", "sslmode=verify-full", 1),
        ("localhost", "sslmode=verify-ful", 2),
    ] {
        let output = list(postgres.port, host, query);
        assert_eq!(output.code, code, "{host} {query}: {output:?}");
    }
}

#[test]
fn rediss_checks_the_certificate() {
    let (postgres, mut redis) = (seeded_database(), Redis::new());
    let port = redis.port.to_string();
    for (ours, is_for_localhost) in [
        (Certificates::new(), true),
        (self_signed("/CN=localhost"), true),
        (self_signed("/CN=redis -addext subjectAltName=DNS:localhost"), true),
        (self_signed("/CN=other.example"), false),
    ] {
        for (name, pem) in [("crt", &ours.certificate), ("key", &ours.key)] {
            fs::write(redis.directory.path().join(name), pem).unwrap();
        }
        let files = ["--tls-cert-file", "crt", "--tls-key-file", "key", "--tls-auth-clients", "no"];
        redis.start(&[&["--port", "0", "--tls-port", &port][..], &files].concat());
        for (authority, connects) in
            [(ours.authority, is_for_localhost), (Certificates::new().authority, false)]
        {
            let hopd =
                postgres.replica().env("HOPD_REDIS_URL", &format!("rediss://localhost:{port}"));
            let replica = hopd.file("ca.pem", authority).env("SSL_CERT_FILE", "ca.pem").start();
            if connects {
                eventually("both connect", || {
                    replica.metric("redis_up") + replica.metric("redis_subscribed") == 2.0
                })
            } else {
                replica.comes_to_log("invalid peer certificate")
            }
            replica.answers(&[("/a", "302 /1")]);
        }
    }
}

/// A self-signed certificate made with the usual `openssl req -x509`, which marks it as a CA.
fn self_signed(subject: &str) -> Certificates {
    let recipe = format!("req -x509 -nodes -newkey rsa:2048 -keyout - -subj {subject}");
    let output = Command::new("openssl").args(recipe.split(' ')).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let (key, certificate) = text.split_at(text.find("-----BEGIN CERTIFICATE").unwrap());
    Certificates { authority: certificate.into(), certificate: certificate.into(), key: key.into() }
}

#[test]
fn libpqs_password_file_login_methods_and_names_are_honoured() {
    let (mut postgres, own) = (seeded_database(), self_signed("/CN=localhost"));
    postgres.sql(r"ALTER ROLE postgres PASSWORD 's3:c\ret'; CREATE ROLE plain LOGIN SUPERUSER");
    let rules =
        "hostnossl all plain 127.0.0.1/32 trust\nhost all postgres 127.0.0.1/32 scram-sha-256";
    postgres.configure(&[
        ("server.crt", &own.certificate),
        ("server.key", &own.key),
        ("postgresql.auto.conf", "ssl = on"),
        ("pg_hba.conf", &format!("{LOCAL_TRUST}{rules}")),
    ]);
    let with_files = |hopd: Hopd, query: &str| {
        let url = format!("postgres://postgres@localhost:{}/postgres?{query}", postgres.port);
        let passwords = format!(
            "# a note\nother:*:*:*:wrong\nlocalhost:{}:*:postgres:s3\\:c\\\\ret\n",
            postgres.port
        );
        let hopd = hopd.env("HOPD_DATABASE_URL", &url).file("own.pem", &own.certificate);
        let hopd = hopd.file("pass", &passwords).file("open", &passwords);
        for (name, mode) in [("pass", 0o600), ("open", 0o644)] {
            fs::set_permissions(hopd.path(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        hopd
    };
    for (query, refusal) in [
        ("passfile=pass", ""),
        ("passfile=open", "chmod 600"),
        (
            "passfile=pass&sslmode=verify-full&sslrootcert=own.pem&ssl_min_protocol_version=TLSv1.3",
            "",
        ),
        ("passfile=pass&require_auth=scram-sha-256&channel_binding=require", ""),
        ("passfile=pass&require_auth=!password,!md5&sslmode=disable", ""),
        ("passfile=pass&require_auth=md5", "login method scram-sha-256"),
        ("passfile=pass&require_auth=none&sslmode=disable", "login method scram-sha-256"),
        ("user=plain", ""),
        ("user=plain&sslmode=require", "no pg_hba.conf entry"),
        ("user=plain&sslmode=disable&require_auth=scram-sha-256", "login method none"),
    ] {
        let output = with_files(Hopd::call(["link", "list"]), query).run();
        assert!(
            (output.code == 0) == refusal.is_empty() && output.stderr.contains(refusal),
            "{query}: {output:?}"
        );
    }
    let hopd = with_files(
        postgres.replica(),
        "fallback_application_name=links&require_auth=scram-sha-256",
    );
    let replica = hopd.env("PGPASSFILE", "pass").start();
    comes_to_hear(&replica);
    assert_ne!(
        postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'links'"),
        ["0"]
    );
}

#[test]
fn a_logical_subscriber_serves_edits_soon_though_no_trigger_announces_them() {
    let (mut publisher, subscriber) = (seeded_database(), Postgres::migrated());
    publisher.configure(&[("postgresql.auto.conf", "wal_level = logical")]);
    publisher.sql("CREATE PUBLICATION p FOR TABLE links");
    subscriber
        .sql(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", publisher.url()));
    let replica = subscriber.replica().args(["--unheard-ttl", "100ms"]).start();
    replica.comes_to_log("logical replication");
    replica.comes_to_answer("/a", "302 /1");
    publisher.sql("UPDATE links SET status = 'disabled'");
    replica.comes_to_answer("/a", "404");
}

#[test]
fn with_several_hosts_the_daemon_follows_the_primary() {
    let primary = seeded_database();
    let standby = Postgres::standby_of(&primary);
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres",
        standby.port, primary.port
    );
    let replica = primary.replica().env("HOPD_DATABASE_URL", &url).start();
    comes_to_hear(&replica);
    replica.answers(&[("/a", "302 /1")]);
    primary.sql("UPDATE links SET primary_url = '/2'");
    replica.comes_to_answer("/a", "302 /2");
    eventually("the standby has it", || standby.sql("SELECT primary_url FROM links")[0] == "/2");

    primary.signal(Signal::STOP);
    standby.sql("SELECT pg_promote()");
    standby.sql("UPDATE links SET primary_url = '/3'");
    replica.comes_to_answer("/a", "302 /3");
    comes_to_hear(&replica);
}
