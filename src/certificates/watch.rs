//! Keeps the certificates current.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tracing::warn;

use super::CertificateDirectory;
use crate::metrics::Metrics;

/// Looking is simpler than watching certbot's symlinks, and a renewal is in no hurry.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// A message makes it look at once. It ends with the sender.
pub fn keep_current(
    mut directory: CertificateDirectory,
    nudges: mpsc::Receiver<()>,
    metrics: Arc<Metrics>,
) {
    let mut complained = false;
    while nudges.recv_timeout(LOOK_EVERY) != Err(mpsc::RecvTimeoutError::Disconnected) {
        let outcome = directory.refresh(&metrics.tls);
        if let Err(error) = &outcome {
            metrics.tls.failing.set(metrics.tls.failing.get().max(1));
            if !complained {
                warn!("serving the last good certificates: {error:#}");
            }
        }
        complained = outcome.is_err();
    }
}
