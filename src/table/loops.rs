//! Loops through the not-found target. A link or a pattern that loops by itself stops itself.

use super::{HostTable, NeedsLookup, StoredLinks};
use crate::link::{DomainPolicy, Scheme, Verdict, Visit, host};

/// A longer way back is not looked for, which bounds the work for each unknown path.
const MAX_HOPS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct LoopScratch {
    lookups: super::Scratch,
    authority: Vec<u8>,
    host: Vec<u8>,
    url: String,
}

impl HostTable {
    /// Whether a browser that is sent to the not-found target would come back with this very request.
    /// Nothing is spent or recorded on the way: a gate ends it.
    pub(super) fn not_found_target_leads_back(
        &self,
        visit: &Visit,
        policy: &DomainPolicy,
        scratch: &mut super::Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<bool, NeedsLookup> {
        let Some(target) = &policy.not_found_target else { return Ok(false) };
        let LoopScratch { lookups, authority, host, url } =
            &mut **scratch.ahead.get_or_insert_default();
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
                if self.site(host).domain.is_none_or(|domain| domain.host.is_none()) {
                    break;
                }
            } else if visit.has_path_and_query(local.as_bytes()) {
                return Ok(true);
            }
            // The scheme stays, since behind a proxy every request arrives as this one did.
            let next =
                Visit { scheme: visit.scheme, authority, ..Visit::anonymous(local, visit.now) };
            let found = self.first_match(&next, lookups, links)?;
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
