//! How the database's links are served.
//!
//! hopd can also serve the database of another program, and must then answer as that program does.
//! Each such difference is a field of [`ServingPolicy`], so that no other code has to know whose
//! database it is.

use super::{MatchSource, NeedsLookup, StoredLinks};
use crate::link::{Attribution, Domain, Verdict, Visit, language};

#[derive(Debug)]
pub struct ServingPolicy {
    /// Names the schema in the dump and in `hopd status`.
    pub name: &'static str,
    /// Replaces hopd's own search of the database: the root target, the links and the repairs.
    pub router: Option<Box<dyn Router>>,
    /// `www.` before a host reaches that host's links.
    pub serves_www: bool,
    /// A domain that is not verified answers 404. Otherwise it is treated as an unknown host.
    pub reserves_unverified_hosts: bool,
    /// The health check paths also answer OPTIONS, and refuse other methods before any link is
    /// looked up.
    pub reserves_health_paths: bool,
    /// `/tls-check` is answered on the visitors' listeners too.
    pub has_public_tls_check: bool,
    /// Picks the visitor's language from an `Accept-Language` header.
    pub read_language: fn(&[u8]) -> &[u8],
    /// Prefetches and apps' previews are counted as bots, and not as people.
    pub counts_only_people: bool,
    /// One malformed parameter makes the whole query unreadable. Such a request is then not counted
    /// as a QR scan, and its password is treated as wrong.
    pub needs_wellformed_query: bool,
    /// Only clicks that have an [`Attribution`] can be stored.
    pub attributes_clicks: bool,
}

pub static HOPD_POLICY: ServingPolicy = ServingPolicy {
    name: "hopd",
    router: None,
    serves_www: true,
    reserves_unverified_hosts: true,
    reserves_health_paths: true,
    has_public_tls_check: false,
    read_language: language::preferred,
    counts_only_people: true,
    needs_wellformed_query: false,
    attributes_clicks: false,
};

/// Another program's rules for finding the link that answers a visit.
pub trait Router: std::fmt::Debug + Send + Sync {
    /// The program's name, as `hopd explain` prints it.
    fn owner(&self) -> &'static str;

    /// Decides a visit that no file has answered. `domain` is the domain that hopd would use for
    /// the visit's host.
    fn route<'a>(
        &self,
        visit: &Visit,
        domain: Option<&'a Domain>,
        links: &mut dyn StoredLinks,
        output: RouterOutput,
    ) -> Result<(Verdict, MatchSource<'a>), NeedsLookup>;
}

/// The buffers that a router fills in, besides returning its verdict.
pub struct RouterOutput<'a> {
    /// The lookup key of the link that answered.
    pub key: &'a mut Vec<u8>,
    pub location: &'a mut Vec<u8>,
    /// Must be set whenever a link answers.
    pub attribution: &'a mut Option<Attribution>,
}
