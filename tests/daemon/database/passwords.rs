//! One domain's passwords leave room for another's.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{
    api::{TOKEN, with_api},
    gates::{FORM, add, post},
};
use crate::{
    console::{new_key, two_customers},
    support::{BROWSER, Client, Daemon, Postgres, eventually},
};

/// No password is known to match it, so the answer to a checked one is the form again, with 200.
fn hash(mebibytes: u32, passes: u32) -> String {
    let (memory, salt) = (mebibytes << 10, "AAECAwQFBgcICQoLDA0ODw");
    format!(
        "$argon2id$v=19$m={memory},t={passes},p=1${salt}$qEYsfAvt6iCKTszYJBI7lbY/fCc1YfQgxh3e4dxvCi8"
    )
}

/// `rival.example/p` has the given hash, and `own.example/p` has a very cheap one.
fn beside_a_rival(rivals_hash: &str, attempts: &str) -> (Postgres, Daemon) {
    let postgres = two_customers();
    add(&postgres, &["https://rival.example/p", "/secret", "--password-hash", rivals_hash]);
    add(&postgres, &["https://own.example/p", "/secret", "--password-hash", &hash(1, 1)]);
    let replica =
        with_api(&postgres, &["--password-attempts", attempts, "--trusted-proxy", "127.0.0.1"]);
    (postgres, replica)
}

fn flood(replica: &Daemon, count: usize) -> Vec<Client> {
    let request = format!(
        "POST /p HTTP/1.1\r\nHost: rival.example\r\n{BROWSER}\r\n{FORM}\r\nContent-Length: 10\r\n\r\npassword=x"
    );
    let mut clients = Vec::from_iter((0..count).map(|_| replica.connect()));
    for client in &mut clients {
        client.send(&request);
    }
    clients
}

fn attempt(replica: &Daemon, url: &str) -> u16 {
    post(replica, url, "192.0.2.1", "password=x").status
}

fn answered(replica: &Daemon, outcome: &str) -> f64 {
    replica.metric(&format!("answers_total{{outcome=\"{outcome}\""))
}

#[test]
fn the_costliest_hash_delays_no_ordinary_one_and_its_memory_is_bounded() {
    let (_postgres, replica) = beside_a_rival(&hash(256, 16), "1000");
    let before = replica.peak_memory();
    let _waiting = flood(&replica, 24);
    eventually("the rival's queue is full", || answered(&replica, "unavailable") > 0.0);
    assert_eq!([(); 5].map(|()| attempt(&replica, "own.example/p")), [200; 5]);
    assert!(replica.peak_memory() < before + 300);
}

#[test]
fn domains_take_turns_and_abandoned_checks_are_dropped() {
    let (_postgres, replica) = beside_a_rival(&hash(64, 4), "1000");
    let waiting = flood(&replica, 24);
    eventually("the rival's queue is full", || answered(&replica, "unavailable") > 0.0);
    let before = answered(&replica, "form");
    assert_eq!(attempt(&replica, "own.example/p"), 200);
    assert!(answered(&replica, "form") < before + 8.0);

    // A domain's passwords are checked in order, so this one comes after all that were not dropped.
    drop(waiting);
    eventually("a later password is checked", || attempt(&replica, "rival.example/p") == 200);
    assert!(answered(&replica, "form") < 17.0);
}

#[test]
fn wrong_passwords_on_one_domain_use_up_no_attempts_on_another() {
    let (postgres, replica) = beside_a_rival(&hash(1, 1), "4");
    for n in 0..5 {
        add(
            &postgres,
            &[&format!("https://rival.example/{n}"), "/secret", "--password-hash", &hash(1, 1)],
        );
    }
    replica.comes_to_answer("rival.example/4", "200");
    let statuses = [0, 1, 2, 3, 4].map(|n| attempt(&replica, &format!("rival.example/{n}")));
    assert_eq!(statuses, [200, 200, 200, 200, 429]);
    assert_eq!(attempt(&replica, "own.example/p"), 200);
}

#[test]
fn tenants_take_turns_to_hash_in_the_api() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let rival = new_key(&postgres, "k --role editor --domain rival.example");
    let done = AtomicUsize::new(0);
    let add_link = |secret: &str| {
        let headers =
            [&format!("Authorization: Bearer {secret}"), "Content-Type: application/json"];
        let body = json!({"target": "/t", "password": "p"}).to_string();
        let answer =
            Client::connect(replica.admin).request("POST", "/api/v1/links", &headers, &body);
        assert_eq!(answer.status, 201, "{answer:?}");
        done.fetch_add(1, SeqCst)
    };
    std::thread::scope(|threads| {
        for _ in 0..10 {
            threads.spawn(|| add_link(&rival));
        }
        eventually("the rival's calls are under way", || done.load(SeqCst) > 0);
        assert!(add_link(TOKEN) < 8);
    });
}
