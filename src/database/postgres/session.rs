//! A connection that is made when it is first needed, and again after it has failed.

use tokio::sync::{Mutex, MutexGuard, watch};
use tokio_postgres::Client;

use super::{Connection, Servers, Timeouts, is_lock_timeout};

/// One caller at a time uses it, in order of arrival.
pub struct Session {
    servers: Servers,
    kept: Mutex<Option<(Connection, watch::Receiver<()>)>>,
}

/// The use of a session's connection. Dropping this closes the connection, unless it is [kept](Self::keep).
pub struct Borrowed<'a> {
    pub connection: Connection,
    pub is_new: bool,
    reconnects: watch::Receiver<()>,
    place: MutexGuard<'a, Option<(Connection, watch::Receiver<()>)>>,
}

impl Session {
    pub fn new(servers: &Servers) -> Self {
        Self { servers: servers.clone(), kept: Mutex::default() }
    }

    pub async fn borrow(&self) -> anyhow::Result<Borrowed<'_>> {
        let mut place = self.kept.lock().await;
        let usable = place.take().filter(|(it, reconnects)| {
            !it.client.is_closed() && matches!(reconnects.has_changed(), Ok(false))
        });
        let is_new = usable.is_none();
        let (connection, reconnects) = match usable {
            Some(usable) => usable,
            None => (self.servers.connect().await?, self.servers.reconnects.subscribe()),
        };
        Ok(Borrowed { connection, is_new, reconnects, place })
    }

    pub async fn close(&self) {
        self.kept.lock().await.take();
    }

    /// Runs `work` in one transaction. The connection is closed after any failure but a lock timeout.
    pub async fn run<T, E: Into<anyhow::Error>>(
        &self,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        let mut it = self.borrow().await?;
        let outcome = tokio::select! {
            outcome = it.connection.transact(timeouts, work(&it.connection.client)) => outcome,
            _ = it.reconnects.changed() => anyhow::bail!("the connection may have gone silent"),
        };
        if outcome.as_ref().err().is_none_or(|error| is_lock_timeout(error.as_ref())) {
            it.keep();
        }
        outcome
    }
}

impl Borrowed<'_> {
    pub fn keep(mut self) {
        *self.place = Some((self.connection, self.reconnects));
    }
}
