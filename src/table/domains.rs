//! The database's domains, and which of its keys a visit could match.

use hashbrown::HashMap;
use uuid::Uuid;

use super::ServingPolicy;
use crate::link::{Domain, DomainPolicy, MAX_KEY_BYTES, Matching, StoredLink, Verdict, Visit, key};

/// What is known about a key in the database.
#[derive(Debug)]
pub enum LinkLookup<'a> {
    Link(StoredLink<'a>),
    Absent,
    Unknown,
}

pub trait StoredLinks {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_>;
}

/// Where there is no database.
impl StoredLinks for () {
    fn get(&mut self, _: Uuid, _: &[u8]) -> LinkLookup<'_> {
        LinkLookup::Absent
    }
}

/// Which link an answer came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredEntry {
    pub id: Uuid,
    /// How much of the visit's key is the link's.
    pub key_len: usize,
    /// The key is not the visit's, but the repair of it with this index.
    pub repair: Option<u8>,
    pub asks_if_returning: bool,
}

impl StoredEntry {
    pub fn of(link: &StoredLink, key: &[u8]) -> Self {
        Self {
            id: link.id,
            key_len: key.len(),
            repair: None,
            asks_if_returning: link.snapshot.program.asks_if_returning(),
        }
    }
}

/// The answer hangs on a key that is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NeedsLookup;

#[derive(Debug)]
pub struct Domains {
    pub(super) database_id: Uuid,
    pub(super) serving_policy: &'static ServingPolicy,
    pub(super) default: Domain,
    pub(super) named: HashMap<Box<[u8]>, Domain>,
}

impl Domains {
    /// Where the default domain leaves something unset, the setting for files applies.
    pub fn new(
        database_id: Uuid,
        serving_policy: &'static ServingPolicy,
        domains: &[Domain],
        files: &DomainPolicy,
    ) -> Self {
        let mut all =
            Self { database_id, serving_policy, default: Domain::default(), named: HashMap::new() };
        for domain in domains
            .iter()
            .filter(|it| it.is_served || serving_policy.reserves_unverified_hosts)
            .cloned()
        {
            match &domain.host {
                Some(host) => _ = all.named.insert(host.as_bytes().into(), domain),
                None => all.default = Domain { policy: domain.policy.or(files), ..domain },
            }
        }
        all
    }
}

/// One visit's search among a domain's links.
pub(super) struct StoredSearch<'a, S> {
    pub domain: &'a Domain,
    pub is_www_alias: bool,
    pub key: &'a [u8],
    pub visit: &'a Visit<'a>,
    pub links: &'a mut S,
}

impl<S: StoredLinks> StoredSearch<'_, S> {
    /// The link at the path, else one that forwards it: its first segment's, or the root's.
    /// It asks on after an unknown key, so that one lookup can fetch all that may be needed.
    pub fn find(
        &mut self,
        location: &mut Vec<u8>,
    ) -> Result<Option<(Verdict, StoredEntry)>, NeedsLookup> {
        let (key, visit) = (self.key, self.visit);
        let mut outcome = self.exact(key, location);
        if let Ok(Some(_)) = outcome {
            return outcome;
        }
        for ancestor in key::ancestors(key, visit.path, 1) {
            let key = &key[..ancestor.key_len];
            if self.domain.matching != Matching::Exact && key.len() > 1 && key.ends_with(b"/") {
                continue;
            }
            match self.get(key) {
                LinkLookup::Link(link) if link.covers_subtree || outcome.is_ok() => {
                    if let Some(verdict) =
                        link.snapshot.decide(visit, key, Some(ancestor.rest), location)
                    {
                        return Ok(Some((verdict, StoredEntry::of(&link, key))));
                    }
                }
                LinkLookup::Unknown => outcome = Err(NeedsLookup),
                _ => {}
            }
        }
        outcome
    }

    pub fn exact(
        &mut self,
        key: &[u8],
        location: &mut Vec<u8>,
    ) -> Result<Option<(Verdict, StoredEntry)>, NeedsLookup> {
        let visit = self.visit;
        match self.get(key) {
            LinkLookup::Link(link) => Ok(link
                .snapshot
                .decide(visit, key, None, location)
                .map(|verdict| (verdict, StoredEntry::of(&link, key)))),
            LinkLookup::Absent => Ok(None),
            LinkLookup::Unknown => Err(NeedsLookup),
        }
    }

    pub fn get(&mut self, key: &[u8]) -> LinkLookup<'_> {
        if key.len() > MAX_KEY_BYTES {
            return LinkLookup::Absent;
        }
        let visit = self.visit;
        match self.links.get(self.domain.id, key) {
            // A link that sends visitors to the `www.` name is not meant for those who are there.
            LinkLookup::Link(link)
                if self.is_www_alias
                    && link
                        .snapshot
                        .program
                        .targets()
                        .chain([link.snapshot.target])
                        .any(|it| visit.is_host_of(it)) =>
            {
                LinkLookup::Absent
            }
            known => known,
        }
    }
}
