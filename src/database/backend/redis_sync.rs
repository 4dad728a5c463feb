//! Keeps a connection to Redis, and removes edited links from it.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Backend, RedisTier};
use crate::{
    database::{
        Announcement, Change, DatabaseIdentity, Position, native::changes, redis::RedisConnection,
    },
    link::Moment,
};

/// How often Redis is checked when there are no edits. This is also how soon a flushed or restarted
/// Redis is back in use.
const CHECK_EVERY: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause after each update of Redis, so that a burst of edits shares one update.
const PAUSE: Duration = Duration::from_millis(2);

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    let (mut connected_for, mut is_failing) = (None, false);
    loop {
        let identity = backend.connections.identified().await;
        if connected_for.replace(identity) != Some(identity) {
            backend.connections.redis.take();
        }
        let outcome = connect_and_update(&backend, redis, identity).await;
        backend.metrics.backend.redis_up.set(outcome.is_ok().into());
        match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
            (Err(error), false) => warn!("Redis is out of reach; misses go to Postgres: {error:#}"),
            (Ok(_), true) => info!("Redis answers again"),
            _ => {}
        }
        backend.connections.redis.replace(outcome.ok());
        sleep(if is_failing { CHECK_EVERY } else { PAUSE }).await;
        if !is_failing {
            _ = timeout(CHECK_EVERY, redis.needs_update.notified()).await;
        }
    }
}

async fn connect_and_update(
    backend: &Backend,
    redis: &RedisTier,
    identity: DatabaseIdentity,
) -> anyhow::Result<RedisConnection> {
    let mut connection = match backend.connections.redis() {
        Some(connection) => connection,
        None => within(CONNECT_TIMEOUT, redis.server.connect(identity.id)).await?,
    };
    if identity.schema.has_change_log() {
        replay_log(backend, redis, &mut connection).await?;
    } else {
        send_unsent(backend, redis, &mut connection).await?;
    }
    Ok(connection)
}

/// Replays the change log into Redis, from the position that Redis is at. Every replica tries,
/// and only the first succeeds. It fails only if Redis does.
async fn replay_log(
    backend: &Backend,
    redis: &RedisTier,
    connection: &mut RedisConnection,
) -> anyhow::Result<()> {
    let limit = backend.connections.timeouts.invalidation;
    let state = within(limit, connection.state()).await?;
    if within(limit, connection.sweep()).await? {
        redis.catch_up();
    }
    let at = state.map(|state| state.position);
    if at == Some(backend.position.get()) || backend.connections.is_outage() {
        return Ok(());
    }
    let read = async |client: &_| changes::since(client, at.unwrap_or_default()).await;
    let Ok(log) = backend.maintain(read).await else { return Ok(()) };
    if !within(limit, connection.advance(state, &log)).await? {
        redis.catch_up();
    }
    Ok(())
}

/// Without a change log, every replica deletes from Redis the links whose edits it has heard, and
/// advances the position there. A fill is accepted only at the position that was seen before its
/// query, so a fill that raced an edit is either deleted or refused.
async fn send_unsent(
    backend: &Backend,
    redis: &RedisTier,
    connection: &mut RedisConnection,
) -> anyhow::Result<()> {
    let limit = backend.connections.timeouts.invalidation;
    let state = within(limit, connection.state()).await?;
    let (mut unsent, mut position) =
        (redis.unsent.take(), state.map(|it| it.position).unwrap_or_default());
    unsent.extend(state.is_none().then_some(Change::All));
    if !unsent.is_empty() {
        position = Position(Moment::now().0.max(position.0 + 1));
        let log =
            Vec::from_iter(unsent.into_iter().map(|change| Announcement { position, change }));
        let outcome = within(limit, connection.advance(state, &log)).await;
        if !matches!(outcome, Ok(true)) {
            for Announcement { change, .. } in log {
                backend.tell_redis(change);
            }
            return outcome.map(drop);
        }
    }
    backend.position.set(position);
    redis.has_unsent.set(!redis.unsent.borrow().is_empty());
    Ok(())
}

async fn within<T, E: Into<anyhow::Error>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    timeout(limit, call).await.context("no answer")?.map_err(Into::into)
}
