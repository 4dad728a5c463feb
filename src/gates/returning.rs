//! Who has followed a link today. Without Redis, or its answer in time, everyone is new.

use tokio::time::timeout;

use super::GateRequest;
use crate::{
    database::{backend::Backend, redis::Seen},
    link::Moment,
};

pub(super) async fn is_returning(backend: &Backend, request: &GateRequest) -> Option<bool> {
    let mut tier = backend.redis_tier()?;
    timeout(backend.timeouts.redis, tier.has_seen(seen(backend, request))).await.ok()?.ok()
}

pub(super) async fn remember(backend: &Backend, request: &GateRequest) -> Option<()> {
    let mut tier = backend.redis_tier()?;
    timeout(backend.timeouts.invalidation, tier.remember(seen(backend, request))).await.ok()?.ok()
}

fn seen(backend: &Backend, request: &GateRequest) -> Seen {
    let (at, install) = (Moment::now(), backend.install.borrow().unwrap_or_default());
    let scope =
        if install.is_linkctrl() { request.link.tenant.unwrap_or_default() } else { install.id };
    Seen {
        link: request.link.id,
        at,
        visitor: backend.salts.visitor_hash(at, Some(request.client), &request.user_agent, scope),
    }
}
