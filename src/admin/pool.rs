//! The admin listener's own connections, so that no slow call holds up a visitor's lookup.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_postgres::Client;

use crate::store::postgres::{Connection, Database};

const MAX_CONNECTIONS: usize = 4;
const PING_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Pool {
    database: Arc<Database>,
    idle: Mutex<Vec<Connection>>,
    room: Semaphore,
}

pub(super) struct Lease<'a> {
    pool: &'a Pool,
    /// Until the drop.
    connection: Option<Connection>,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database, idle: Mutex::default(), room: Semaphore::new(MAX_CONNECTIONS) }
    }

    pub(super) async fn lease(&self) -> anyhow::Result<Lease<'_>> {
        let _permit = self.room.acquire().await?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match idle {
            Some(it) if it.within(PING_TIMEOUT, it.client.check_connection()).await.is_ok() => it,
            _ => self.database.connect().await?,
        };
        Ok(Lease { pool: self, connection: Some(connection), _permit })
    }
}

impl Lease<'_> {
    pub fn client(&mut self) -> &mut Client {
        &mut self.connection.as_mut().expect("only the drop takes it").client
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool
            .idle
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(self.connection.take());
    }
}
