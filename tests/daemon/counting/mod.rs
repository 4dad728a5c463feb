//! Every click is stored, is counted exactly, and is erased with its domain.

mod erasure;
mod queues;
mod reads;
mod repair;
mod routes;
mod spreadsheets;
mod values;

use std::fs;

use hopd::{
    database::Click,
    link::{Moment, packing::seal},
};
use serde_json::Value;
use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    database::api::with_api,
    support::{Daemon, Postgres, eventually},
};

fn link_id(postgres: &Postgres, alias: &str) -> Uuid {
    postgres.sql(&format!("SELECT id FROM links WHERE alias = '{alias}'"))[0].parse().unwrap()
}

/// A person's click, made now.
fn click_on(link_id: Uuid, source: &str) -> Click<'_> {
    Click {
        link_id,
        source,
        at: Moment::now().0,
        latency_us: 0,
        status: 302,
        visitor_hash: [1; 16],
        country: None,
        device: "desktop",
        browser: "Other",
        os: "Other",
        language: "",
        referrer_host: "",
        served_by: None,
        utm: [None; 3],
    }
}

/// A state directory whose spool was left by an earlier run.
struct Spool(TempDir);

impl Spool {
    fn new() -> Self {
        let state = TempDir::new().unwrap();
        fs::create_dir(state.path().join("clicks")).unwrap();
        Self(state)
    }

    /// Adds a segment, which is stored after those added before.
    fn add<'a>(&self, clicks: impl IntoIterator<Item = Click<'a>>) {
        let mut rows = Vec::new();
        for click in clicks {
            postcard::to_io(&(click, click.utm), &mut rows).unwrap();
        }
        let path = self.0.path().join(format!("clicks/{}.clicks", Uuid::now_v7()));
        fs::write(path, [seal(*b"CLK2", &[0; 16]), seal(*b"ROWS", &rows)].concat()).unwrap();
    }

    fn start(&self, postgres: &Postgres) -> Daemon {
        with_api(postgres, &["--state-dir", self.0.path().to_str().unwrap()])
    }

    /// Starts a replica, and waits until it has stored the spool.
    #[track_caller]
    fn store(&self, postgres: &Postgres) -> Daemon {
        let replica = self.start(postgres);
        eventually("the spool is empty", || replica.metric("spool_bytes") == 0.0);
        replica
    }
}

/// A list of a report, as `name clicks, name clicks`.
fn listed(counts: &Value) -> String {
    let item = |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["clicks"]);
    Vec::from_iter(counts.as_array().unwrap().iter().map(item)).join(", ")
}

#[track_caller]
fn comes_to_give(postgres: &Postgres, sql: &str, expected: &str) {
    eventually(&format!("{sql} gives {expected}"), || postgres.sql(sql) == [expected]);
}

#[track_caller]
fn comes_to_regroup(postgres: &Postgres) {
    comes_to_give(postgres, "SELECT count(*) FROM hopd_pending_links WHERE job = 'regroup'", "0");
}
