//! The daemon on real PostgreSQL and Redis.

pub mod api;
pub mod browser;
mod clickhouse;
pub mod clicks;
mod commands;
mod connecting;
mod distance;
mod domains;
mod edits;
mod exports;
pub mod gates;
mod load;
mod locks;
mod outages;
mod ownership;
mod passwords;
mod read_only;
pub mod released;
mod repeats;
mod restart;
mod servers;
mod shared_tier;
mod stalls;
pub mod transfer;
mod writes;

use crate::support::{Daemon, Hopd, Postgres, Redis, eventually};

/// With this many new connections, the chance of missing one of four workers is below one in a
/// million.
const CONNECTIONS: usize = 56;

/// Two replicas of four workers, on a database that holds `/a` and `/b`.
pub struct Cluster {
    pub replicas: [Daemon; 2],
    pub redis: Redis,
    pub postgres: Postgres,
}

impl Cluster {
    pub fn new() -> Self {
        Self::with(|hopd| hopd)
    }

    pub fn without_shared_tier() -> Self {
        Self::with(Hopd::without_shared_tier)
    }

    pub fn with(configure: impl Fn(Hopd) -> Hopd) -> Self {
        Self::on(seeded_database(), Redis::new(), |_, hopd| configure(hopd))
    }

    /// Replica 0 uses io_uring if it is available, and replica 1 uses epoll.
    pub fn on(postgres: Postgres, redis: Redis, configure: impl Fn(usize, Hopd) -> Hopd) -> Self {
        let replicas = [0, 1].map(|index| {
            let hopd = postgres.replica().env("HOPD_REDIS_URL", &redis.url());
            let daemon =
                configure(index, if index == 1 { hopd.args(["--driver", "epoll"]) } else { hopd })
                    .start();
            comes_to_hear(&daemon);
            daemon
        });
        Self { replicas, redis, postgres }
    }

    #[track_caller]
    pub fn all_answer(&self, url: &str, summary: &str) {
        self.replicas.iter().for_each(|replica| all_cores_answer(replica, url, summary));
    }

    /// Waits until every worker answers `url` with `summary`. Until then, only the answers in
    /// `before`, separated by `|`, are allowed.
    #[track_caller]
    pub fn all_come_to_answer(&self, url: &str, before: &str, summary: &str) {
        for replica in &self.replicas {
            eventually(&format!("{url} gives {summary} on every core"), || {
                let mut answers = (0..CONNECTIONS).map(|_| replica.get(url).summary());
                answers
                    .find(|it| it != summary)
                    .inspect(|other| {
                        assert!(before.split('|').any(|it| it == other), "{url}: {other}")
                    })
                    .is_none()
            });
        }
    }

    /// Runs `hopd link add` with an alias and its flags, and waits until every worker has the link.
    pub fn add(&self, args: &[&str]) {
        gates::add(&self.postgres, args);
        let url = format!("/{}", args[0]);
        for replica in &self.replicas {
            let is_known = |_| replica.connect().request("HEAD", &url, &[], "").status != 404;
            eventually(&format!("every core has {url}"), || (0..CONNECTIONS).all(is_known));
        }
    }

    /// Changes a link's target with plain SQL.
    pub fn point(&self, alias: &str, target: &str) {
        self.postgres
            .sql(&format!("UPDATE links SET primary_url = '{target}' WHERE alias = '{alias}'"));
    }

    pub fn metric(&self, prefix: &str) -> f64 {
        self.replicas.iter().map(|replica| replica.metric(prefix)).sum()
    }

    #[track_caller]
    pub fn comes_to(&self, prefix: &str, value: f64) {
        eventually(&format!("{prefix} is {value}"), || self.metric(prefix) == value);
    }
}

pub fn seeded_database() -> Postgres {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('a', '/1'), ('b', '/1')");
    postgres
}

#[track_caller]
pub fn all_cores_answer(replica: &Daemon, url: &str, summary: &str) {
    for _ in 0..CONNECTIONS {
        assert_eq!(replica.get(url).summary(), summary, "{url}");
    }
}

/// Waits until the replica is connected to its stores and hears edits.
#[track_caller]
pub fn comes_to_hear(replica: &Daemon) {
    eventually("the replica is connected", || {
        let ready = replica.get("/readyz").body;
        ["down", "unheard", "starting"].iter().all(|it| !ready.contains(it))
            && replica.get("/").status != 503
    });
}
