//! This thread's own connection to PostgreSQL.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::sync::Mutex;
use tokio_postgres::{Client, Error};

use crate::{
    database::{
        Database, Schema,
        native::usable::Need,
        postgres::{Connection, Timeouts},
    },
    table::Published,
};

const TIMEOUT: Duration = Duration::from_secs(5);

/// It is made when first needed, and used by one caller at a time in order of arrival.
pub(super) struct Session {
    database: Arc<Database>,
    table: Arc<Published>,
    connection: Mutex<Option<Connection>>,
}

impl Session {
    pub fn new(database: Arc<Database>, table: Arc<Published>) -> Self {
        Self { database, table, connection: Mutex::default() }
    }

    /// `None` until the backend has learned which database this is.
    pub fn schema(&self) -> Option<&'static dyn Schema> {
        let table = self.table.load();
        table.database_id().map(|_| self.database.schema_named(table.serving_policy().name))
    }

    /// Runs `work` in one transaction, if the schema is whole. The connection is dropped after any failure.
    pub async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let schema = self.schema().context("the database has not been reached yet")?;
        let mut kept = self.connection.lock().await;
        let connection = match kept.take().filter(|it| !it.client.is_closed()) {
            Some(connection) => connection,
            None => self.database.servers.connect().await?,
        };
        let timeouts = Timeouts { idle: TIMEOUT, ..Timeouts::within(TIMEOUT) };
        let timeouts = Need::Whole.guard_in(schema, timeouts);
        let value = connection.transact(timeouts, work(&connection.client)).await?;
        *kept = Some(connection);
        Ok(value)
    }
}
