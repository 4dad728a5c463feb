//! Edits in hopd's own tables. Triggers write each to the change log, and announce it by `NOTIFY`.

use std::convert::Infallible;

use anyhow::Context;
use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::time::timeout;
use tokio_postgres::{Client, Error};
use tracing::warn;
use uuid::Uuid;

use super::{Native, changes, gates, listener::EditListener};
use crate::database::{
    Announcement, DatabaseIdentity,
    backend::{Backend, RedisTier},
    postgres::Connection,
    redis::RedisConnection,
    schema::EditFeed,
};

#[async_trait(?Send)]
impl EditFeed for Native {
    fn has_change_log(&self) -> bool {
        true
    }

    async fn watch_postgres(
        &self,
        backend: &Backend,
        control: &Connection,
        database_id: Uuid,
    ) -> anyhow::Result<Infallible> {
        EditListener { backend }.run(control, database_id).await
    }

    fn postgres_lost(
        &self,
        backend: &Backend,
        error: &anyhow::Error,
        is_first_failure: bool,
    ) -> bool {
        let was_hearing = backend.stop_hearing();
        if is_first_failure {
            warn!("edits cannot be heard: {error:#}");
        }
        if was_hearing {
            backend.reconnects.send_replace(());
        }
        was_hearing
    }

    /// Applies the edits that other replicas publish in Redis. They matter only while our own
    /// `LISTEN` has gone silent and no probe has noticed yet, so this subscription never makes the
    /// cache count as confirmed.
    async fn watch_redis(
        &self,
        backend: &Backend,
        redis: &RedisTier,
        identity: DatabaseIdentity,
    ) -> anyhow::Result<Infallible> {
        let (silence, answer) = (backend.timeouts.probe_every, backend.timeouts.probe_answer);
        let (mut commands, mut messages) =
            timeout(silence, redis.server.subscribe(identity.id)).await??.split();
        backend.metrics.backend.redis_subscribed.set(1);
        while *backend.identity.borrow() == Some(identity) {
            let Ok(message) = timeout(silence, messages.next()).await else {
                timeout(answer, commands.ping::<redis::Value>()).await??;
                continue;
            };
            let announcement =
                serde_json::from_slice(message.context("closed")?.get_payload_bytes());
            if let Ok(Announcement { position, change }) = announcement
                && position > backend.position.get()
            {
                backend.apply(&change);
            }
        }
        anyhow::bail!("the database was replaced")
    }

    /// Replays the change log into Redis, from the position that Redis is at. Every replica tries,
    /// and only the first succeeds.
    async fn update_redis(
        &self,
        backend: &Backend,
        redis: &RedisTier,
        connection: &mut RedisConnection,
    ) -> anyhow::Result<()> {
        let limit = backend.timeouts.invalidation;
        let state = timeout(limit, connection.state()).await.context("no answer")??;
        if timeout(limit, connection.sweep()).await.context("no answer")?? {
            redis.catch_up();
        }
        let at = state.map(|state| state.position);
        if at == Some(backend.position.get()) || backend.coordinator.borrow().is_outage() {
            return Ok(());
        }
        let read = backend
            .maintenance
            .with(backend, async |client| changes::since(client, at.unwrap_or_default()).await);
        let Ok(log) = read.await else { return Ok(()) };
        if !timeout(limit, connection.advance(state, &log)).await.context("no answer")?? {
            redis.catch_up();
        }
        Ok(())
    }

    async fn prune(&self, client: &Client) -> Result<(), Error> {
        changes::prune(client).await?;
        gates::prune(client).await
    }
}
