//! The search for the stored link that matches a visit.

use uuid::Uuid;

use crate::link::{Domain, MAX_KEY_BYTES, Matching, StoredLink, Verdict, Visit, key};

/// What the caller knows about a key in the database.
#[derive(Debug)]
pub enum LinkLookup<'a> {
    Link(StoredLink<'a>),
    /// The database has no link with this key.
    Absent,
    /// The key has not been looked up, so the database has to be asked.
    Unknown,
}

/// The database's links, as far as they are known without waiting, such as from a worker's cache.
pub trait StoredLinks {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_>;

    /// Like [`get`](Self::get), for a key that was made under the domain's `matching`.
    fn get_in(&mut self, domain: &Domain, key: &[u8]) -> LinkLookup<'_> {
        self.get(domain.id, key)
    }
}

/// For a search without a database: every key is absent.
impl StoredLinks for () {
    fn get(&mut self, _: Uuid, _: &[u8]) -> LinkLookup<'_> {
        LinkLookup::Absent
    }
}

/// Which link an answer came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredEntry {
    pub id: Uuid,
    /// The length of the link's key. A link that forwards its path matches only a prefix of the
    /// visit's key.
    pub key_len: usize,
    /// Set if the link matched a repair of the visit's key: the index of that repair.
    pub repair: Option<u8>,
    /// One of the link's rules tests whether the visitor is a returning one.
    pub asks_if_returning: bool,
    pub has_gates: bool,
}

impl StoredEntry {
    pub fn of(link: &StoredLink, key: &[u8]) -> Self {
        Self {
            id: link.id,
            key_len: key.len(),
            repair: None,
            asks_if_returning: link.snapshot.program.asks_if_returning(),
            has_gates: link.snapshot.gates.any(),
        }
    }
}

/// The answer depends on a key, or on the domains, which must first be read from the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NeedsLookup;

/// One visit's search among a domain's links.
pub(super) struct StoredSearch<'a, S> {
    pub domain: &'a Domain,
    pub is_www_alias: bool,
    pub key: &'a [u8],
    pub visit: &'a Visit<'a>,
    pub links: &'a mut S,
}

impl<S: StoredLinks> StoredSearch<'_, S> {
    /// Finds the link at the exact path, or else a link that forwards its path: the one at the
    /// first segment, or the one at the root.
    ///
    /// The search continues past an unknown key, so that `links` sees every key that may be needed
    /// and one lookup can fetch them all.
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
                // An ancestor may answer only if no more specific link can exist: either the longer
                // keys are known not to match, or there is no link below the ancestor.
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
        match self.links.get_in(self.domain, key) {
            // A link that redirects to the `www.` host does not apply to visitors who are already
            // on that host.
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
