//! How long each kind of work may wait for a lock, and how long it may run.
//!
//! The timeouts are set for each transaction, since a connection pooler would pass a session's
//! settings on to other clients.

use std::time::Duration;

use futures_util::future::join_all;
use tokio_postgres::{Client, Error, Transaction, error::SqlState};

use super::RoundTrip;

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub lock: Duration,
    pub statement: Duration,
    /// The longest pause between two statements of a transaction, so that a process that is cut off
    /// or frozen does not keep its locks.
    pub idle: Duration,
    /// Statements that run first, and fail if the transaction must not go on.
    pub guard: &'static [String],
}

impl Timeouts {
    /// The API's reads.
    pub const READ: Self = Self::seconds(3, 30, 10);
    /// The API's edits of links. If a link is locked, they give their connection back and try
    /// again.
    pub const LINK_EDIT: Self = Self { lock: Duration::from_millis(20), ..Self::READ };
    /// The API's edits of many links, and of a domain, whose matching applies to all its links.
    pub const BULK_EDIT: Self = Self::seconds(3, 600, 10);
    pub const REPORT: Self = Self::seconds(3, 600, 10);
    pub const CLICKS: Self = Self::seconds(10, 30, 10);
    /// The background's work may have to wait for a batch of clicks.
    pub const UPKEEP: Self = Self::seconds(10, 600, 10);
    pub const CLICK_RETENTION: Self = Self::seconds(3, 600, 10);
    /// A replica's own small jobs, such as reading the domains or storing a certificate.
    pub const BACKGROUND: Self = Self::seconds(5, 5, 5);
    /// A command may write to a pager, so it may be idle for as long as it likes.
    pub const COMMAND: Self = Self::seconds(30, 600, 0);
    pub const COMMAND_EDIT: Self = Self::seconds(30, 600, 10);

    const fn seconds(lock: u64, statement: u64, idle: u64) -> Self {
        Self {
            lock: Duration::from_secs(lock),
            statement: Duration::from_secs(statement),
            idle: Duration::from_secs(idle),
            guard: &[],
        }
    }

    /// For the backend's work, which has a deadline of its own.
    pub fn within(limit: Duration) -> Self {
        Self { lock: limit, statement: limit, idle: Duration::from_millis(500), guard: &[] }
    }

    /// Packets can be lost between two statements, even if they were sent at once.
    pub(super) fn allowing_for(self, round_trip: RoundTrip) -> Self {
        let idle = if self.idle.is_zero() { self.idle } else { self.idle + round_trip.allowance() };
        Self { idle, ..self }
    }

    pub fn sql(self) -> String {
        let [lock, statement, idle] =
            [self.lock, self.statement, self.idle].map(|it| it.as_millis().min(i32::MAX as u128));
        format!(
            "SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement}; \
             SET LOCAL idle_in_transaction_session_timeout = {idle}"
        )
    }

    pub async fn begin(self, client: &mut Client) -> Result<Transaction<'_>, Error> {
        let transaction = client.transaction().await?;
        self.start(transaction.client(), "SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        Ok(transaction)
    }

    /// Runs `work`, which must be one statement, in a transaction with these timeouts. `BEGIN`, the
    /// statement and `COMMIT` are pipelined, so they take one round trip.
    pub async fn around<T, E: From<Error>>(
        self,
        client: &Client,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (begun, value, committed) =
            tokio::join!(biased; self.start(client, BEGIN), work, client.batch_execute("COMMIT"));
        begun?;
        value.and_then(|value| Ok(committed.map(|()| value)?))
    }

    /// Runs `work` in a transaction with these timeouts. `COMMIT` is sent only after the result has
    /// arrived, so a caller that gives up before then has changed nothing.
    pub async fn transact<T, E: Into<anyhow::Error>>(
        self,
        client: &Client,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let (begun, value) = tokio::join!(biased; self.start(client, BEGIN), work);
        begun?;
        let ended = client.batch_execute(if value.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
        value.map_err(Into::into).and_then(|value| Ok(ended.map(|()| value)?))
    }

    /// Sends a transaction's `first` statement, these timeouts and the guard, all at once.
    pub async fn start(self, client: &Client, first: &str) -> Result<(), Error> {
        let first = format!("{first}; {}", self.sql());
        let sent = [&first].into_iter().chain(self.guard).map(|sql| client.batch_execute(sql));
        join_all(sent).await.into_iter().collect()
    }
}

/// Whether the error is a lock timeout. The connection is still usable after one.
pub fn is_lock_timeout(error: &(dyn std::error::Error + 'static)) -> bool {
    has_sql_state(error, &SqlState::LOCK_NOT_AVAILABLE)
}

/// Whether a write was refused because the server accepts none. The connection is still usable.
pub fn is_read_only(error: &(dyn std::error::Error + 'static)) -> bool {
    has_sql_state(error, &SqlState::READ_ONLY_SQL_TRANSACTION)
}

/// Whether `error`, or any of its causes, is an error from Postgres with this code.
pub fn has_sql_state(error: &(dyn std::error::Error + 'static), state: &SqlState) -> bool {
    std::iter::successors(Some(error), |it| it.source())
        .any(|cause| cause.downcast_ref::<Error>().and_then(Error::code) == Some(state))
}
