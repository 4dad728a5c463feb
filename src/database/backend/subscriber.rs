//! Keeps the Redis subscription, on which edits are announced. Once a ping on it is answered, every
//! message that was published before the ping has arrived.

use std::{convert::Infallible, rc::Rc};

use anyhow::{Context, anyhow};
use futures_util::{FutureExt, StreamExt};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{debug, warn};

use super::{Backend, BackendTimeouts, RETRY};
use crate::{
    database::{DatabaseIdentity, redis::RedisServer},
    link::Moment,
};

pub(super) async fn run(backend: Rc<Backend>) {
    let Some(redis) = &backend.redis else { return std::future::pending().await };
    let (mut identities, mut has_warned) = (backend.connections.identity.subscribe(), false);
    loop {
        let identity = backend.connections.identified().await;
        let error = tokio::select! {
            biased;
            _ = identities.wait_for(|it| *it != Some(identity)) => anyhow!("the database was replaced"),
            Err(error) = follow(&backend, &redis.server, identity) => error,
        };
        if !backend.connections.schema().has_change_log() && backend.stop_hearing() {
            warn!("edits cannot be heard: {error:#}");
        }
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

async fn follow(
    backend: &Backend,
    server: &RedisServer,
    DatabaseIdentity { id, schema }: DatabaseIdentity,
) -> anyhow::Result<Infallible> {
    let BackendTimeouts { probe_every, probe_answer, .. } = backend.connections.timeouts;
    let mut subscription = timeout(probe_every, server.pubsub()).await??;
    timeout(probe_every, schema.subscribe(&mut subscription, id)).await??;
    let (mut commands, mut messages) = subscription.split();
    backend.metrics.backend.redis_subscribed.set(1);
    let read = |message| {
        for event in schema.read_message(&message, backend.position.get()) {
            backend.handle(event);
        }
    };
    loop {
        let (probed_at, next_probe) = (Moment::now(), Instant::now() + probe_every);
        let ping = timeout(probe_answer, commands.ping::<redis::Value>());
        ping.await.context("Redis does not answer a ping")??;
        while let Some(Some(message)) = unconstrained(messages.next()).now_or_never() {
            read(message);
        }
        if schema.announces_all_in_redis() {
            backend.heard(probed_at);
        }
        while Instant::now() < next_probe
            && let Ok(message) = timeout_at(next_probe, messages.next()).await
        {
            read(message.context("Redis closed the connection")?);
        }
    }
}
