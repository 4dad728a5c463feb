//! Replicas that share their certificates through PostgreSQL.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
};

use tempfile::TempDir;

use super::{Pebble, comes_to_list, parking, record};
use crate::support::{Certificates, Daemon, Hopd, Postgres, eventually};

fn relay(client: TcpStream, to: SocketAddr) {
    let server = TcpStream::connect(to).unwrap();
    for (mut from, mut to) in
        [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
    {
        thread::spawn(move || {
            _ = io::copy(&mut from, &mut to);
            _ = to.shutdown(Shutdown::Write);
        });
    }
}

fn take_turns(balancer: TcpListener, replicas: &[Daemon]) {
    let addresses = Vec::from_iter(replicas.iter().map(|it| it.address));
    thread::spawn(move || {
        balancer
            .incoming()
            .zip(addresses.iter().cycle())
            .for_each(|(client, to)| relay(client.unwrap(), *to))
    });
}

fn add_domain(postgres: &Postgres, name: &str) {
    postgres.hopd(&["domain", "add", name]).ok();
    postgres.hopd(&["domain", "verify", name, "--force"]).ok();
}

#[track_caller]
fn comes_to_have_status(postgres: &Postgres, name: &str, status: &str) {
    eventually(&format!("{name} is {status}"), || {
        let domains = postgres.hopd(&["domain", "list", "--json"]).json();
        domains
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["domain"] == name && it["ssl_status"] == status)
    });
}

#[test]
fn three_replicas_make_one_order_for_each_name_and_serve_it_through_an_outage() {
    let (pebble, mut postgres) = (Pebble::new(), Postgres::migrated());
    let states = [(); 3].map(|()| TempDir::new().unwrap());
    let start = |postgres: &Postgres, state: &TempDir| {
        pebble
            .client_of(postgres.replica().args(["--no-acme-www"]))
            .env("HOPD_STATE_DIR", state.path().to_str().unwrap())
            .start()
    };
    let replicas = states.each_ref().map(|state| start(&postgres, state));
    // Pebble validates three times at once, so every replica has to answer every challenge.
    let balancer = TcpListener::bind(("127.0.0.1", pebble.http_port)).unwrap();
    take_turns(balancer, &replicas);

    postgres.hopd(&["domain", "add", "unverified.example"]).ok();
    postgres.sql("INSERT INTO domains (hostname, verified_at) SELECT n || '.example', now() FROM generate_series(1, 10) n");
    for name in (1..=10).map(|number| format!("{number}.example")) {
        let [a, b, c] = replicas.each_ref().map(|it| pebble.comes_to_serve(it, &name));
        assert!(a == b && b == c);
        comes_to_have_status(&postgres, &name, "active");
    }
    assert_eq!((pebble.orders(), pebble.logged("accounts in memory")), (10, 1));
    assert!(!postgres.hopd(&["export", "-"]).ok().contains("PRIVATE KEY"));
    assert!(pebble.handshake(&start(&postgres, &TempDir::new().unwrap()), "1.example").is_ok());

    postgres.sql("TRUNCATE hopd_acme");
    eventually("the replicas store them again", || {
        postgres.sql("SELECT count(*) FROM hopd_acme") == ["11"]
    });
    postgres.kill();
    drop(replicas);
    for state in &states {
        assert!(pebble.handshake(&start(&postgres, state), "10.example").is_ok());
    }
    assert_eq!(pebble.orders(), 10);
}

#[test]
fn replicas_without_a_database_are_told_why_their_orders_fail() {
    let pebble = Pebble::new();
    let balancer = TcpListener::bind(("127.0.0.1", pebble.http_port)).unwrap();
    let hopd = || Hopd::new().links("_redirects", "https://a.example/a /1");
    let replicas = [(); 2].map(|()| pebble.client_of(hopd()).start());
    take_turns(balancer, &replicas);
    for replica in &replicas {
        comes_to_list(
            replica,
            "a.example",
            "error",
            "Replicas behind one balancer need hopd's database",
        );
    }
}

