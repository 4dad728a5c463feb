//! The host table: the files' entries and the database's domains. Immutable once built.

mod domains;
mod file;
mod file_name;
mod files;
pub mod frozen;
mod links;
mod loops;
mod name;
mod pasted;
mod patterns;
mod policy;
mod published;
mod queries;
mod repaired;
mod site;
mod sources;
mod stored;

use std::sync::Arc;

pub use domains::Domains;
pub use file::{FileTable, FileTableBuilder, Placement};
pub use file_name::FileName;
pub use files::Files;
use hashbrown::HashMap;
pub use policy::{HOPD_POLICY, Router, RouterOutput, ServingPolicy};
pub use published::{Published, TableReader};
pub use stored::{LinkLookup, NeedsLookup, StoredEntry, StoredLinks};
use uuid::Uuid;

use self::{
    name::{Name, Scope},
    site::Site,
    stored::StoredSearch,
};
use crate::{
    http::{ByHost, Page},
    link::{
        self, Attribution, Caching, Domain, DomainPolicy, FileEntry, Found, HeaderSet, Matching,
        StoredKey, Verdict, Visit, key, pattern::WorkBudget, repair::Repairs,
    },
    system::memory::Prefetch,
    visitor::Geo,
};

#[derive(Debug, Clone, Default)]
pub struct HostTable {
    /// In the order given, which is the order of precedence.
    pub files: Files,
    pub matching: Matching,
    pub policy: DomainPolicy,
    pub database: DomainState,
    pub geo: Option<Arc<Geo>>,
    pub statics: Option<Arc<StaticFiles>>,
    pub answers: AnswerSettings,
    /// `/healthz` and `/readyz` are paths like any other.
    pub frees_health_paths: bool,
}

/// The files from `--static` as rendered responses, by the exact key of their path.
pub type StaticFiles = HashMap<Vec<u8>, ByHost<Page>>;

/// The operator's settings for every answer.
#[derive(Debug, Clone)]
pub struct AnswerSettings {
    pub headers: HeaderSet,
    pub answers_preflights: bool,
    /// How many seconds a browser may keep a permanent redirect.
    pub permanent_max_age: u32,
}

impl Default for AnswerSettings {
    /// An hour is short enough for a mistake to be undone.
    fn default() -> Self {
        Self { headers: HeaderSet::NONE, answers_preflights: false, permanent_max_age: 3600 }
    }
}

#[derive(Debug, Clone, Default)]
pub enum DomainState {
    /// No database is configured.
    #[default]
    None,
    /// A database is configured, but its domains have not been read yet.
    Unread,
    Read(Arc<Domains>),
}

/// Buffers that lookups reuse, so that they allocate nothing.
#[derive(Debug, Default)]
pub struct Scratch {
    /// The `Location` of the last redirect decided.
    pub location: Vec<u8>,
    /// Set by a [`Router`] whenever one of its links answers.
    pub attribution: Option<Attribution>,
    /// The visit's host and key under the table's matching mode.
    name: Vec<u8>,
    /// The host and key for a file or a domain that has a different matching mode. A [`Router`]
    /// writes its key here instead.
    other_name: Vec<u8>,
    patterns: patterns::PatternScratch,
    /// The repairs of a key that matched nothing: first under the files' matching mode, then under
    /// the domain's.
    repairs: [Repairs; 2],
    /// Separate buffers for following the not-found target, which must not overwrite the others.
    loop_check: Option<Box<loops::LoopScratch>>,
}

impl Scratch {
    /// A turn is the requests of one connection that a worker answers without serving any other.
    #[inline(always)]
    pub fn start_turn(&mut self) {
        *self.patterns.work() = WorkBudget::default();
    }

    #[inline(always)]
    pub fn add_to_turn(&mut self, work: &mut WorkBudget) {
        self.patterns.work().add_to_turn(work);
    }

    #[inline(always)]
    pub fn has_used_its_turn(&self) -> bool {
        self.patterns.has_used_its_turn()
    }

