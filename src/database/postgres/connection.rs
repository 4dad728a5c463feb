//! One connection, and running work on it with a time limit. Every limit is lengthened by the
//! [allowance](RoundTrip::allowance) for the server's distance.
//!
//! Work is boxed on its way through, since each layer would otherwise double the size of its future.

use std::{
    future::poll_fn,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::{sync::mpsc, task::JoinSet, time::timeout};
use tokio_postgres::{
    AsyncMessage, CancelToken, Client, Config, Notification, config::SslMode, error::SqlState,
};

use super::{
    RoundTrip, Timeouts,
    distance::{Distance, Ping},
    parameters::Server,
    require_auth::Connector,
};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The capacity of the queue of notifications. When it is full, the connection stops reading, and
/// Postgres holds the rest.
const NOTIFICATIONS: usize = 1024;

/// What a server lets a connection do, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    ReadWrite,
    /// A primary that refuses writes. It still delivers notifications.
    ReadOnly,
    Standby,
}

pub struct Connection {
    pub client: Client,
    /// As it was when the connection was made.
    pub access: Access,
    distance: Arc<Distance>,
    notifications: mpsc::Receiver<Notification>,
    /// Dropping the set ends the task, and so closes even a socket that has gone silent.
    driver: JoinSet<()>,
    tls: Connector,
}

impl Connection {
    pub(super) async fn open(mut config: Config, server: &Server) -> anyhow::Result<Self> {
        let (tls, distance) = (server.connector.clone(), Arc::clone(&server.distance));
        let (client, mut socket) = match config.connect(tls.clone()).await {
            // As in libpq: the server may offer TLS, and then admit this user only without it.
            Err(error)
                if config.get_ssl_mode() == SslMode::Prefer
                    && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
            {
                config.ssl_mode(SslMode::Disable).connect(tls.clone()).await.map_err(|_| error)?
            }
            outcome => outcome?,
        };
        let (sender, notifications) = mpsc::channel(NOTIFICATIONS);
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    _ = sender.send(notification).await;
                }
            }
        });
        let mut connection =
            Self { client, access: Access::ReadWrite, distance, notifications, driver, tls };
        connection.access = connection.ping().await?;
        Ok(connection)
    }

    /// Measures the server's distance, and returns what it allows now.
    pub async fn ping(&self) -> Result<Access, tokio_postgres::Error> {
        let sql = "SELECT clock_timestamp(), pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
        let sent_at = Instant::now();
        let row = self.client.query_typed_one(sql, &[]).await?;
        let (answered_at, server_time) = (Instant::now(), row.try_get(0)?);
        self.distance.record(Ping { took: answered_at - sent_at, answered_at, server_time });
        Ok(match (row.try_get(1)?, row.try_get(2)?) {
            (true, _) => Access::Standby,
            (_, true) => Access::ReadOnly,
            _ => Access::ReadWrite,
        })
    }

    pub fn round_trip(&self) -> RoundTrip {
        self.distance.round_trip()
    }

    /// Fails once the connection has ended.
    pub async fn notification(&mut self) -> anyhow::Result<Notification> {
        self.notifications.recv().await.context("Postgres closed the connection")
    }

    /// Runs `work` with a time limit. If that is exceeded, the statement is cancelled, and the
    /// connection must not be used again.
    pub async fn within<T, E: Into<anyhow::Error>>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        self.deadline(limit).run(work).await
    }

    /// Like [`within`](Self::within), for a single statement. The server enforces the limit too.
    pub async fn ask<T, E>(
        &self,
        limit: Duration,
        statement: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T>
    where
        E: From<tokio_postgres::Error> + Into<anyhow::Error>,
    {
        let timeouts = Timeouts::within(limit).allowing_for(self.round_trip());
        self.within(limit, Box::pin(timeouts.around(&self.client, statement))).await
    }

    /// Sends a whole transaction at once, so that its locks are never held across a round trip.
    /// `work` must send all its statements before it waits for any answer.
    ///
    /// The server refuses to commit once the time is up, so a transaction that was held up in the
    /// network changes nothing after its caller has been told that it failed.
    pub async fn transact_at_once<T>(
        &self,
        timeouts: Timeouts,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> anyhow::Result<T> {
        let (timeouts, deadline) =
            (timeouts.allowing_for(self.round_trip()), self.deadline(timeouts.statement));
        let last_moment = self.distance.server_time(Instant::now() + deadline.limit);
        let last_moment = last_moment.context("the server's clock is out of range")?;
        let refuse_if_late = format!(
            "DO $$ BEGIN IF clock_timestamp() > '{last_moment}' THEN RAISE query_canceled USING MESSAGE = 'it came too late'; END IF; END $$"
        );
        let in_time = async {
            let (value, checked) =
                tokio::join!(biased; work, self.client.batch_execute(&refuse_if_late));
            value.and_then(|value| checked.map(|()| value))
        };
        deadline.run(Box::pin(timeouts.around(&self.client, in_time))).await
    }

    /// Runs `work` in a transaction. If the caller gives up, its statement is cancelled.
    pub async fn transact<T, E: Into<anyhow::Error>>(
        &self,
        timeouts: Timeouts,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let timeouts = timeouts.allowing_for(self.round_trip());
        let mut running = CancelOnDrop(Some(self.deadline(timeouts.statement)));
        let work = Box::pin(timeouts.transact(&self.client, work));
        let outcome = self.within(timeouts.statement, work).await;
        running.0 = None;
        outcome
    }

    /// A time limit that does not borrow the connection, for work that needs `&mut Client`.
    pub fn deadline(&self, limit: Duration) -> Deadline {
        let limit = limit + self.round_trip().allowance();
        Deadline { limit, token: self.client.cancel_token(), tls: self.tls.clone() }
    }

    /// Closes the connection cleanly, so that the server does not log it as lost.
    pub async fn close(self) {
        drop(self.client);
        _ = timeout(Duration::from_secs(1), self.driver.join_all()).await;
    }
}

pub struct Deadline {
    limit: Duration,
    token: CancelToken,
    tls: Connector,
}

impl Deadline {
    pub async fn run<T, E: Into<anyhow::Error>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let limit = self.limit;
        let Some(outcome) = while_awake(limit, work).await else {
            self.cancel();
            anyhow::bail!("Postgres did not answer within {limit:?}");
        };
        outcome.map_err(Into::into)
    }

    /// Cancels the running statement. One that is waiting for a lock would otherwise outlive its
    /// connection, and such statements would pile up on the server.
    fn cancel(self) {
        let Self { token, tls, .. } = self;
        tokio::spawn(async move { timeout(CONNECT_TIMEOUT, token.cancel_query(tls)).await });
    }
}

/// `None` if `work` takes longer than the limit. If this process was frozen when the time ran out, the server
/// is not to blame, and gets the time once more.
pub async fn while_awake<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    const FROZEN: Duration = Duration::from_millis(250);
    let (mut work, started) = (std::pin::pin!(work), Instant::now());
    match timeout(limit, &mut work).await {
        Err(_) if started.elapsed() > limit + FROZEN => timeout(limit, work).await.ok(),
        outcome => outcome.ok(),
    }
}

struct CancelOnDrop(Option<Deadline>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some(deadline), Ok(_)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            deadline.cancel();
        }
    }
}
