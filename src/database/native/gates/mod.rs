//! The counters for gates, which all replicas share. Each function must run inside a transaction.

mod forms;

use std::rc::Rc;

use async_trait::async_trait;
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{Native, attempts::Attempts};
use crate::{
    database::{
        postgres::params,
        redis,
        schema::{AttemptCounter, GateStore, GateVisitor, pass_each},
    },
    link::{Admission, GateCheck, Moment},
};

#[async_trait]
impl GateStore for Native {
    async fn pass(
        &self,
        client: &Client,
        visitors: &[(Uuid, GateCheck)],
    ) -> Result<Vec<Option<u64>>, Error> {
        let links: Vec<_> = visitors.iter().map(|(link, _)| *link).collect();
        let (advances, dry_runs): (Vec<_>, Vec<_>) =
            visitors.iter().map(|(_, it)| (it.advances_rotation, it.is_dry_run)).unzip();
        let parameters = params![links, advances, dry_runs];
        let rows = client.query_typed("SELECT hopd_pass($1, $2, $3)", &parameters).await?;
        rows.iter()
            .map(|row| Ok(row.try_get::<_, Option<i64>>(0)?.map(i64::unsigned_abs)))
            .collect()
    }

    async fn pass_once(
        &self,
        client: &Client,
        visitors: &[GateVisitor],
    ) -> Result<Vec<Admission>, Error> {
        if visitors.iter().any(|it| it.form.is_some()) {
            forms::pass(client, visitors).await
        } else {
            pass_each(self, client, visitors).await
        }
    }

    fn attempt_counter(&self, attempts_per_minute: u16) -> Rc<dyn AttemptCounter> {
        Rc::new(Attempts::new(attempts_per_minute))
    }

    fn visitors_set(&self, database_id: Uuid, domain: Uuid, _: Uuid, now: Moment) -> String {
        redis::visitors_set(&redis::prefix(database_id), domain, now.day())
    }
}

/// Deletes the buckets that have refilled, since a missing bucket counts as full.
pub async fn prune(client: &Client) -> Result<(), Error> {
    client.batch_execute("SELECT pg_advisory_xact_lock(x'686f7064'::int, 3); DELETE FROM hopd_attempts WHERE full_at < now()").await
}
