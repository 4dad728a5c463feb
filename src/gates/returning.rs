//! Tracks in Redis who has followed a link today, for `returning` rules. If there is no Redis, or
//! it does not answer in time, every visitor counts as new.

use tokio::time::timeout;

use super::GateRequest;
use crate::{
    database::{DatabaseIdentity, backend::Backend},
    link::Moment,
};

pub(super) async fn is_returning(backend: &Backend, request: &GateRequest) -> Option<bool> {
    let mut connection = backend.redis_connection()?;
    let (set, member) = membership(backend, request).await;
    timeout(backend.timeouts.redis, connection.is_member(&set, &member)).await.ok()?.ok()
}

pub(super) async fn remember(backend: &Backend, request: &GateRequest) -> Option<()> {
    let mut connection = backend.redis_connection()?;
    let (set, member) = membership(backend, request).await;
    // The set expires an hour after the end of its day.
    let expires_at = (Moment::now().day() + 1) * 86_400 + 3600;
    timeout(backend.timeouts.invalidation, connection.add_member(&set, &member, expires_at))
        .await
        .ok()?
        .ok()
}

/// The name of today's set for the link, and the visitor's member in it.
async fn membership(backend: &Backend, request: &GateRequest) -> (String, String) {
    let (now, DatabaseIdentity { id, schema }) = (Moment::now(), backend.identified().await);
    let link = &request.link;
    let set = schema.visitors_set(id, link.key.parts().unwrap_or_default().0, link.id, now);
    let hash = backend.secrets.salts.at(now).visitor_hash(
        Some(request.client),
        &request.user_agent,
        link.tenant.unwrap_or(link.id),
    );
    (set, format!("{:016x}", u128::from_be_bytes(hash) >> 64))
}
