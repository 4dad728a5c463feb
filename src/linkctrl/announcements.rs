//! Hears LinkCtrl's edits on its Redis channel. A ping serves as the probe: once it is answered,
//! every message that was published before it has arrived.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed};

use anyhow::Context;
use futures_util::{FutureExt, StreamExt};
use tokio::{
    task::unconstrained,
    time::{Instant, timeout, timeout_at},
};
use tracing::{info, warn};

use super::{
    LinkCtrl,
    redis::{Notice, subscribe},
};
use crate::{
    database::{
        Change, DatabaseIdentity,
        backend::{Backend, RedisTier},
    },
    link::Moment,
};

pub async fn hear(
    linkctrl: &LinkCtrl,
    backend: &Backend,
    redis: &RedisTier,
    identity: DatabaseIdentity,
) -> anyhow::Result<Infallible> {
    let Err(error) = follow(linkctrl, backend, redis, identity).await;
    if backend.stop_hearing() {
        warn!("edits cannot be heard: {error:#}");
    }
    Err(error)
}

async fn follow(
    linkctrl: &LinkCtrl,
    backend: &Backend,
    redis: &RedisTier,
    identity: DatabaseIdentity,
) -> anyhow::Result<Infallible> {
    let (every, answer) = (backend.timeouts.probe_every, backend.timeouts.probe_answer);
    let subscription = timeout(every, subscribe(&redis.server, identity.id)).await??;
    let (mut commands, mut messages) = subscription.split();
    backend.metrics.backend.redis_subscribed.set(1);
    while *backend.identity.borrow() == Some(identity) {
        let (probed_at, next_probe) = (Moment::now(), Instant::now() + every);
        timeout(answer, commands.ping::<redis::Value>())
            .await
            .context("Redis does not answer a ping")??;
        while let Some(Some(message)) = unconstrained(messages.next()).now_or_never() {
            apply_message(linkctrl, backend, redis, &message);
        }
        confirm_subscription(linkctrl, backend, redis, probed_at);
        while Instant::now() < next_probe
            && let Ok(message) = timeout_at(next_probe, messages.next()).await
        {
            apply_message(
                linkctrl,
                backend,
                redis,
                &message.context("Redis closed the connection")?,
            );
        }
    }
    anyhow::bail!("the database was replaced")
}

fn confirm_subscription(
    linkctrl: &LinkCtrl,
    backend: &Backend,
    redis: &RedisTier,
    probed_at: Moment,
) {
    let is_hearing = backend.coordinator.borrow().is_hearing();
    if is_hearing {
        backend.heard(probed_at);
    } else if !linkctrl.is_newer.load(Relaxed) {
        // Edits until this point may have been missed by every replica, and so never deleted from
        // hopd's cache in Redis.
        redis.queue_changes([Change::All]);
        backend.begin_hearing(probed_at);
        info!("LinkCtrl's edits are heard");
    }
}

fn apply_message(linkctrl: &LinkCtrl, backend: &Backend, redis: &RedisTier, message: &redis::Msg) {
    let changes = match Notice::of(message) {
        Notice::Changes(changes) => changes,
        Notice::OtherVersion => {
            linkctrl.found_newer(
                backend,
                format_args!("it announces on {:?}", message.get_channel_name()),
            );
            vec![Change::Domains, Change::All]
        }
    };
    changes.iter().for_each(|change| backend.apply(change));
    redis.queue_changes(changes);
}
