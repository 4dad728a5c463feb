//! Keys, bulk edits, history, reports, the click feed and QR codes.

mod access;
mod bulk;
mod counters;
mod feed;
mod history;
mod limits;
mod qr;
mod reports;
mod rollups;
mod search;
mod upgrade;

use serde_json::Value;

use crate::{
    database::api::TOKEN,
    support::{BROWSER, Client, Daemon, Postgres, Response, eventually},
};

/// A database with the verified domains `own.example` and `rival.example`.
pub fn two_customers() -> Postgres {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO domains (hostname, verified_at) VALUES ('own.example', now()), ('rival.example', now())");
    postgres
}

/// `words` are what follows `hopd`, with spaces between them.
#[track_caller]
pub fn run(postgres: &Postgres, words: &str) -> String {
    postgres.hopd(&Vec::from_iter(words.split(' '))).ok().trim().to_owned()
}

#[track_caller]
pub fn run_all(postgres: &Postgres, commands: &[&str]) {
    for words in commands.iter() {
        run(postgres, words);
    }
}

#[track_caller]
pub fn json_of(postgres: &Postgres, words: &str) -> Value {
    serde_json::from_str(&run(postgres, &format!("{words} --json"))).unwrap()
}

/// `line` is a method and a path below `/api/v1`.
pub fn send(replica: &Daemon, secret: &str, line: &str, headers: &[&str], body: &str) -> Response {
    let ((method, path), authorization) =
        (line.split_once(' ').unwrap(), format!("Authorization: Bearer {secret}"));
    let headers = [&[authorization.as_str(), "Content-Type: application/json"], headers].concat();
    Client::connect(replica.admin).request(method, &format!("/api/v1{path}"), &headers, body)
}

#[track_caller]
pub fn get_as(replica: &Daemon, secret: &str, path: &str) -> Value {
    let response = send(replica, secret, &format!("GET {path}"), &[], "");
    assert_eq!(response.status, 200, "{path}: {}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

#[track_caller]
pub fn get(replica: &Daemon, path: &str) -> Value {
    get_as(replica, TOKEN, path)
}

/// One field of each item in a list, separated by spaces.
pub fn column(items: &Value, name: &str) -> String {
    let cell = |it: &Value| it[name].as_str().map_or(it[name].to_string(), str::to_owned);
    Vec::from_iter(items.as_array().unwrap().iter().map(cell)).join(" ")
}

/// Visits each URL as a person, and waits until the clicks are stored.
#[track_caller]
pub fn click(replica: &Daemon, urls: &[&str]) {
    let stored = replica.metric("clicks_stored_total") + urls.len() as f64;
    for url in urls.iter() {
        replica.visit(url, &[BROWSER]);
    }
    eventually("the clicks are stored", || replica.metric("clicks_stored_total") == stored);
}
