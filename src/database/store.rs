//! Finding out which schema a database has, and connections that know it.

use std::sync::Arc;

use tokio_postgres::{Client, Error};

use super::{
    Caller, DatabaseIdentity, Schema, Transaction,
    native::{Native, usable::Need},
    postgres::{Connection, Servers, Timeouts},
    schema::ForeignSchema,
};

/// How to reach the database, and the schemas that it may turn out to have.
pub struct Database {
    pub servers: Servers,
    pub foreign: &'static dyn ForeignSchema,
}

impl Database {
    /// An empty database counts as hopd's own, since `hopd migrate` will make it that.
    pub async fn find_schema(&self, client: &Client) -> Result<&'static dyn Schema, Error> {
        Ok(if self.foreign.is_present(client).await? { self.foreign } else { &Native })
    }

    /// Finds the schema, and checks that this version of hopd can use it.
    pub async fn identify(&self, client: &Client) -> anyhow::Result<DatabaseIdentity> {
        let schema = self.find_schema(client).await?;
        Ok(DatabaseIdentity { id: schema.check(client).await?, schema })
    }

    /// The schema with this [name](crate::table::ServingPolicy::name).
    pub fn schema_named(&self, name: &str) -> &'static dyn Schema {
        if self.foreign.serving_policy().name == name { self.foreign } else { &Native }
    }
}

/// A connection for a command or an API call.
pub struct Store {
    pub connection: Connection,
    pub schema: &'static dyn Schema,
    pub caller: Arc<Caller>,
}

impl Store {
    pub fn new(connection: Connection, schema: &'static dyn Schema) -> Self {
        Self { connection, schema, caller: Arc::new(Caller::OPERATOR) }
    }

    /// Fails unless the schema is whole and has been migrated.
    pub async fn begin(&mut self, timeouts: Timeouts) -> Result<Transaction<'_>, Error> {
        let timeouts = Need::Current.guard_in(self.schema, timeouts);
        Ok(Transaction {
            inner: timeouts.begin(&mut self.connection.client).await?,
            schema: self.schema,
            caller: &self.caller,
        })
    }

    /// Runs `work` in a transaction, and commits it.
    pub async fn transact<T>(
        &mut self,
        timeouts: Timeouts,
        work: impl AsyncFnOnce(&Transaction) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let transaction = self.begin(timeouts).await?;
        let value = work(&transaction).await?;
        transaction.commit().await?;
        Ok(value)
    }

    /// A read-only transaction in which every query sees the same state of the database.
    pub async fn begin_snapshot(&mut self, timeouts: Timeouts) -> Result<Transaction<'_>, Error> {
        let inner = self.connection.client.transaction().await?;
        Need::Current
            .guard_in(self.schema, timeouts)
            .start(inner.client(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            .await?;
        Ok(Transaction { inner, schema: self.schema, caller: &self.caller })
    }
}
