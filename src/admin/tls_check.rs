//! `/tls-check`, the `ask` endpoint for Caddy's on-demand TLS: it says whether a name may have a
//! certificate. The domain is also marked in the database as having been asked about.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{Query, State},
    http::StatusCode,
};
use tokio::sync::mpsc;
use tracing::debug;

use super::{Admin, Replica};
use crate::{database::postgres::Timeouts, link::Host};

/// Caddy's TLS handshake waits for the response, and marking the domain is not worth a longer
/// delay.
const MARK_TIMEOUT: Duration = Duration::from_millis(500);
/// Anyone can call `/tls-check` on a public listener, so the writes that this causes are
/// rate-limited.
const BETWEEN_PUBLIC_MARKS: Duration = Duration::from_millis(50);

pub(super) async fn answer(
    State(admin): State<Admin>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, &'static str) {
    let Some(host) = query.get("domain").and_then(|it| admin.table.load().own_host(it)) else {
        return (StatusCode::NOT_FOUND, "neither a verified domain nor a host in a file\n");
    };
    if let Some(replica) = &admin.replica {
        mark(replica, &host).await;
    }
    (StatusCode::OK, "ok\n")
}

/// Marks the domains that `/tls-check` was asked about on the public listeners.
pub async fn mark_publicly_asked(replica: Arc<Replica>, mut hosts: mpsc::Receiver<Host>) {
    while let Some(host) = hosts.recv().await {
        mark(&replica, &host).await;
        tokio::time::sleep(BETWEEN_PUBLIC_MARKS).await;
    }
}

async fn mark(replica: &Replica, host: &Host) {
    let mark = async {
        let mut store = replica.pool.get_for_hopd().await?;
        let transaction = store.begin(Timeouts::within(MARK_TIMEOUT)).await?;
        transaction.schema.mark_certificate_asked(&transaction, host.as_str()).await?;
        anyhow::Ok(transaction.commit().await?)
    };
    if let Ok(Err(error)) = tokio::time::timeout(MARK_TIMEOUT, mark).await {
        debug!("cannot mark a domain active: {error:#}");
    }
}
