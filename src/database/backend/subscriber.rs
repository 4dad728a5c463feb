//! Keeps the Redis subscription, on which edits are announced.

use std::rc::Rc;

use tokio::time::sleep;
use tracing::{debug, warn};

use super::{Backend, RETRY};

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    let mut has_warned = false;
    loop {
        let identity = backend.identified().await;
        let Err(error) = identity.schema.watch_redis(&backend, redis, identity).await;
        match error.downcast_ref().and_then(redis::RedisError::code) {
            Some("NOPERM") if !std::mem::replace(&mut has_warned, true) => {
                warn!("Redis refuses the subscription: {error:#}")
            }
            _ => debug!("the Redis subscription ended: {error:#}"),
        }
        backend.metrics.backend.redis_subscribed.set(0);
        sleep(RETRY).await;
    }
}
