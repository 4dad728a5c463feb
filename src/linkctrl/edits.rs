//! Hearing LinkCtrl's edits. Its database has no change log, and it announces its edits in Redis.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::{Client, Error};
use tracing::{info, warn};
use uuid::Uuid;

use super::{LinkCtrl, announcements, redis::announce_purge, tables};
use crate::{
    database::{
        Announcement, Change, DatabaseIdentity, Position,
        backend::{Backend, RedisTier},
        postgres::Connection,
        redis::RedisConnection,
        schema::EditFeed,
    },
    link::Moment,
};

/// How often the domains are read again, since an edit made by SQL is never announced.
const DOMAINS_LIFETIME: Duration = Duration::from_secs(60);

#[async_trait(?Send)]
impl EditFeed for LinkCtrl {
    fn has_change_log(&self) -> bool {
        false
    }

    /// Keeps the domains current, and notices an upgrade of LinkCtrl.
    async fn watch_postgres(
        &self,
        backend: &Backend,
        control: &Connection,
        _: Uuid,
    ) -> anyhow::Result<Infallible> {
        if !backend.monitor.has_worked() {
            report(backend, control).await?;
        }
        backend.monitor.set_recovered();
        let mut reloaded_at = None::<Instant>;
        loop {
            let version = control
                .ask(backend.timeouts.probe_answer, tables::version(&control.client))
                .await?;
            if version > tables::KNOWN_VERSION {
                self.found_newer(backend, format_args!("its schema is version {version}"));
            }
            let is_hearing = backend.coordinator.borrow().is_hearing();
            let lifetime = backend.lifetimes.link.min(if is_hearing {
                DOMAINS_LIFETIME
            } else {
                backend.lifetimes.unheard
            });
            if reloaded_at.is_none_or(|at| at.elapsed() + backend.timeouts.probe_every > lifetime) {
                reloaded_at = Some(Instant::now());
                backend.maintenance.reload_domains();
            }
            sleep(backend.timeouts.probe_every).await;
        }
    }

    /// Edits are still heard, since they come through Redis. Only the lookups have to reconnect.
    fn postgres_lost(
        &self,
        backend: &Backend,
        error: &anyhow::Error,
        is_first_failure: bool,
    ) -> bool {
        if is_first_failure {
            warn!("LinkCtrl's database cannot be read: {error:#}");
            backend.reconnects.send_replace(());
        }
        false
    }

    async fn watch_redis(
        &self,
        backend: &Backend,
        redis: &RedisTier,
        identity: DatabaseIdentity,
    ) -> anyhow::Result<Infallible> {
        announcements::hear(self, backend, redis, identity).await
    }

    /// Every replica deletes from Redis the links whose edits it has heard, and advances the
    /// position there. A fill is accepted only at the position that was seen before its query, so a
    /// fill that raced an edit is either deleted or refused.
    async fn update_redis(
        &self,
        backend: &Backend,
        redis: &RedisTier,
        connection: &mut RedisConnection,
    ) -> anyhow::Result<()> {
        let limit = backend.timeouts.invalidation;
        let state = timeout(limit, connection.state()).await.context("no answer")??;
        let (mut unsent, mut position) =
            (redis.unsent.take(), state.map(|it| it.position).unwrap_or_default());
        unsent.extend(state.is_none().then_some(Change::All));
        if !unsent.is_empty() {
            position = Position(Moment::now().0.max(position.0 + 1));
            let log: Vec<_> = unsent
                .iter()
                .map(|change| Announcement { position, change: change.clone() })
                .collect();
            let outcome = timeout(limit, connection.advance(state, &log)).await;
            if !matches!(outcome, Ok(Ok(true))) {
                redis.queue_changes(unsent);
                return outcome.context("no answer")?.map(drop);
            }
        }
        backend.position.set(position);
        redis.has_unsent.set(!redis.unsent.borrow().is_empty());
        Ok(())
    }

    async fn announce_unlogged(&self, backend: &Backend, change: Change) -> anyhow::Result<()> {
        backend.apply(&change);
        if let Some(redis) = &backend.redis {
            redis.queue_changes([change.clone()]);
            let mut connection = backend
                .redis_connection()
                .context("Redis is out of reach, and so are the other replicas")?;
            announce_purge(&mut connection, &change).await?;
        }
        Ok(())
    }

    async fn prune(&self, _: &Client) -> Result<(), Error> {
        Ok(())
    }
}

impl LinkCtrl {
    /// Stops hearing edits for good. A later version of LinkCtrl may announce edits in a way that
    /// hopd does not hear, so silence would not show that the cache is current. `sign` says how the
    /// later version was noticed.
    pub(super) fn found_newer(&self, backend: &Backend, sign: std::fmt::Arguments) {
        if !self.is_newer.swap(true, Relaxed) {
            let lifetime = backend.lifetimes.unheard;
            warn!(
                "this LinkCtrl is newer than hopd knows ({sign}): links are cached for {lifetime:?} only, and its new features do not apply; upgrade hopd"
            );
        }
        backend.stop_hearing();
    }
}

/// Logs that hopd is attached to LinkCtrl's database, and warns about anything that will not work.
async fn report(backend: &Backend, control: &Connection) -> anyhow::Result<()> {
    let lacking = control
        .within(backend.timeouts.probe_answer, tables::lacking_grants(&control.client))
        .await?;
    info!("this database is LinkCtrl's; attached to it");
    if !lacking.is_empty() {
        warn!(
            "clicks, click limits or rotations will fail, since this role lacks {}",
            lacking.join(", ")
        );
    }
    if backend.redis.is_none() {
        warn!(
            "LinkCtrl announces its edits in Redis: without --redis-url, they take up to {:?} to arrive",
            backend.lifetimes.unheard
        );
    }
    Ok(())
}
