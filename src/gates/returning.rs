//! Who has followed a link today. Without Redis, or its answer in time, everyone is new.

use tokio::time::timeout;

use crate::{
    cache::coherence::GateRequest,
    database::{backend::Backend, redis::Seen},
    link::Moment,
};

pub(super) async fn is_returning(backend: &Backend, petition: &GateRequest) -> Option<bool> {
    let mut tier = backend.redis_tier()?;
    timeout(backend.timeouts.redis, tier.has_seen(seen(backend, petition))).await.ok()?.ok()
}

pub(super) async fn remember(backend: &Backend, petition: &GateRequest) -> Option<()> {
    let mut tier = backend.redis_tier()?;
    timeout(backend.timeouts.invalidation, tier.remember(seen(backend, petition))).await.ok()?.ok()
}

fn seen(backend: &Backend, petition: &GateRequest) -> Seen {
    let (at, install) = (Moment::now(), backend.install.borrow().unwrap_or_default());
    let scope = if install.is_linkctrl() { petition.workspace } else { install.id };
    Seen {
        link: petition.link,
        at,
        visitor: backend.salts.visitor_hash(at, Some(petition.client), &petition.user_agent, scope),
    }
}
