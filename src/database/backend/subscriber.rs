//! Hears the edits that other replicas publish through Redis. They matter while our own `LISTEN`
//! has gone silent and not yet been found out. Trust never rests on this subscription.

use std::{convert::Infallible, rc::Rc};

use anyhow::Context;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::{Backend, RETRY};
use crate::{
    database::{Announcement, redis::RedisServer},
    link::Install,
    linkctrl::announcements,
};

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    let mut complained = false;
    loop {
        let Err(error) = match backend.installed().await {
            install if install.is_linkctrl() => announcements::hear(&backend, redis, install).await,
            install => hear(&backend, &redis.server, install).await,
        };
        match error.downcast_ref().and_then(redis::RedisError::code) {
            Some("NOPERM") if !std::mem::replace(&mut complained, true) => {
                warn!("Redis refuses the subscription: {error:#}")
            }
            _ => debug!("the Redis subscription ended: {error:#}"),
        }
        backend.metrics.backend.redis_subscribed.set(0);
        sleep(RETRY).await;
    }
}

async fn hear(
    backend: &Backend,
    server: &RedisServer,
    install: Install,
) -> anyhow::Result<Infallible> {
    let (silence, answer) = (backend.timeouts.probe_every, backend.timeouts.probe_answer);
    let (mut commands, mut messages) =
        timeout(silence, server.subscribe(install.id)).await??.split();
    backend.metrics.backend.redis_subscribed.set(1);
    while *backend.install.borrow() == Some(install) {
        let Ok(message) = timeout(silence, messages.next()).await else {
            timeout(answer, commands.ping::<redis::Value>()).await??;
            continue;
        };
        let announcement = serde_json::from_slice(message.context("closed")?.get_payload_bytes());
        if let Ok(Announcement { position, change }) = announcement
            && position > backend.position.get()
        {
            backend.apply(&change);
        }
    }
    anyhow::bail!("the database was replaced")
}
