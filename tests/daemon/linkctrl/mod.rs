//! The daemon attached to LinkCtrl's schema, under the grants that the docs list.

pub mod answers;
pub mod clicks;
mod commands;
mod edits;
pub mod gates;

use crate::{
    database::comes_to_hear,
    support::{Daemon, Hopd, Postgres, Redis},
};

const DEFAULT_DOMAIN: &str = "00000000-0000-4000-8000-0000000000d1";
const CUSTOM_DOMAIN: &str = "44444444-4444-4444-8444-444444444444";
const BYTES_0_TO_31: &str = r"'\x000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f'";

struct LinkCtrl {
    postgres: Postgres,
    redis: Redis,
}

impl LinkCtrl {
    /// Creates LinkCtrl's schema with the link `/promo`, and then runs `sql`.
    fn with(sql: &str) -> Self {
        let postgres = Postgres::empty();
        let grants = include_str!("../../../docs/linkctrl.md").split("```").nth(1).unwrap();
        postgres.sql(include_str!("schema.sql"));
        postgres.sql(grants.strip_prefix("sql").unwrap());
        postgres.sql(&format!(
            "INSERT INTO links (alias, primary_url) VALUES ('promo', 'https://d.example/1'); {sql}"
        ));
        Self { postgres, redis: Redis::new() }
    }

    fn url(&self) -> String {
        self.postgres.url().replace("postgres@", "hopd@")
    }

    fn replica(&self) -> Hopd {
        self.postgres
            .replica()
            .env("HOPD_DATABASE_URL", &self.url())
            .env("HOPD_REDIS_URL", &self.redis.url())
            .env("LINKCTRL_TRUSTED_PROXIES", "10.0.0.0/8,127.0.0.1/32   # the balancers")
    }

    fn start(&self) -> Daemon {
        attached(self.replica())
    }

    fn call(&self, args: &[&str]) -> Hopd {
        Hopd::call(args).env("HOPD_DATABASE_URL", &self.url())
    }

    fn publish(&self, message: &str) {
        self.redis.run::<u64>(&["PUBLISH", "lc:inval:v3", message]);
    }

    fn point_promo_at(&self, target: &str) {
        self.postgres
            .sql(&format!("UPDATE links SET primary_url = '{target}' WHERE alias = 'promo'"));
    }
}

fn attached(hopd: Hopd) -> Daemon {
    let daemon = hopd.start();
    comes_to_hear(&daemon);
    daemon
}
