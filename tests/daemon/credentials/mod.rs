//! Keys and their makers, the limit on wrong keys, signing out, and what needs no key.

mod keyless;
mod makers;
mod sign_out;
mod wrong_keys;

use crate::support::{Client, Daemon, Response};

/// `line` is a method and a path below `/api/v1`.
fn api(replica: &Daemon, secret: &str, line: &str, headers: &[&str], body: &str) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    let own = [&format!("Authorization: Bearer {secret}"), "Content-Type: application/json"];
    let headers = [&own, headers].concat();
    Client::connect(replica.admin).request(method, &format!("/api/v1{path}"), &headers, body)
}

fn works(replica: &Daemon, secret: &str) -> bool {
    api(replica, secret, "GET /links", &[], "").status == 200
}
