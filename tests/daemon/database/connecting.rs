//! Connection strings as operators write them.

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
    let (postgres, mut redis, ours) = (seeded_database(), Redis::new(), Certificates::new());
    for (name, pem) in [("crt", &ours.certificate), ("key", &ours.key)] {
        std::fs::write(redis.directory.path().join(name), pem).unwrap();
    }
    let port = redis.port.to_string();
    redis.start(&[
        "--port",
        "0",
        "--tls-port",
        &port,
        "--tls-cert-file",
        "crt",
        "--tls-key-file",
        "key",
        "--tls-auth-clients",
        "no",
    ]);
    let replica = |authority: &str| {
        let hopd = postgres.replica().env("HOPD_REDIS_URL", &format!("rediss://localhost:{port}"));
        hopd.file("ca.pem", authority).env("SSL_CERT_FILE", "ca.pem").start()
    };
    comes_to_hear(&replica(&ours.authority));
    let distrusting = replica(&Certificates::new().authority);
    distrusting.comes_to_log("invalid peer certificate");
    distrusting.answers(&[("/a", "302 /1")]);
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