    /// The host and key of the stored link that answered `path`, in the same form as
    /// [`FileEntry::source`].
    pub fn name_of(&mut self, domain: &Domain, link: StoredEntry, path: &[u8]) -> &[u8] {
        let host = domain.host.as_deref().unwrap_or_default();
        host.as_bytes().clone_into(&mut self.name);
        let repaired = link.repair.and_then(|index| self.repairs[1].get(index.into()));
        match (self.attribution, repaired) {
            (Some(_), _) => self.name.extend_from_slice(&self.other_name),
            (_, Some(key)) => self.name.extend_from_slice(key),
            _ => key::write(path, domain.matching, &mut self.name),
        }
        self.name.truncate(host.len() + link.key_len);
        &self.name
    }

    /// [`name_of`](Self::name_of) and the last redirect's `Location`, borrowed together.
    pub fn name_and_location(
        &mut self,
        domain: &Domain,
        link: StoredEntry,
        path: &[u8],
    ) -> (&[u8], &[u8]) {
        self.name_of(domain, link, path);
        (&self.name, &self.location)
    }

    fn host_of(&mut self, authority: &[u8]) -> &[u8] {
        self.name.clear();
        link::host::write(authority, &mut self.name);
        &self.name
    }

    /// The cache key of the stored link that answered `path`.
    pub fn key_of(&mut self, domain: &Domain, link: StoredEntry, path: &[u8]) -> StoredKey {
        let name = self.name_of(domain, link, path);
        StoredKey::new(domain.id, &name[name.len().saturating_sub(link.key_len)..])
    }
}

/// The answer to a visit, and what matched.
#[derive(Debug, Clone, Copy)]
pub struct Decision<'a> {
    pub verdict: Verdict,
    pub matched: MatchSource<'a>,
    pub policy: &'a DomainPolicy,
}

