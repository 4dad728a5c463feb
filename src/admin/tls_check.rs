//! Caddy's on-demand ask: may this name have a certificate?

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use tracing::debug;

use super::{Admin, Replica};
use crate::{link::Host, store::postgres::domains};

/// Caddy's handshake waits for the answer, and the mark is not worth more.
const MARK_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) async fn answer(
    State(admin): State<Admin>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, &'static str) {
    let host = query.get("domain").and_then(|name| Host::parse(name).ok());
    let is_verified = |(replica, host): &(Arc<Replica>, Host)| {
        replica.table.load().domain_of(host.as_str()).is_some_and(|it| it.host.is_some())
    };
    let Some((replica, host)) = admin.replica.zip(host).filter(is_verified) else {
        return (StatusCode::NOT_FOUND, "no such verified domain\n");
    };
    let mark = async {
        anyhow::Ok(domains::mark_asked(replica.pool.lease().await?.client(), host.as_str()).await?)
    };
    if let Ok(Err(error)) = tokio::time::timeout(MARK_TIMEOUT, mark).await {
        debug!("cannot mark a domain active: {error:#}");
    }
    (StatusCode::OK, "ok\n")
}
