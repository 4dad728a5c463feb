//! Hears the edits that other replicas publish through Redis. They matter while our own `LISTEN`
//! has gone silent and not yet been found out. Trust never rests on this subscription.

use std::{convert::Infallible, rc::Rc};

use anyhow::Context;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::{Backend, RETRY};
use crate::store::{Announcement, redis::Server};

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    loop {
        let Err(error) = hear(&backend, &redis.server).await;
        debug!("the Redis subscription ended: {error:#}");
        backend.metrics.backend.redis_subscribed.set(0);
        sleep(RETRY).await;
    }
}

async fn hear(backend: &Backend, server: &Server) -> anyhow::Result<Infallible> {
    let (silence, answer) = (backend.timeouts.probe_every, backend.timeouts.probe_answer);
    let install = backend.installed().await;
    let (mut commands, mut messages) = timeout(silence, server.subscribe(install)).await??.split();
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