#[derive(Debug, Clone, Copy)]
pub enum MatchSource<'a> {
    /// An entry of a file, with that file's index in [`HostTable::files`].
    File(usize, FileEntry<'a>),
    Link(&'a Domain, StoredEntry),
    /// The domain policy's answer for the root path.
    Root,
    /// No link matched: the path or the method alone decided the answer.
    Path,
    Nothing,
}

impl HostTable {
    /// The answer of the first entry that matches.
    #[inline(always)]
    pub fn find(
        &self,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<Decision<'_>, NeedsLookup> {
        scratch.patterns.met_condition = false;
        let mut found = self.first_match(visit, scratch, links)?;
        // Another visitor might have matched a different pattern, so the redirect must not be
        // cached.
        if let (Verdict::Redirect(_, caching @ Caching::MaxAge(_), _), true) =
            (&mut found.verdict, scratch.patterns.met_condition)
        {
            *caching = Caching::NoStore;
        }
        if matches!(found.verdict, Verdict::NotFound)
            && (DomainPolicy::is_for_programs(visit.path)
                || self.not_found_target_leads_back(visit, found.policy, scratch, links)?)
        {
            found.policy = DomainPolicy::NONE;
        }
        Ok(found)
    }

    #[inline(always)]
    fn first_match<'a>(
        &'a self,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<Decision<'a>, NeedsLookup> {
        let Scratch { location, attribution, name, other_name, patterns, repairs, .. } = scratch;
        let name = Name::of(visit, self.matching, name);
        let site @ Site { scopes, domain, policy, is_www_alias } = self.site(name.host());
        let visit = &Visit { policy, ..*visit };
        let found = |(verdict, matched): (Verdict, _)| {
            Ok(Decision { verdict: verdict.for_method(visit.method), matched, policy })
        };

        patterns.work().start_request();
        let in_file = self.search(
            scopes,
            name.host(),
            #[inline(always)]
            |file, scope| {
                if file.placement.is_after_database {
                    return None;
                }
                let name = if file.matching == self.matching {
                    name
                } else {
                    Name::of(visit, file.matching, other_name)
                };
                self.find_in(file, scope, name, visit, patterns, location)
            },
        );
        // The work budget ran out, and an untried pattern might have taken precedence, so any match
        // that was found cannot be trusted.
        if patterns.work().is_exhausted() {
            return found((Verdict::TooMuchWork, MatchSource::Path));
        }
        let found_in_file = |answer| match answer {
            // Apache and nginx give every method the same answer.
            (verdict, matched @ MatchSource::File(file, _))
                if !visit.method.is_get_or_head() && self.files[file].rules.is_some() =>
            {
                Ok(Decision { verdict, matched, policy })
            }
            answer => found(answer),
        };
        if let Some(answer) = in_file {
            return found_in_file(answer);
        }
        if matches!(self.database, DomainState::Unread) {
            return Err(NeedsLookup);
        }
        *attribution = None;
        let mut routed = None;
        if let Some(router) = &self.serving_policy().router {
            let output = RouterOutput { key: other_name, location, attribution };
            let (verdict, matched) = router.route(visit, domain, links, output)?;
            routed = Some(Decision { verdict, matched, policy });
        } else if let Some(verdict) = policy.root(visit, location) {
            return found((verdict, MatchSource::Root));
        } else if let Some(domain) = domain {
            let own_name = (domain.matching != self.matching)
                .then(|| Name::of(visit, domain.matching, other_name));
            let key = own_name.unwrap_or(name).key();
            if let Some((verdict, entry)) =
                (StoredSearch { domain, is_www_alias, key, visit, links }).find(location)?
            {
                return found((verdict, MatchSource::Link(domain, entry)));
            }
            repairs[1].set(key, domain.matching);
        }
        let is_final = |it: &Decision| !self.files.has_late || it.verdict != Verdict::NotFound;
        if let Some(decision) = routed.filter(is_final) {
            return Ok(decision);
        }
        let mut find = |file: &'a FileTable, scope| {
            let name = Name::of(visit, file.matching, other_name);
            self.find_in(file, scope, name, visit, patterns, location)
        };
        let inherited = self.search_late(scopes, name.host(), &mut find).or_else(|| {
            routed.is_none().then(|| self.search_inherited(scopes, name.host(), &mut find))?
        });
        if patterns.work().is_exhausted() {
            return found((Verdict::TooMuchWork, MatchSource::Path));
        }
        if let Some(answer) = inherited {
            return found_in_file(answer);
        }
        if let Some(decision) = routed {
            return Ok(decision);
        }
        repairs[0].set(name.key(), self.matching);
        let search = repaired::RepairSearch { table: self, site, name, repairs };
        found(
            search
                .find(visit, other_name, patterns, location, links)?
                .unwrap_or((Verdict::NotFound, MatchSource::Nothing)),
        )
    }

    /// The headers for every answer on this host.
    #[inline(always)]
    pub fn headers_for(&self, authority: &[u8], scratch: &mut Scratch) -> &HeaderSet {
        match &self.database {
            DomainState::Read(domains) if domains.has_headers => {
                let domain = self.site(scratch.host_of(authority)).domain;
                domain
                    .map(|it| &it.headers)
                    .filter(|it| !it.is_empty())
                    .unwrap_or(&self.answers.headers)
            }
            _ => &self.answers.headers,
        }
    }

    /// The file from `--static` that answers this visit.
    #[inline(always)]
    pub fn static_file(
        &self,
        authority: &[u8],
        path: &[u8],
        scratch: &mut Scratch,
    ) -> Option<&Page> {
        let statics = self.statics.as_ref()?;
        scratch.other_name.clear();
        key::write(path, Matching::Exact, &mut scratch.other_name);
        let by_host = statics.get(&scratch.other_name)?;
        let host = scratch.host_of(authority);
        if self.serves_host(host) { by_host.for_host(host) } else { by_host.naming(host) }
    }

    /// False for a domain that is removed or not yet verified, unless a file names its host.
    pub fn serves_host(&self, host: &[u8]) -> bool {
        !self.site(host).scopes.is_empty()
    }

    /// This is hopd's own policy, unless the database has been reached and belongs to another
    /// program.
    pub fn serving_policy(&self) -> &'static ServingPolicy {
        self.domains().map_or(&HOPD_POLICY, |it| it.serving_policy)
    }

    /// `None` until the database has been reached.
    #[inline(always)]
    pub fn domains(&self) -> Option<&Domains> {
        if let DomainState::Read(domains) = &self.database { Some(domains) } else { None }
    }

    pub fn database_id(&self) -> Option<Uuid> {
        self.domains().map(|it| it.database_id)
    }

    /// The database's domain that serves `host`. That is the default domain if the host has no
    /// domain of its own, and `None` if its own domain is unverified or removed.
    pub fn domain_of(&self, host: &str) -> Option<&Domain> {
        self.site(host.as_bytes()).domain
    }

    /// Whether a served domain other than the default one has this host.
    pub fn has_domain(&self, host: &[u8]) -> bool {
        self.site(host).domain.is_some_and(|it| it.host.is_some())
    }

    /// Returns `name` in its stored spelling if a proxy may get a certificate for it: a verified
    /// domain other than the default serves it, or a file names it, with or without its `www.`.
    pub fn own_host(&self, name: &str) -> Option<link::Host> {
        let host = link::Host::parse(name.trim()).ok()?;
        let (name, site) = (host.as_str().as_bytes(), self.site(host.as_str().as_bytes()));
        let is_in_files = |scope: &Scope| {
            let name = match scope {
                Scope::Named => name,
                Scope::WithoutWww => &name[site::WWW.len()..],
                _ => return false,
            };
            self.files.name(name)
        };
        (self.has_domain(name) || site.scopes.iter().any(is_in_files)).then_some(host)
    }

    pub fn verified_domains(&self) -> impl Iterator<Item = &str> {
        let domains = self.domains().into_iter().flat_map(|it| it.named.values());
        domains.filter(|it| it.is_served).filter_map(|it| it.host.as_deref())
    }

    /// Prefetches the memory that a lookup of `path` in the files will read. It assumes that the
    /// path is already spelled as its key.
    pub fn prefetch(&self, path: &[u8], what: Prefetch) {
        for (_, file) in self.files.in_scope(Scope::Default, b"") {
            file.links.paths.prefetch(path, what);
        }
    }

    /// Tries the links for the subdomains of each parent of `host`, the nearest parent first.
    #[inline(never)]
    fn search_subdomains<'a>(
        &'a self,
        host: &[u8],
        find: &mut dyn FnMut(&'a FileTable, Scope) -> Found<'a>,
    ) -> Option<(Verdict, MatchSource<'a>)> {
        // No stored host is longer than this.
        let dots = memchr::memchr_iter(b'.', host).filter(|dot| host.len() - dot <= 254);
        dots.filter_map(|dot| u16::try_from(dot).ok()).find_map(|dot| {
            let scope = Scope::Subdomains(dot);
            let files = self.files.in_scope(scope, host);
            files.filter(|it| it.1.names_host(&host[dot.into()..])).find_map(|(index, file)| {
                find(file, scope).map(|(verdict, entry)| (verdict, MatchSource::File(index, entry)))
            })
        })
    }

    /// Returns the first match, trying every file in one scope before moving to the next scope.
    #[inline(always)]
    fn search<'a>(
        &'a self,
        scopes: &[Scope],
        host: &[u8],
        mut find: impl FnMut(&'a FileTable, Scope) -> Found<'a>,
    ) -> Option<(Verdict, MatchSource<'a>)> {
        for &scope in scopes {
            if scope == Scope::Default && self.files.names_subdomains {
                let found = self.search_subdomains(host, &mut find);
                if found.is_some() {
                    return found;
                }
            }
            for (index, file) in self.files.in_scope(scope, host) {
                if let Some((verdict, entry)) = find(file, scope) {
                    return Some((verdict, MatchSource::File(index, entry)));
                }
            }
        }
        None
    }
}
