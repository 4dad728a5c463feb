use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use tokio_postgres::Client;
use tracing::warn;

use super::Backend;
use crate::database::{
    native::usable::Need,
    postgres::{Connection, Timeouts, is_lock_timeout},
};

/// A connection made when first needed, and used by one caller at a time in order of arrival.
#[derive(Default)]
pub struct LazyConnection {
    /// The open connection, and a receiver of [`Backend::reconnects`] that says when to drop it.
    kept: Mutex<Option<(Connection, watch::Receiver<()>)>>,
}

impl LazyConnection {
    /// Like [`run`](Self::run), for a visitor at a gate. Waiting for the connection and doing the
    /// work may together take twice the statement timeout. Any failure but a lock timeout is logged
    /// and counted.
    pub async fn run_for_visitor<T, E: Into<anyhow::Error>>(
        &self,
        backend: &Backend,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        let outcome = timeout(2 * timeouts.statement, self.run(backend, timeouts, work)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("no connection in time")));
        outcome.inspect_err(|error| {
            if !is_lock_timeout(error.as_ref()) {
                backend.metrics.backend.postgres_errors.add(1);
                warn!("a gate cannot be decided, and answers 503: {error:#}");
            }
        })
    }

    /// Runs `work` in one transaction, if the schema is whole. The connection is dropped after any
    /// failure but a lock timeout.
    pub async fn run<T, E: Into<anyhow::Error>>(
        &self,
        backend: &Backend,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        let mut kept = self.kept.lock().await;
        let usable = kept.take().filter(|(it, reconnects)| {
            !it.client.is_closed() && matches!(reconnects.has_changed(), Ok(false))
        });
        let (connection, mut reconnects) = match usable {
            Some(usable) => usable,
            None => (backend.database.servers.connect().await?, backend.reconnects.subscribe()),
        };
        let timeouts = Need::Whole.guard_in(backend.schema(), timeouts);
        let outcome = tokio::select! {
            outcome = connection.transact(timeouts, work(&connection.client)) => outcome,
            _ = reconnects.changed() => anyhow::bail!("the connection may have gone silent"),
        };
        if outcome.as_ref().err().is_none_or(|error| is_lock_timeout(error.as_ref())) {
            *kept = Some((connection, reconnects));
        }
        outcome
    }
}
