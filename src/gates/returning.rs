//! Tracks in Redis who has followed a link today, for `returning` rules. If there is no Redis, or
//! it does not answer in time, every visitor counts as new.

use redis::AsyncTypedCommands;
use tokio::time::timeout;

use super::{GateRequest, GateStores};
use crate::{database::DatabaseIdentity, link::Moment};

pub(super) async fn is_returning(stores: &GateStores, request: &GateRequest) -> Option<bool> {
    let mut redis = stores.connections.redis()?;
    let (set, member) = membership(stores, request).await;
    timeout(stores.connections.timeouts.redis, redis.connection.sismember(set, member))
        .await
        .ok()?
        .ok()
}

pub(super) async fn remember(stores: &GateStores, request: &GateRequest) -> Option<()> {
    let mut redis = stores.connections.redis()?;
    let (set, member) = membership(stores, request).await;
    // The set expires an hour after the end of its day.
    let expires_at = (Moment::now().day() + 1) * 86_400 + 3600;
    let mut add = redis::pipe();
    add.atomic().sadd(&set, member).expire_at(&set, expires_at);
    let limit = stores.connections.timeouts.invalidation;
    timeout(limit, add.exec_async(&mut redis.connection)).await.ok()?.ok()
}

/// The name of today's set for the link, and the visitor's member in it.
async fn membership(stores: &GateStores, request: &GateRequest) -> (String, String) {
    let (now, DatabaseIdentity { id, schema }) =
        (Moment::now(), stores.connections.identified().await);
    let link = &request.link;
    let set = schema.visitors_set(id, link.key.parts().unwrap_or_default().0, link.id, now);
    let hash = stores.salts.at(now).visitor_hash(
        Some(request.client),
        &request.user_agent,
        link.tenant.unwrap_or(link.id),
    );
    (set, format!("{:016x}", u128::from_be_bytes(hash) >> 64))
}
