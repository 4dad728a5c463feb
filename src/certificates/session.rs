//! This thread's own connection to PostgreSQL.

use std::sync::Arc;

use anyhow::Context;
use tokio_postgres::{Client, Error};

use crate::{
    database::{
        Database, Schema,
        native::usable::Need,
        postgres::{self, Timeouts},
    },
    table::Published,
};

pub(super) struct Session {
    database: Arc<Database>,
    table: Arc<Published>,
    connection: postgres::Session,
}

impl Session {
    pub fn new(database: Arc<Database>, table: Arc<Published>) -> Self {
        Self { connection: postgres::Session::new(&database.servers), database, table }
    }

    /// `None` until the backend has learned which database this is.
    pub fn schema(&self) -> Option<&'static dyn Schema> {
        let table = self.table.load();
        table.database_id().map(|_| self.database.schema_named(table.serving_policy().name))
    }

    /// Runs `work` in one transaction, if the schema is whole.
    pub async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let schema = self.schema().context("the database has not been reached yet")?;
        self.connection.run(Need::Whole.guard_in(schema, Timeouts::BACKGROUND), work).await
    }
}
