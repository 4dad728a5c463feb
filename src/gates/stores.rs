//! How the gates reach Postgres and Redis.

use std::{rc::Rc, sync::Arc, time::Duration};

use tokio::time::timeout;
use tracing::warn;

use crate::{
    database::{
        backend::Connections,
        postgres::{Timeouts, is_lock_timeout},
    },
    metrics::Metrics,
    visitor::Salts,
};

pub struct GateStores {
    pub connections: Rc<Connections>,
    pub salts: Arc<Salts>,
    pub metrics: Arc<Metrics>,
}

impl GateStores {
    /// The timeouts for the transactions of gates. They are longer than a lookup's, since a commit
    /// waits for the disk, and giving up on one may cost the visitor a click.
    pub(super) fn timeouts(&self) -> Timeouts {
        self.connections.guard(Timeouts::within(4 * self.connections.timeouts.postgres))
    }

    /// How long a visitor may wait for their turn, and then again for the answer.
    pub(super) fn patience(&self) -> Duration {
        self.timeouts().statement + self.connections.allowance()
    }

    /// Waiting for a connection and doing the `work` may together take twice the patience.
    /// Any failure but a lock timeout is logged and counted.
    pub(super) async fn for_visitor<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let outcome = timeout(2 * self.patience(), work).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("no connection in time")));
        outcome.inspect_err(|error| {
            if !is_lock_timeout(error.as_ref()) {
                self.metrics.backend.postgres_errors.add(1);
                warn!("a gate cannot be decided, and answers 503: {error:#}");
            }
        })
    }
}
