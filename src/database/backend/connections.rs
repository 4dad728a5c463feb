//! What the backend's tasks need to reach Postgres and Redis. The gates get only this much of the backend.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, task::spawn_local};

use crate::database::{
    Database, DatabaseIdentity, Schema,
    native::{Native, usable::Need},
    postgres::{Pipeline, Session, Timeouts},
    redis::RedisConnection,
};

#[derive(Debug, Clone, Copy)]
pub struct BackendTimeouts {
    pub redis: Duration,
    pub postgres: Duration,
    /// For one step of bringing Redis up to date.
    pub invalidation: Duration,
    pub probe_every: Duration,
    pub probe_answer: Duration,
}

pub struct Connections {
    pub(super) database: Arc<Database>,
    pub timeouts: BackendTimeouts,
    /// Which database this is. It comes from the dump until Postgres has been reached.
    pub(super) identity: watch::Sender<Option<DatabaseIdentity>>,
    pub(super) redis: RefCell<Option<RedisConnection>>,
    pub(super) is_outage: Cell<bool>,
}

impl Connections {
    /// The database's schema. Until the database has been identified, this is hopd's own.
    pub fn schema(&self) -> &'static dyn Schema {
        self.identity.borrow().map_or(&Native, |it| it.schema)
    }

    /// Waits until it is known which database this is.
    pub async fn identified(&self) -> DatabaseIdentity {
        let mut identity = self.identity.subscribe();
        let known = identity.wait_for(Option::is_some).await.ok().and_then(|it| *it);
        known.expect("the sender is a field of self")
    }

    /// What every wait for Postgres is lengthened by, because of its distance.
    pub fn allowance(&self) -> Duration {
        self.database.servers.round_trip().allowance()
    }

    pub fn is_far(&self) -> bool {
        self.database.servers.round_trip().is_far()
    }

    pub fn is_outage(&self) -> bool {
        self.is_outage.get()
    }

    /// `None` if Redis is not configured, or while its circuit breaker is open.
    pub fn redis(&self) -> Option<RedisConnection> {
        self.redis.borrow().clone()
    }

    pub fn session(&self) -> Session {
        Session::new(&self.database.servers)
    }

    /// For queries that visitors wait for. It lasts as long as the backend's thread.
    pub fn pipeline(&self) -> Rc<Pipeline> {
        let pipeline = Rc::new(Pipeline::new(&self.database.servers));
        let kept = Rc::clone(&pipeline);
        spawn_local(async move { kept.keep_ready().await });
        pipeline
    }

    /// Makes a transaction with these timeouts fail unless the schema is whole.
    pub fn guard(&self, timeouts: Timeouts) -> Timeouts {
        Need::Whole.guard_in(self.schema(), timeouts)
    }
}
