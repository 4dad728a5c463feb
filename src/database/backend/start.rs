//! How far a backend has come since it started, which decides when the replica listens and is ready.

use super::Backend;
use crate::metrics::health::Essential;

#[derive(Default)]
pub(super) struct Start {
    /// The first attempts to subscribe and to read the domains are over.
    pub has_tried_domains: bool,
    pub has_tried_lookups: bool,
    /// A dump has supplied links that could be served in an outage.
    pub has_dumped_links: bool,
    pub has_failed_to_connect: bool,
}

impl Backend {
    pub(super) fn note_start(&self, change: impl FnOnce(&mut Start)) {
        self.start.send_modify(change);
        // A dump makes a replica ready only in an outage. While it is still connecting, its visitors
        // would have to wait, since the dump's links must be checked.
        let start = self.start.borrow();
        if start.has_dumped_links && start.has_failed_to_connect {
            self.health.has(Essential::Links);
        }
    }

    /// Waits for the first attempt to reach Postgres, however it ends.
    pub async fn started(&self) {
        let is_over = |it: &Start| {
            it.has_tried_domains && (it.has_tried_lookups || !self.domains.have_been_read())
        };
        _ = self.start.subscribe().wait_for(is_over).await;
    }
}
