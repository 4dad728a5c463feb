//! The host table: the files' entries and the database's domains. Immutable once built.

mod domains;
mod file;
mod frozen;
mod linkctrl;
mod links;
mod name;
mod patterns;
mod published;

use std::sync::Arc;

pub use domains::{Domains, Known, StoredEntry, StoredLinks, Unsure};
pub use file::{FileEntry, FileTable};
pub use published::{Published, Reader};

use self::{
    domains::StoredSearch,
    name::{Name, Scope},
};
use crate::{
    link::{
        self, Caching, Domain, Install, Matching, Policy, Verdict, Visit, key,
        linkctrl::Attribution,
    },
    memory::Prefetch,
    origin::{Rule, Rules},
    visitor::Geo,
};

#[derive(Debug, Clone, Default)]
pub struct HostTable {
    /// In the order given, which is the order of precedence.
    pub files: Vec<Arc<FileTable>>,
    pub matching: Matching,
    pub policy: Policy,
    pub database: Database,
    pub origins: Arc<Rules>,
    pub linkctrl: link::linkctrl::Settings,
    pub geo: Option<Arc<Geo>>,
}

#[derive(Debug, Clone, Default)]
pub enum Database {
    #[default]
    None,
    /// There is one, but its domains have not been read yet.
    Unread,
    Read(Arc<Domains>),
}

/// Buffers that lookups reuse, so that they allocate nothing.
#[derive(Debug, Default)]
pub struct Scratch {
    /// The `Location` of the last redirect decided.
    pub location: Vec<u8>,
    /// That of the last stored link to answer, if it is LinkCtrl's.
    pub attribution: Option<Attribution>,
    name: Vec<u8>,
    /// The same under the other matching, for a file or a domain that has that; or LinkCtrl's key.
    other_name: Vec<u8>,
    patterns: patterns::Scratch,
}

impl Scratch {
    /// The host and key of a link that answered `path`, in the form that a file's entries have.
    pub fn name_of(&mut self, domain: &Domain, link: StoredEntry, path: &[u8]) -> &[u8] {
        let host = domain.host.as_deref().unwrap_or_default();
        host.as_bytes().clone_into(&mut self.name);
        match self.attribution {
            Some(_) => self.name.extend_from_slice(&self.other_name),
            None => key::write(path, domain.matching, &mut self.name),
        }
        self.name.truncate(host.len() + link.key_len);
        &self.name
    }
}

/// The answer to a visit, and what gave it.
#[derive(Debug, Clone, Copy)]
pub struct Found<'a> {
    pub verdict: Verdict,
    pub by: Giver<'a>,
    pub policy: &'a Policy,
}

#[derive(Debug, Clone, Copy)]
pub enum Giver<'a> {
    /// With the file's position among the files.
    File(usize, FileEntry<'a>),
    Link(&'a Domain, StoredEntry),
    Root,
    /// LinkCtrl answers some paths and methods with no link.
    Path,
    Nothing,
}

/// How a visit's host is served.
struct Site<'a> {
    scopes: &'static [Scope],
    domain: Option<&'a Domain>,
    policy: &'a Policy,
}

impl HostTable {
    /// The answer of the first entry that matches.
    #[inline(always)]
    pub fn find(
        &self,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<Found<'_>, Unsure> {
        scratch.patterns.met_condition = false;
        let mut found = self.first_match(visit, scratch, links)?;
        if let (Verdict::Redirect(_, caching @ Caching::MaxAge(_), _), true) =
            (&mut found.verdict, scratch.patterns.met_condition)
        {
            *caching = Caching::NoStore;
        }
        Ok(found)
    }

