//! A connection that is made when it is first needed, and again after it has failed.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard, watch},
    time::sleep,
};
use tokio_postgres::Client;

use super::{Access, Connection, Servers, Timeouts, is_lock_timeout, is_read_only};

const CHECK_EVERY: Duration = Duration::from_millis(500);

/// What has happened to the servers since a connection was made.
#[derive(Clone)]
struct News {
    reconnects: watch::Receiver<()>,
    became_writable: watch::Receiver<()>,
}

impl News {
    fn from_now_on(servers: &Servers) -> Self {
        let Servers { reconnects, became_writable, .. } = servers;
        Self { reconnects: reconnects.subscribe(), became_writable: became_writable.subscribe() }
    }

    fn allows(&self, connection: &Connection) -> bool {
        let is_quiet = |it: &watch::Receiver<()>| matches!(it.has_changed(), Ok(false));
        !connection.client.is_closed()
            && is_quiet(&self.reconnects)
            && is_quiet(&self.became_writable)
    }

    /// Gives up on `work` if its connection may have gone silent.
    async fn watch_over<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            outcome = work => outcome,
            _ = self.reconnects.changed() => anyhow::bail!("the connection may have gone silent"),
        }
    }
}

fn leaves_connection_usable<T>(outcome: &anyhow::Result<T>) -> bool {
    outcome
        .as_ref()
        .err()
        .is_none_or(|it| is_lock_timeout(it.as_ref()) || is_read_only(it.as_ref()))
}

/// One caller at a time uses it, in order of arrival.
pub struct Session {
    servers: Servers,
    kept: Mutex<Option<(Connection, News)>>,
}

/// The use of a session's connection. Dropping this closes the connection, unless it is [kept](Self::keep).
pub struct Borrowed<'a> {
    pub connection: Connection,
    pub is_new: bool,
    news: News,
    place: MutexGuard<'a, Option<(Connection, News)>>,
}

impl Session {
    pub fn new(servers: &Servers) -> Self {
        Self { servers: servers.clone(), kept: Mutex::default() }
    }

    pub async fn borrow(&self) -> anyhow::Result<Borrowed<'_>> {
        let mut place = self.kept.lock().await;
        let usable = place.take().filter(|(connection, news)| news.allows(connection));
        let is_new = usable.is_none();
        let (connection, news) = match usable {
            Some(usable) => usable,
            None => (self.servers.connect().await?, News::from_now_on(&self.servers)),
        };
        Ok(Borrowed { connection, is_new, news, place })
    }

    pub async fn close(&self) {
        self.kept.lock().await.take();
    }

    /// Runs `work` in one transaction, which is committed once its result has arrived.
    pub async fn run<T, E: Into<anyhow::Error>>(
        &self,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        self.with(async |it| it.transact(timeouts, work(&it.client)).await).await
    }

    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut it = self.borrow().await?;
        let outcome = it.watch_over(work).await;
        if leaves_connection_usable(&outcome) {
            it.keep();
        }
        outcome
    }
}

impl Borrowed<'_> {
    /// For work with a long time limit. It is given up if the connection may have gone silent.
    pub async fn watch_over<T>(
        &mut self,
        work: impl AsyncFnOnce(&Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.news.watch_over(Box::pin(work(&self.connection))).await
    }

    pub fn keep(mut self) {
        *self.place = Some((self.connection, self.news));
    }
}

/// Like a [`Session`], for transactions that are [sent at once](Connection::transact_at_once). Those
/// cannot get mixed up, so a caller need not wait for the answer to the one before.
pub struct Pipeline {
    servers: Servers,
    kept: Mutex<Option<(Arc<Connection>, News)>>,
}

impl Pipeline {
    pub fn new(servers: &Servers) -> Self {
        Self { servers: servers.clone(), kept: Mutex::default() }
    }

    pub async fn run<T>(
        &self,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> anyhow::Result<T> {
        let (connection, mut news) = self.connect().await?;
        let transaction = connection.transact_at_once(timeouts, work(&connection.client));
        let outcome = news.watch_over(Box::pin(transaction)).await;
        // If it is locked, another caller is already making a new one.
        if let (false, Ok(mut kept)) = (leaves_connection_usable(&outcome), self.kept.try_lock()) {
            kept.take_if(|(it, _)| Arc::ptr_eq(it, &connection));
        }
        outcome
    }

    pub async fn close(&self) {
        self.kept.lock().await.take();
    }

    pub async fn access(&self) -> anyhow::Result<Access> {
        Ok(self.connect().await?.0.access)
    }

    /// Far from the server, connecting takes longer than a visitor may wait, so it is done ahead of need.
    pub async fn keep_ready(&self) {
        loop {
            if self.servers.round_trip().is_far() {
                _ = self.connect().await;
            }
            sleep(CHECK_EVERY).await;
        }
    }

    async fn connect(&self) -> anyhow::Result<(Arc<Connection>, News)> {
        let mut kept = self.kept.lock().await;
        let usable = match kept.take().filter(|(connection, news)| news.allows(connection)) {
            Some(usable) => usable,
            None => (self.servers.connect().await?.into(), News::from_now_on(&self.servers)),
        };
        Ok(kept.insert(usable).clone())
    }
}
