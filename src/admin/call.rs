//! A caller's own access to the database, and the transaction in which the API and the console edit
//! links, domains and keys.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Replica, admission, pool::PooledStore};
use crate::{
    database::{Caller, Transaction, backend::Edit, postgres::Timeouts},
    link::Host,
    manage::{
        self, Editor,
        domains::{self, Proven},
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest bulk call takes about this many.
const ROUND_TRIPS_OF_CALL: u32 = 300;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// An edit that takes this long may have sent large messages, and a new connection costs little beside it.
const LONG_EDIT: Duration = Duration::from_millis(200);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

/// How long a call of the API, or a request to the console, may take in all.
pub(super) fn timeout(replica: Option<&Replica>) -> Duration {
    let round_trip = replica.map(|it| it.pool.database.servers.round_trip()).unwrap_or_default();
    CALL_TIMEOUT + ROUND_TRIPS_OF_CALL * round_trip.0
}

pub(super) struct Call {
    pub replica: Arc<Replica>,
    pub caller: Arc<Caller>,
}

/// What a call changes, which decides its timeouts and what it waits for afterwards.
#[derive(Clone, Copy)]
pub(super) enum Changed {
    Link,
    ManyLinks,
    Domain,
    Key,
}

impl Call {
    pub async fn store(&self) -> anyhow::Result<PooledStore> {
        self.replica.pool.get(Arc::clone(&self.caller)).await
    }

    /// Runs `work` in a transaction that only reads. The outer error means that the database could
    /// not be reached.
    pub async fn read<T>(
        &self,
        work: impl AsyncFnOnce(&Transaction) -> Result<T, manage::Error>,
    ) -> anyhow::Result<Result<T, manage::Error>> {
        let mut store = self.store().await?;
        Ok(async { work(&store.begin(Timeouts::READ).await?).await }.await)
    }

    /// Runs `work` in a transaction, and returns its result once this replica serves it. The outer
    /// error means that the database or the backend could not be reached.
    ///
    /// If a row is locked, it tries again, and returns its connection to the pool in between so that
    /// other calls can proceed.
    pub async fn write<T>(
        &self,
        changed: Changed,
        work: impl AsyncFnOnce(&Editor) -> Result<T, manage::Error> + Clone,
    ) -> anyhow::Result<Result<T, manage::Error>> {
        let (replica, pool) = (&self.replica, &self.replica.pool);
        let (turns, timeouts) = match changed {
            Changed::Link | Changed::Key => (None, Timeouts::LINK_EDIT),
            Changed::ManyLinks => (Some(&pool.bulk_turns), Timeouts::BULK_EDIT),
            Changed::Domain => (Some(&pool.domain_edit_turns), Timeouts::BULK_EDIT),
        };
        let _turn = match turns {
            Some(turns) => Some(turns.take(&self.caller).await),
            None => None,
        };
        let started = Instant::now();
        loop {
            let mut store = self.store().await?;
            let result = manage::edit(&mut store, &replica.serving(), timeouts, work.clone()).await;
            let applied = match changed {
                _ if result.is_err() => Ok(()),
                Changed::Link | Changed::ManyLinks => {
                    replica.wait_until_applied(&store, Edit::Links).await
                }
                Changed::Domain => replica.wait_until_applied(&store, Edit::Domains).await,
                Changed::Key => Ok(()),
            };
            if matches!(changed, Changed::ManyLinks) && started.elapsed() >= LONG_EDIT {
                store.close();
            } else {
                drop(store);
            }
            if let Changed::ManyLinks = changed {
                admission::release_memory();
            }
            if !matches!(result, Err(manage::Error::Locked)) || started.elapsed() >= LOCK_TIMEOUT {
                return applied.map(|()| result);
            }
            drop(result);
            sleep(BETWEEN_TRIES.mul_f32(0.5 + fastrand::f32())).await;
        }
    }

    /// Checks that the caller controls a domain. No connection is held during the DNS lookup.
    pub async fn prove(
        &self,
        host: &Host,
        is_forced: bool,
    ) -> anyhow::Result<Result<Proven, manage::Error>> {
        let mut store = self.store().await?;
        let read = async {
            domains::get(&manage::begin_edit(&mut store, Timeouts::READ).await?, host).await
        };
        let domain = read.await;
        drop(store);
        let dns_server = self.replica.settings.dns_server;
        Ok(async { domains::prove(domain?, &self.caller, is_forced, dns_server).await }.await)
    }
}
