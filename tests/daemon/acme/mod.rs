//! Certificates by ACME, from Pebble on loopback. No test contacts a real authority.

mod authorities;
mod failures;
mod names;
mod pebble;
mod renewal;
mod replicas;
mod www;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use pebble::Pebble;
use serde_json::Value;

use crate::support::{Daemon, Hopd, eventually};

/// A link file that sends everything on these hosts to `/parked`.
fn parked(hosts: &[&str]) -> String {
    hosts
        .iter()
        .map(|host| format!("http://{host}/* /parked\nhttps://{host}/* /parked\n"))
        .collect()
}

fn parking(hosts: &[&str]) -> Hopd {
    Hopd::new().links("_redirects", parked(hosts))
}

fn ask(daemon: &Daemon, args: &[&str]) -> crate::support::Output {
    Hopd::call(args).args(["--admin-listen", &daemon.admin.to_string()]).run()
}

/// The name's row of `hopd certificate list`, or null.
fn listed(daemon: &Daemon, name: &str) -> Value {
    let all = ask(daemon, &["certificate", "list", "--json"]).json();
    all.as_array().unwrap().iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

#[track_caller]
fn comes_to_list(daemon: &Daemon, name: &str, field: &str, text: &str) -> Value {
    let mut row = Value::Null;
    eventually(&format!("the {field} of {name} has {text}"), || {
        row = listed(daemon, name);
        row[field].as_str().is_some_and(|it| it.contains(text))
    });
    row
}

/// How far in the future the time in this JSON string is.
fn seconds_until(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
        - jiff::Timestamp::now().as_second()
}

fn record_path(state: &Path, name: &str) -> PathBuf {
    let authority = fs::read_dir(state.join("acme")).unwrap().next().unwrap().unwrap();
    authority.path().join(format!("{name}.json"))
}

fn record(state: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(record_path(state, name)).unwrap()).unwrap()
}

/// Moves times in a stopped daemon's record into the past, in place of waiting for hours.
fn backdate(state: &Path, name: &str, pointers: &[&str]) {
    let mut record = record(state, name);
    for pointer in pointers {
        *record.pointer_mut(pointer).unwrap() = "2020-01-01T00:00:00Z".into();
    }
    fs::write(record_path(state, name), record.to_string()).unwrap();
}
