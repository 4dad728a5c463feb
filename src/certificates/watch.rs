//! Reloads the certificates when their files change, and rotates the keys of session tickets.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tracing::warn;

use super::{CertificateDirectory, TicketFile};
use crate::metrics::Metrics;

/// Polling is simpler than watching certbot's symlinks, and a renewal is not urgent.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Polls the directory until the sender of `reload_requests` is dropped. A message triggers a poll
/// at once.
pub fn keep_current(
    mut directory: CertificateDirectory,
    mut tickets: TicketFile,
    reload_requests: mpsc::Receiver<()>,
    metrics: Arc<Metrics>,
) {
    let mut has_warned = false;
    while reload_requests.recv_timeout(POLL_INTERVAL) != Err(mpsc::RecvTimeoutError::Disconnected) {
        tickets.rotate();
        let outcome = directory.refresh(&metrics.tls);
        if let Err(error) = &outcome {
            metrics.tls.failing.set(metrics.tls.failing.get().max(1));
            if !has_warned {
                warn!("serving the last good certificates: {error:#}");
            }
        }
        has_warned = outcome.is_err();
    }
}
