//! Detects redirect loops that pass through the not-found target. A link or a pattern that
//! redirects to itself is caught by its own decision, and not here.

use super::{HostTable, NeedsLookup, StoredLinks};
use crate::link::{DomainPolicy, Scheme, Verdict, Visit, host};

/// Longer loops are not detected. This bounds the work for each path that is not found.
const MAX_HOPS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct LoopScratch {
    lookups: super::Scratch,
    authority: Vec<u8>,
    host: Vec<u8>,
    url: String,
}

impl HostTable {
    /// Whether a browser that is redirected to the not-found target would end up repeating this
    /// same request. Following the redirects spends and records no click, because the search stops
    /// at a gate.
    pub(super) fn not_found_target_leads_back(
        &self,
        visit: &Visit,
        policy: &DomainPolicy,
        scratch: &mut super::Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<bool, NeedsLookup> {
        let Some(target) = &policy.not_found_target else { return Ok(false) };
        let LoopScratch { lookups, authority, host, url } =
            &mut **scratch.loop_check.get_or_insert_default();
        visit.authority.clone_into(authority);
        target.as_str().clone_into(url);
        for _ in 0..MAX_HOPS {
            let local = match Scheme::split_url(url) {
                Some((_, named, local)) => {
                    named.as_bytes().clone_into(authority);
                    local
                }
                None if url.starts_with('/') => url,
                None => break,
            };
            if !host::is_same(authority, visit.authority) {
                host.clear();
                host::write(authority, host);
                if !self.has_domain(host) {
                    break;
                }
            } else if visit.has_path_and_query(local.as_bytes()) {
                return Ok(true);
            }
            // Keep the visit's scheme whatever the URL says, because behind a proxy every request
            // arrives with the same scheme as this one.
            let next =
                Visit { scheme: visit.scheme, authority, ..Visit::anonymous(local, visit.now) };
            let found = self.first_match(&next, lookups, links);
            scratch.patterns.work().add_to_turn(lookups.patterns.work());
            let found = found?;
            let verdict = match found.verdict {
                Verdict::NotFound => found.policy.not_found(&next, &mut lookups.location),
                verdict => verdict,
            };
            if !matches!(verdict, Verdict::Redirect(..)) {
                break;
            }
            String::from_utf8_lossy(&lookups.location).as_ref().clone_into(url);
        }
        Ok(false)
    }
}
