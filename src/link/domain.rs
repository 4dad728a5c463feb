use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    DomainBots, DomainRecord, HeaderSet, Matching, Target, Verdict, Visit, forward, query,
    routing::Choice,
};

/// A hostname in the database, or the default domain, which serves all other hostnames.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    pub id: Uuid,
    /// `None` for the default domain.
    pub host: Option<String>,
    /// Whether the domain is verified and has not been removed.
    pub is_served: bool,
    /// It was removed, and its host is served as if it had never been a domain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
    pub matching: Matching,
    pub policy: DomainPolicy,
    #[serde(default, skip_serializing_if = "HeaderSet::is_empty")]
    pub headers: HeaderSet,
    /// The number of the last edit that workers had been sent when these settings were read. What
    /// was looked up before it may have been keyed under another `matching`.
    #[serde(skip)]
    pub keyed_after: u64,
}

impl Domain {
    /// Its host, or the default domain's name.
    pub fn name(&self) -> &str {
        self.host.as_deref().unwrap_or(DomainRecord::DEFAULT)
    }
}

/// The domains that have changed, by name. `None` stands for one that no longer exists.
pub type DomainChanges = BTreeMap<String, Option<Domain>>;

/// A domain's settings for all its links, and for the requests that match none of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DomainPolicy {
    pub root_target: Option<Target>,
    pub not_found_target: Option<Target>,
    pub bots: DomainBots,
    /// Never written to the dump.
    #[serde(skip)]
    pub signing_key: Option<SigningKey>,
}

impl DomainPolicy {
    pub const NONE: &Self = &Self {
        root_target: None,
        not_found_target: None,
        bots: DomainBots::Allow,
        signing_key: None,
    };

    /// Redirects a visit to `/` to the root target. `None` for any other path, if there is no root
    /// target, or if the redirect would loop.
    pub fn root(&self, visit: &Visit, location: &mut Vec<u8>) -> Option<Verdict> {
        let target = self.root_target.as_ref().filter(|_| visit.path == b"/")?;
        target.as_bytes().clone_into(location);
        let pieces = query::pieces(visit.query).filter(|it| !it.is_qr_marker());
        forward::add_query(pieces, &[], location);
        (!visit.is_own_url_ignoring_scheme(location)).then_some(Verdict::found(Choice::Own))
    }

    /// The answer for an unknown link. Disabled, archived and not yet started links get the same
    /// one.
    pub fn not_found(&self, visit: &Visit, location: &mut Vec<u8>) -> Verdict {
        match &self.not_found_target {
            Some(target) if !visit.is_own_url_ignoring_scheme(target.as_bytes()) => {
                target.as_bytes().clone_into(location);
                Verdict::found(Choice::Own)
            }
            _ => Verdict::NotFound,
        }
    }

    /// Programs fetch these paths unasked, and must learn that they are absent. They never go to the
    /// not-found target.
    pub fn is_for_programs(path: &[u8]) -> bool {
        matches!(path, b"/robots.txt" | b"/favicon.ico" | b"/apple-app-site-association")
            || path.starts_with(b"/.well-known/")
    }

    /// Fills in unset targets from `other`, and takes the stricter of the two bot policies.
    pub fn or(self, other: &Self) -> Self {
        Self {
            root_target: self.root_target.or_else(|| other.root_target.clone()),
            not_found_target: self.not_found_target.or_else(|| other.not_found_target.clone()),
            bots: self.bots.max(other.bots),
            signing_key: self.signing_key,
        }
    }
}

/// The key for a domain's signed URLs.
#[derive(Clone, PartialEq, Eq)]
pub struct SigningKey {
    pub domain: Uuid,
    pub secret: Vec<u8>,
}

impl std::fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SigningKey").finish_non_exhaustive()
    }
}
