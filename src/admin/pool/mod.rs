//! The admin listener's own connections to Postgres, so that no slow call holds up a visitor's
//! lookup.

mod turns;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};

pub(super) use self::turns::{Turn, Turns};
use crate::database::{Caller, Database, Store, postgres::Timeouts};

/// How many connections calls may hold. It is more than the slow kinds of work can take together.
const MAX_CALLS: usize = 6;
const MAX_CALLS_OF_TENANT: usize = 3;
/// One more is left for the upkeep, and one for checking keys.
const MAX_CONNECTIONS: usize = MAX_CALLS + 2;
/// Reports are slow, so they may use only some of the connections.
const MAX_REPORTS: usize = 2;
const MAX_BULK_EDITS: usize = 2;
const PING_TIMEOUT: Duration = Duration::from_millis(500);

pub struct AdminPool {
    connections: managed::Pool<Manager>,
    call_turns: Turns,
    pub(super) report_turns: Turns,
    /// Postgres makes edits of domains wait for each other. They wait here first, so as not to hold
    /// a connection each.
    pub(super) domain_edit_turns: Turns,
    pub(super) bulk_turns: Turns,
}

impl AdminPool {
    pub fn new(database: Arc<Database>) -> anyhow::Result<Self> {
        let connections = managed::Pool::builder(Manager(database))
            .max_size(MAX_CONNECTIONS)
            .queue_mode(QueueMode::Lifo)
            .build()?;
        Ok(Self {
            connections,
            call_turns: Turns::new(MAX_CALLS, MAX_CALLS_OF_TENANT),
            report_turns: Turns::new(MAX_REPORTS, 1),
            domain_edit_turns: Turns::new(1, 1),
            bulk_turns: Turns::new(MAX_BULK_EDITS, 1),
        })
    }

    pub(super) fn database(&self) -> &Database {
        &self.connections.manager().0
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
        match self.connections.get().await {
            Ok(mut store) => {
                store.caller = caller;
                Ok(PooledStore(Some(store), turn))
            }
            Err(PoolError::Backend(error)) => Err(error),
            Err(other) => anyhow::bail!("{other}"),
        }
    }
}

struct Manager(Arc<Database>);

impl managed::Manager for Manager {
    type Type = Store;
    type Error = anyhow::Error;

    async fn create(&self) -> anyhow::Result<Store> {
        let connection = self.0.servers.connect().await?;
        let schema = connection
            .within(Timeouts::READ.statement, self.0.find_schema(&connection.client))
            .await?;
        Ok(Store::new(connection, schema))
    }

    /// Asking for the schema again also shows that the connection still works.
    async fn recycle(
        &self,
        Store { connection, schema, .. }: &mut Store,
        _: &Metrics,
    ) -> RecycleResult<anyhow::Error> {
        *schema = connection
            .within(PING_TIMEOUT, self.0.find_schema(&connection.client))
            .await
            .map_err(RecycleError::Backend)?;
        Ok(())
    }
}

/// A connection from the pool. It is returned when this is dropped.
pub(super) struct PooledStore(Option<Object<Manager>>, Option<Turn>);

impl PooledStore {
    /// Closes the connection, which would otherwise keep buffers as large as its largest message.
    pub fn close(mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Deref for PooledStore {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl DerefMut for PooledStore {
    fn deref_mut(&mut self) -> &mut Store {
        self.0.as_mut().expect("only the drop takes it")
    }
}

impl Drop for PooledStore {
    /// A call that was abandoned may have left a statement running. A ping waits behind that
    /// statement, and cancels it when it times out.
    fn drop(&mut self) {
        let (Some(store), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let turn = self.1.take();
        runtime.spawn(async move {
            let _turn = turn;
            let connection = &store.connection;
            if connection.within(PING_TIMEOUT, connection.client.check_connection()).await.is_err()
            {
                drop(Object::take(store));
            }
        });
    }
}
