//! A caller's own access to the database, and the transaction in which the API and the console edit
//! links, domains and keys.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::{Replica, admission, pool::PooledStore};
use crate::{
    database::{Caller, Store, backend::Edit, postgres::Timeouts},
    link::Host,
    manage::Editor,
    manage::{
        self,
        domains::{self, Proof, Proven},
    },
};

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// An edit that takes this long may have sent large messages, and a new connection costs little beside it.
const LONG_EDIT: Duration = Duration::from_millis(200);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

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

    /// Runs `work` in a transaction, and returns its result once this replica serves it. The outer
    /// error means that the database or the backend could not be reached.
    ///
    /// If a row is locked, it tries again, and returns its connection to the pool in between so that
    /// other calls can proceed.
    pub async fn write<A: Sync, T>(
        &self,
        changed: Changed,
        arguments: A,
        work: impl for<'a> Fn(&'a Editor<'a>, &'a A) -> BoxFuture<'a, Result<T, manage::Error>> + Sync,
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
        let attempt = async |store: &mut Store| {
            let editor = Editor {
                transaction: manage::begin_edit(store, timeouts).await?,
                serving: &replica.serving(),
            };
            let result = work(&editor, &arguments).await?;
            editor.commit().await?;
            Ok(result)
        };
        let started = Instant::now();
        loop {
            let mut store = self.store().await?;
            let result = attempt(&mut store).await;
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
        let proof =
            if is_forced { Proof::Forced } else { Proof::Dns(self.replica.settings.dns_server) };
        let mut store = self.store().await?;
        let read = async {
            domains::get(&manage::begin_edit(&mut store, Timeouts::READ).await?, host).await
        };
        let domain = read.await;
        drop(store);
        Ok(async { proof.establish(domain?, &self.caller).await }.await)
    }
}
