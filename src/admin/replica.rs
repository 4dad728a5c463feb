//! The admin listener's access to the database, and to this replica's backend and caches.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

use super::{AdminPool, Caches, ManageFlags};
use crate::{
    database::{
        Change, Position, Store,
        backend::{Barrier, Edit},
        native::{changes, domains, usable::Need},
        postgres::Timeouts,
        schema::Schema,
    },
    manage::{self, Serving, domains::DomainView},
    table::Published,
};

const APPLY_TIMEOUT: Duration = Duration::from_secs(5);
const NOTE_EVERY: Duration = Duration::from_secs(3600);
const NOTE_RETRY: Duration = Duration::from_secs(2);

pub struct Replica {
    pub pool: AdminPool,
    pub table: Arc<Published>,
    pub barriers: mpsc::Sender<Barrier>,
    pub caches: Caches,
    pub settings: ManageFlags,
    pub has_redis: bool,
    /// Where visitors reach QUIC. It is set once the sockets are open, if there is such a listener.
    pub quic_port: OnceLock<u16>,
}

impl Replica {
    /// Returns once every worker of this replica serves everything that `store` has committed.
    pub(super) async fn wait_until_applied(
        &self,
        store: &Store,
        edit: fn(Position) -> Edit,
    ) -> anyhow::Result<()> {
        let client = &store.connection.client;
        self.apply(edit(Timeouts::READ.around(client, changes::newest(client)).await?)).await
    }

    pub(super) fn serving(&self) -> Serving {
        let public_host = manage::domains::public_host(self.settings.public_url.as_ref());
        Serving { table: self.table.load(), public_host, has_redis: self.has_redis }
    }

    pub(super) fn show(&self, domain: DomainView) -> DomainView {
        domain.with_http3(self.quic_port.get().copied())
    }

    /// Keeps the host of `--public-url` in the database, where `hopd domain add` looks for it.
    pub async fn note_public_host(self: Arc<Self>) {
        let Some(host) = manage::domains::public_host(self.settings.public_url.as_ref()) else {
            return;
        };
        while self.schema().read_only_reason().is_none() {
            let note = async {
                let mut store = self.pool.get_for_hopd().await?;
                let transaction = manage::begin_edit(&mut store, Timeouts::READ).await?;
                domains::note_public_host(&transaction, host.as_str()).await?;
                anyhow::Ok(transaction.commit().await?)
            };
            tokio::time::sleep(if note.await.is_ok() { NOTE_EVERY } else { NOTE_RETRY }).await;
        }
    }

    pub(super) fn schema(&self) -> &'static dyn Schema {
        self.pool.database.schema_named(self.table.load().serving_policy().name)
    }

    /// Evicts cache entries. If the schema has a change log, the purge is announced like an edit,
    /// so it reaches every replica and Redis.
    pub(super) async fn purge(&self, change: Change) -> anyhow::Result<()> {
        if !self.schema().has_change_log() {
            return self.apply(Edit::Unlogged(change)).await;
        }
        let store = self.pool.get_for_hopd().await?;
        let client = &store.connection.client;
        Need::Current
            .guard(Timeouts::READ)
            .around(client, changes::announce(client, &change))
            .await?;
        self.wait_until_applied(&store, Edit::Links).await
    }

    async fn apply(&self, edit: Edit) -> anyhow::Result<()> {
        let done = async {
            let (reply, applied) = oneshot::channel();
            self.barriers.send(Barrier { edit, reply }).await?;
            applied.await??;
            self.caches.inspect(None).await.map(drop)
        };
        let allowance = self.pool.database.servers.round_trip().allowance();
        let done = tokio::time::timeout(APPLY_TIMEOUT + 2 * allowance, done).await;
        done.unwrap_or_else(|elapsed| Err(elapsed.into()))
            .context("it is stored, but this replica may not serve it yet")
    }
}
