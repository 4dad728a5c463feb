//! Serving the database of LinkCtrl, another link shortener, exactly as LinkCtrl itself would.
//!
//! Everything that hopd knows about LinkCtrl is in this folder. The rest of hopd sees one value,
//! which is made at start: a [`Schema`], and the [`ServingPolicy`] that comes with it. hopd never
//! creates or alters a table there, and writes only counters, clicks, daily salts and the status
//! of domains' certificates.

mod attempts;
mod click_ids;
mod clicks;
mod domains;
mod edits;
mod gates;
mod links;
pub mod paths;

mod router;
mod routes;
mod settings;
mod tables;
mod variables;

use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
pub use click_ids::ClickIds;
pub use settings::LinkCtrlSettings;
use tokio_postgres::{Client, Error};
use uuid::Uuid;
pub use variables::defaults_from_environment;

use self::router::LinkCtrlRouter;
use crate::{
    database::{
        Schema,
        schema::{ForeignSchema, SchemaMismatch},
    },
    link::language,
    table::ServingPolicy,
};

pub struct LinkCtrl {
    settings: LinkCtrlSettings,
    policy: ServingPolicy,
    /// Set once LinkCtrl has shown itself to be a later version than the one that hopd knows.
    is_newer: AtomicBool,
}

impl LinkCtrl {
    /// The value is needed until the process ends, so it is never freed.
    pub fn new(settings: LinkCtrlSettings) -> &'static Self {
        let policy = ServingPolicy {
            name: "linkctrl",
            router: Some(Box::new(LinkCtrlRouter(settings.clone()))),
            serves_www: false,
            reserves_unverified_hosts: false,
            // To LinkCtrl, a POST to `/healthz` is a POST to an unknown alias.
            reserves_health_paths: false,
            has_public_tls_check: true,
            read_language: language::first,
            // LinkCtrl's reports count everyone but bots, and their figures must not depend on
            // which program served the click.
            counts_only_people: false,
            // LinkCtrl parses the query as part of the form, and ignores a form that it cannot
            // parse.
            needs_wellformed_query: true,
            attributes_clicks: true,
        };
        Box::leak(Box::new(Self { settings, policy, is_newer: AtomicBool::new(false) }))
    }
}

#[async_trait]
impl Schema for LinkCtrl {
    fn serving_policy(&self) -> &ServingPolicy {
        &self.policy
    }

    fn read_only_reason(&self) -> Option<&'static str> {
        Some(
            "this database is LinkCtrl's, and hopd only serves it: make changes in LinkCtrl's dashboard or through its API, at /api/v1",
        )
    }

    async fn check(&self, client: &Client) -> anyhow::Result<Uuid> {
        let lacking = tables::lacking(client).await?.join(", ");
        let message = format!(
            "this LinkCtrl database lacks what hopd reads, as LinkCtrl 0.3.0 has it: {lacking}"
        );
        anyhow::ensure!(lacking.is_empty(), SchemaMismatch::new(message));
        Ok(tables::install_id(client).await?)
    }
}

#[async_trait]
impl ForeignSchema for LinkCtrl {
    async fn is_present(&self, client: &Client) -> Result<bool, Error> {
        let sql = "SELECT to_regclass('hopd_migrations') IS NULL
            AND num_nulls(to_regclass('goose_db_version'), to_regclass('links')) = 0";
        client.query_typed_one(sql, &[]).await?.try_get(0)
    }
}