#[test]
fn the_order_of_a_killed_replica_is_finished_by_another() {
    let (pebble, postgres) = (Pebble::new(), Postgres::migrated());
    let balancer = TcpListener::bind(("127.0.0.1", pebble.http_port)).unwrap();
    add_domain(&postgres, "a.example");
    let start = || pebble.client_of(postgres.replica().args(["--no-acme-www"])).start();
    let first = start();
    eventually("the authority validates", || pebble.logged("Attempting to validate") > 0);
    drop(first);
    comes_to_have_status(&postgres, "a.example", "pending");

    let second = start();
    let address = second.address;
    thread::spawn(move || balancer.incoming().for_each(|client| relay(client.unwrap(), address)));
    pebble.comes_to_serve(&second, "a.example");
    assert_eq!(pebble.orders(), 1);
}

#[test]
fn a_domains_ssl_status_follows_its_certificate() {
    let (pebble, postgres, state) = (Pebble::new(), Postgres::migrated(), TempDir::new().unwrap());
    let own = Certificates::for_names(&["*.own.example"]);
    let hopd = postgres
        .replica()
        .file("tls/own.pem", own.certificate + &own.key)
        .args(["--tls-dir", "tls"]);
    let daemon = pebble.validating(hopd, state.path()).start();
    pebble.set_dead("dead.example", true);
    for (name, status) in [("dead.example", "error"), ("x.own.example", "active")] {
        add_domain(&postgres, name);
        comes_to_have_status(&postgres, name, status);
    }
    let error = comes_to_list(&daemon, "dead.example", "error", "validation failed");
    assert!(!error.to_string().contains("Replicas"), "{error}");
    pebble.set_dead("dead.example", false);
    eventually("a retry succeeds", || {
        daemon.signal(rustix::process::Signal::HUP);
        pebble.handshake(&daemon, "dead.example").is_ok()
    });
    comes_to_have_status(&postgres, "dead.example", "active");
    postgres.hopd(&["domain", "rm", "dead.example"]).ok();
    comes_to_list(&daemon, "dead.example", "status", "unused");
}

#[test]
fn certificates_move_into_a_database_that_is_added_later() {
    let (pebble, postgres, state) = (Pebble::new(), Postgres::migrated(), TempDir::new().unwrap());
    let first = pebble.comes_to_serve(
        &pebble.validating(parking(&["a.example"]), state.path()).start(),
        "a.example",
    );
    postgres.sql("ALTER TABLE hopd_acme RENAME TO not_yet");
    let hopd = parking(&["a.example", "b.example"]).env("HOPD_DATABASE_URL", &postgres.url());
    let daemon = pebble.validating(hopd, state.path()).start();
    comes_to_list(&daemon, "b.example", "error", "hopd migrate");
    postgres.sql("ALTER TABLE not_yet RENAME TO hopd_acme");
    pebble.comes_to_serve(&daemon, "b.example");
    assert_eq!(
        pebble.comes_to_serve(&pebble.client_of(postgres.replica()).start(), "a.example"),
        first
    );
    assert_eq!((pebble.orders(), pebble.logged("accounts in memory")), (2, 1));
}

#[test]
fn an_erased_domains_certificate_is_gone_from_every_copy() {
    let (pebble, postgres, state) = (Pebble::new(), Postgres::migrated(), TempDir::new().unwrap());
    add_domain(&postgres, "a.example");
    let replica =
        pebble.validating(postgres.replica().args(["--no-acme-www"]), state.path()).start();
    comes_to_list(&replica, "a.example", "status", "active");
    eventually("it is copied", || !record(state.path(), "a.example")["issued"].is_null());
    postgres.hopd(&["domain", "erase", "a.example", "--yes"]).ok();
    eventually("the copy is gone", || record(state.path(), "a.example")["issued"].is_null());
    eventually("it is not served", || replica.metric("tls_certificates") == 0.0);
    assert_eq!(
        postgres.sql("SELECT count(*) FROM hopd_acme WHERE record LIKE '%CERTIFICATE%'"),
        ["0"]
    );
}

#[test]
fn a_new_replica_is_not_ready_before_it_has_the_stored_certificates() {
    let (pebble, postgres) = (Pebble::new(), Postgres::migrated());
    add_domain(&postgres, "a.example");
    let state = TempDir::new().unwrap();
    let first = pebble.validating(postgres.replica(), state.path()).start();
    pebble.comes_to_serve(&first, "a.example");
    let holder = postgres.begin("LOCK hopd_acme");
    let second = pebble.client_of(postgres.replica()).start();
    eventually("only they are missing", || {
        second.get("/readyz").body.contains(r#""lacks":["certificates"]"#)
    });
    drop(holder);
    second.comes_to_answer("/readyz", "200");
    assert!(pebble.handshake(&second, "a.example").is_ok());
}
