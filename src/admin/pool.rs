//! The admin listener's own connections, so that no slow call holds up a visitor's lookup.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_postgres::{Client, Transaction};

use crate::database::postgres::{Connection, Database, Timeouts};

const MAX_CONNECTIONS: usize = 4;
/// The other connections stay free for calls that are quick.
const MAX_REPORTS: usize = 2;
const PING_TIMEOUT: Duration = Duration::from_millis(500);

type Idle = Arc<Mutex<Vec<Connection>>>;

pub struct AdminPool {
    database: Arc<Database>,
    idle: Idle,
    room: Arc<Semaphore>,
    pub(super) room_for_reports: Semaphore,
    /// Edits of domains take turns in Postgres anyway, and must not wait for theirs on a connection each.
    pub(super) room_for_domain_edits: Semaphore,
}

pub(super) struct Lease {
    idle: Idle,
    /// Until the drop.
    held: Option<(Connection, OwnedSemaphorePermit)>,
}

impl AdminPool {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            idle: Idle::default(),
            room: Semaphore::new(MAX_CONNECTIONS).into(),
            room_for_reports: Semaphore::new(MAX_REPORTS),
            room_for_domain_edits: Semaphore::new(1),
        }
    }

    pub(super) async fn lease(&self) -> anyhow::Result<Lease> {
        let permit = Arc::clone(&self.room).acquire_owned().await?;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let connection = match idle {
            Some(it) if answers(&it).await => it,
            _ => self.database.connect().await?,
        };
        Ok(Lease { idle: Arc::clone(&self.idle), held: Some((connection, permit)) })
    }
}

impl Lease {
    pub fn client(&mut self) -> &mut Client {
        &mut self.held.as_mut().expect("only the drop takes it").0.client
    }

    pub async fn reading(&mut self) -> Result<Transaction<'_>, tokio_postgres::Error> {
        Timeouts::READ.begin(self.client()).await
    }
}

impl Drop for Lease {
    /// A call that was given up may have left a statement running. The ping then waits behind it, and cancels it.
    fn drop(&mut self) {
        let (idle, Some((connection, permit))) = (Arc::clone(&self.idle), self.held.take()) else {
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            if answers(&connection).await {
                idle.lock().unwrap_or_else(PoisonError::into_inner).push(connection);
            }
            drop(permit);
        });
    }
}

async fn answers(connection: &Connection) -> bool {
    connection.within(PING_TIMEOUT, connection.client.check_connection()).await.is_ok()
}
