//! Keeps a connection to Redis, and has the schema remove edited links from it.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Backend, RedisTier};
use crate::database::{DatabaseIdentity, redis::RedisConnection};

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
        let identity = backend.identified().await;
        if connected_for.replace(identity) != Some(identity) {
            redis.connection.take();
        }
        let outcome = connect_and_update(&backend, redis, identity).await;
        backend.metrics.backend.redis_up.set(outcome.is_ok().into());
        match (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
            (Err(error), false) => warn!("Redis is out of reach; misses go to Postgres: {error:#}"),
            (Ok(_), true) => info!("Redis answers again"),
            _ => {}
        }
        redis.connection.replace(outcome.ok());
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
    let kept = redis.connection.borrow().clone();
    let mut connection = match kept {
        Some(connection) => connection,
        None => timeout(CONNECT_TIMEOUT, redis.server.connect(identity.id))
            .await
            .context("no answer")??,
    };
    identity.schema.update_redis(backend, redis, &mut connection).await?;
    Ok(connection)
}