    #[inline(always)]
    fn first_match(
        &self,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<Found<'_>, Unsure> {
        let Scratch { location, attribution, name, other_name, patterns } = scratch;
        let name = Name::of(visit, self.matching, name);
        let Site { scopes, domain, policy } = self.site(name.host());
        let visit = &Visit { policy, ..*visit };
        let found = |(verdict, by): (Verdict, _)| {
            Ok(Found { verdict: verdict.for_method(visit.method), by, policy })
        };

        let in_file = self.search(
            scopes,
            #[inline(always)]
            |file, scope| {
                let name = if file.matching == self.matching {
                    name
                } else {
                    Name::of(visit, file.matching, other_name)
                };
                file.find(scope, name, visit, patterns, location)
            },
        );
        if let Some(answer) = in_file {
            return found(answer);
        }
        if matches!(self.database, Database::Unread) {
            return Err(Unsure);
        }
        *attribution = None;
        if self.is_attached() {
            let settings = &self.linkctrl;
            let domain = domain
                .filter(|it| it.host.is_some() || settings.serves_default_domain(visit.authority));
            let search =
                linkctrl::Search { settings, visit, key: other_name, location, attribution };
            return search.find(domain, links).map(|(verdict, by)| Found { verdict, by, policy });
        }
        if let Some(verdict) = policy.root(visit, location) {
            return found((verdict, Giver::Root));
        }

        let mut stored = domain.map(|domain| {
            let own_name = (domain.matching != self.matching)
                .then(|| Name::of(visit, domain.matching, other_name));
            StoredSearch { domain, key: own_name.unwrap_or(name).key(), visit, links }
        });
        let by_link = |answer: Option<_>| {
            answer
                .zip(domain)
                .map(|((verdict, entry), domain)| (verdict, Giver::Link(domain, entry)))
        };
        if let Some(answer) = by_link(stored.as_mut().map_or(Ok(None), |it| it.find(location))?) {
            return found(answer);
        }

        let trimmed =
            key::without_punctuation(name.key(), self.matching).map(|key| name.cut_to(key.len()));
        let in_file = |name| {
            self.search(scopes, |file, scope| {
                (file.matching == Matching::Forgiving)
                    .then(|| file.links.exact(scope, name, visit, location))?
            })
        };
        if let Some(answer) = trimmed.and_then(in_file) {
            return found(answer);
        }
        let answer =
            by_link(stored.map_or(Ok(None), |mut it| it.find_without_punctuation(location))?);
        found(answer.unwrap_or((Verdict::NotFound, Giver::Nothing)))
    }

    /// The origin to ask for what `found` leaves unanswered. A host that is not served has none.
    pub fn origin_for(
        &self,
        found: &Found,
        visit: &Visit,
        scratch: &mut Scratch,
    ) -> Option<(u64, &Rule)> {
        if self.origins.is_empty() || !matches!(found.by, Giver::Nothing) || !visit.method.reads() {
            return None;
        }
        scratch.name.clear();
        link::host::write(visit.authority, &mut scratch.name);
        self.origins
            .find(&scratch.name, visit.path)
            .filter(|_| !self.site(&scratch.name).scopes.is_empty())
    }

    pub fn is_attached(&self) -> bool {
        self.install().is_some_and(Install::is_linkctrl)
    }

    /// `None` until the database has been reached.
    pub fn install(&self) -> Option<Install> {
        match &self.database {
            Database::Read(domains) => Some(domains.install),
            _ => None,
        }
    }

    /// The database's domain that serves `host`: its own if verified, or the default if it has none.
    pub fn domain_of(&self, host: &str) -> Option<&Domain> {
        self.site(host.as_bytes()).domain
    }

    /// The name in its stored spelling, if it is that of a verified domain.
    pub fn verified(&self, name: &str) -> Option<link::Host> {
        link::Host::parse(name.trim())
            .ok()
            .filter(|host| self.domain_of(host.as_str()).is_some_and(|it| it.host.is_some()))
    }

    /// Starts a lookup's waits for memory early, on the guess that `path` is its own key.
    pub fn prefetch(&self, path: &[u8], what: Prefetch) {
        self.files.iter().for_each(|file| file.links.prefetch(path, what));
    }

    fn site(&self, host: &[u8]) -> Site<'_> {
        const BOTH: &[Scope] = &[Scope::Named, Scope::Default];
        let Database::Read(domains) = &self.database else {
            return Site { scopes: BOTH, domain: None, policy: &self.policy };
        };
        let (scopes, domain) = match domains.named.get(host) {
            None => (BOTH, &domains.default),
            Some(domain) if domain.is_served => (&[Scope::Named][..], domain),
            Some(_) => return Site { scopes: &[], domain: None, policy: Policy::NONE },
        };
        Site { scopes, domain: Some(domain), policy: &domain.policy }
    }

    #[inline(always)]
    fn search<'a>(
        &'a self,
        scopes: &[Scope],
        mut find: impl FnMut(&'a FileTable, Scope) -> Option<(Verdict, FileEntry<'a>)>,
    ) -> Option<(Verdict, Giver<'a>)> {
        for &scope in scopes {
            for (index, file) in self.files.iter().enumerate() {
                if let Some((verdict, entry)) = find(file, scope) {
                    return Some((verdict, Giver::File(index, entry)));
                }
            }
        }
        None
    }
}
