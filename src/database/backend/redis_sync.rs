//! Keeps Redis at the database's newest position. Every replica tries, and the first one does it.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{Backend, RedisTier};
use crate::{
    database::{Announcement, Change, Position, native::changes, redis::RedisConnection},
    link::{Install, Moment},
};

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
            redis.tier.take();
        }
        let outcome = reach(&backend, redis, install).await;
        backend.metrics.backend.redis_up.set(outcome.is_ok().into());
        match (&outcome, std::mem::replace(&mut complained, outcome.is_err())) {
            (Err(error), false) => warn!("Redis is out of reach; misses go to Postgres: {error:#}"),
            (Ok(_), true) => info!("Redis answers again"),
            _ => {}
        }
        redis.tier.replace(outcome.ok());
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
    let kept = redis.tier.borrow().clone();
    let mut tier = match kept {
        Some(tier) => tier,
        None => {
            timeout(CONNECT_TIMEOUT, redis.server.connect(install)).await.context("no answer")??
        }
    };
    match install.is_linkctrl() {
        true => pay(backend, redis, &mut tier).await?,
        false => step(backend, redis, &mut tier).await?,
    }
    Ok(tier)
}

/// Attached, every replica deletes what it heard of and moves the position on. A fill holds only at
/// the position seen before its query, so one that raced an edit is either deleted or refused.
async fn pay(
    backend: &Backend,
    redis: &RedisTier,
    tier: &mut RedisConnection,
) -> anyhow::Result<()> {
    let limit = backend.timeouts.invalidation;
    let state = timeout(limit, tier.state()).await.context("no answer")??;
    let (mut owed, mut position) =
        (redis.owed.take(), state.map(|it| it.position).unwrap_or_default());
    owed.extend(state.is_none().then_some(Change::All));
    if !owed.is_empty() {
        position = Position(Moment::now().0.max(position.0 + 1));
        let log: Vec<_> =
            owed.iter().map(|change| Announcement { position, change: change.clone() }).collect();
        let outcome = timeout(limit, tier.advance(state, &log)).await;
        if !matches!(outcome, Ok(Ok(true))) {
            redis.owe(owed);
            return outcome.context("no answer")?.map(drop);
        }
    }
    backend.position.set(position);
    redis.is_owed.set(!redis.owed.borrow().is_empty());
    Ok(())
}

/// Fails only for Redis's faults. Without Postgres, Redis stays where it is.
async fn step(
    backend: &Backend,
    redis: &RedisTier,
    tier: &mut RedisConnection,
) -> anyhow::Result<()> {
    let limit = backend.timeouts.invalidation;
    let state = timeout(limit, tier.state()).await.context("no answer")??;
    let at = state.map(|state| state.position);
    if at == Some(backend.position.get()) || backend.coordinator.borrow().is_outage() {
        return Ok(());
    }
    let read = backend
        .chores
        .with(backend, async |client| changes::since(client, at.unwrap_or_default()).await);
    let Ok(log) = read.await else { return Ok(()) };
    if !timeout(limit, tier.advance(state, &log)).await.context("no answer")?? {
        redis.catch_up();
    }
    Ok(())
}
