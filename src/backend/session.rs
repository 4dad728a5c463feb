use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio_postgres::Client;

use super::Backend;
use crate::store::postgres::Connection;

/// A connection made when first needed, and used by one caller at a time in order of arrival.
#[derive(Default)]
pub(super) struct Session {
    /// With the signal to give it up.
    kept: Mutex<Option<(Connection, watch::Receiver<()>)>>,
}

impl Session {
    /// For a visitor, who waits no longer for their turn than for the work.
    pub async fn run_soon<T, E: Into<anyhow::Error>>(
        &self,
        backend: &Backend,
        limit: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        tokio::time::timeout(2 * limit, self.run(backend, limit, work)).await?
    }

    pub async fn run<T, E: Into<anyhow::Error>>(
        &self,
        backend: &Backend,
        limit: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        let mut kept = self.kept.lock().await;
        let usable = kept.take().filter(|(it, reconnect)| {
            !it.client.is_closed() && matches!(reconnect.has_changed(), Ok(false))
        });
        let (connection, mut reconnect) = match usable {
            Some(usable) => usable,
            None => (backend.database.connect().await?, backend.reconnect.subscribe()),
        };
        let value = tokio::select! {
            value = connection.within(limit, work(&connection.client)) => value?,
            _ = reconnect.changed() => anyhow::bail!("the connection may have gone silent"),
        };
        *kept = Some((connection, reconnect));
        Ok(value)
    }
}
