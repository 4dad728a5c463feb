//! Keeps a connection to Redis, and has the schema remove edited links from it.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Backend, RedisTier};
use crate::database::{Install, redis::RedisConnection};

/// Also how soon a flushed or restarted Redis is in use again.
const CHECK_EVERY: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Lets a burst of edits share one step.
const PAUSE: Duration = Duration::from_millis(2);

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    let (mut connected_for, mut complained) = (None, false);
    loop {
        let install = backend.installed().await;
        if connected_for.replace(install) != Some(install) {
            redis.connection.take();
        }
        let outcome = reach(&backend, redis, install).await;
        backend.metrics.backend.redis_up.set(outcome.is_ok().into());
        match (&outcome, std::mem::replace(&mut complained, outcome.is_err())) {
            (Err(error), false) => warn!("Redis is out of reach; misses go to Postgres: {error:#}"),
            (Ok(_), true) => info!("Redis answers again"),
            _ => {}
        }
        redis.connection.replace(outcome.ok());
        sleep(if complained { CHECK_EVERY } else { PAUSE }).await;
        if !complained {
            _ = timeout(CHECK_EVERY, redis.behind.notified()).await;
        }
    }
}

async fn reach(
    backend: &Backend,
    redis: &RedisTier,
    install: Install,
) -> anyhow::Result<RedisConnection> {
    let kept = redis.connection.borrow().clone();
    let mut connection = match kept {
        Some(connection) => connection,
        None => timeout(CONNECT_TIMEOUT, redis.server.connect(install.id))
            .await
            .context("no answer")??,
    };
    install.schema.update_redis(backend, redis, &mut connection).await?;
    Ok(connection)
}
