//! The admin listener's own connections to Postgres, so that no slow call holds up a visitor's
//! lookup.

mod turns;

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
};

pub(super) use self::turns::{Turn, Turns};
use crate::database::{
    Caller, Database, Store,
    postgres::{Access, Timeouts},
};

/// How many connections calls may hold. It is more than the slow kinds of work can take together.
const MAX_CALLS: usize = 6;
const MAX_CALLS_OF_TENANT: usize = 3;
/// One more is left for the upkeep, and one for checking keys.
const MAX_CONNECTIONS: usize = MAX_CALLS + 2;
/// Reports are slow, so they may use only some of the connections.
const MAX_REPORTS: usize = 2;
const MAX_BULK_EDITS: usize = 2;
const PING_TIMEOUT: Duration = Duration::from_millis(500);

/// The connections that nobody holds. The one that was returned last is taken first.
type Idle = Arc<Mutex<Vec<Store>>>;

pub struct AdminPool {
    pub(super) database: Arc<Database>,
    idle: Idle,
    connections: Arc<Semaphore>,
    call_turns: Turns,
    pub(super) report_turns: Turns,
    /// Postgres makes edits of domains wait for each other. They wait here first, so as not to hold
    /// a connection each.
    pub(super) domain_edit_turns: Turns,
    pub(super) bulk_turns: Turns,
}

impl AdminPool {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            idle: Idle::default(),
            connections: Semaphore::new(MAX_CONNECTIONS).into(),
            call_turns: Turns::new(MAX_CALLS, MAX_CALLS_OF_TENANT),
            report_turns: Turns::new(MAX_REPORTS, 1),
            domain_edit_turns: Turns::new(1, 1),
            bulk_turns: Turns::new(MAX_BULK_EDITS, 1),
        }
    }

    /// A connection for work that no caller's domains limit.
    pub(super) async fn get_for_hopd(&self) -> anyhow::Result<PooledStore> {
        self.connect(Arc::new(Caller::OPERATOR), None).await
    }

    pub(super) async fn get(&self, caller: Arc<Caller>) -> anyhow::Result<PooledStore> {
        let turn = self.call_turns.take(&caller).await;
        self.connect(caller, Some(turn)).await
    }

    async fn connect(
        &self,
        caller: Arc<Caller>,
        turn: Option<Turn>,
    ) -> anyhow::Result<PooledStore> {
        let permit = Arc::clone(&self.connections).acquire_owned().await?;
        let store = Store { caller, ..self.reuse_or_open().await? };
        Ok(PooledStore {
            store: Some(store),
            idle: Arc::clone(&self.idle),
            held: Some((permit, turn)),
        })
    }

    async fn reuse_or_open(&self) -> anyhow::Result<Store> {
        let next_idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        while let Some(Store { connection, .. }) = next_idle() {
            // Asking for the schema again also shows that the connection still works.
            let schema = self.database.find_schema(&connection.client);
            let asked = async { tokio::try_join!(connection.ping(), schema) };
            if let Ok((access, schema)) = connection.within(PING_TIMEOUT, asked).await
                && (access == Access::ReadWrite || self.database.servers.is_read_only())
            {
                return Ok(Store::new(connection, schema));
            }
        }
        let connection = self.database.servers.connect().await?;
        let asked = self.database.find_schema(&connection.client);
        let schema = connection.within(Timeouts::READ.statement, asked).await?;
        Ok(Store::new(connection, schema))
    }
}

/// A connection from the pool. It is returned when this is dropped.
pub(super) struct PooledStore {
    store: Option<Store>,
    idle: Idle,
    held: Option<(OwnedSemaphorePermit, Option<Turn>)>,
}

impl PooledStore {
    /// Closes the connection, which would otherwise keep buffers as large as its largest message.
    pub fn close(mut self) {
        self.store = None;
    }
}

impl Deref for PooledStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("only the drop takes it")
    }
}

impl DerefMut for PooledStore {
    fn deref_mut(&mut self) -> &mut Store {
        self.store.as_mut().expect("only the drop takes it")
    }
}

impl Drop for PooledStore {
    /// A call that was abandoned may have left a statement running. A ping waits behind that
    /// statement, and cancels it when it times out.
    fn drop(&mut self) {
        let (Some(store), Ok(runtime)) = (self.store.take(), Handle::try_current()) else { return };
        let (idle, held) = (Arc::clone(&self.idle), self.held.take());
        runtime.spawn(async move {
            let (_held, connection) = (held, &store.connection);
            if connection.within(PING_TIMEOUT, connection.client.check_connection()).await.is_ok() {
                idle.lock().unwrap_or_else(PoisonError::into_inner).push(store);
            }
        });
    }
}
