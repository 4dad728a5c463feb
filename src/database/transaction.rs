use std::ops::Deref;

use tokio_postgres::{Client, Error};

use super::{Caller, Schema};

/// A transaction, with its database's schema and its caller. Dropping it without a commit rolls it back.
pub struct Transaction<'a> {
    pub(super) inner: tokio_postgres::Transaction<'a>,
    pub schema: &'static dyn Schema,
    pub caller: &'a Caller,
}

impl Transaction<'_> {
    pub async fn commit(self) -> Result<(), Error> {
        self.inner.commit().await
    }

    pub async fn rollback(self) -> Result<(), Error> {
        self.inner.rollback().await
    }
}

impl Deref for Transaction<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.inner.client()
    }
}
