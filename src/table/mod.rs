//! The host table: the files' entries and the database's domains. Immutable once built.

mod domains;
mod file;
mod frozen;
mod links;
mod name;
mod patterns;
mod published;

use std::sync::Arc;

pub use domains::{Domains, Known, StoredLinks, Unsure};
pub use file::FileTable;
pub use published::{Published, Reader};

use self::{
    domains::StoredSearch,
    name::{Name, Scope},
};
use crate::{
    link::{Domain, Landing, Matching, Verdict, Visit, key},
    memory::Prefetch,
};

#[derive(Debug, Clone, Default)]
pub struct HostTable {
    /// In the order given, which is the order of precedence.
    pub files: Vec<Arc<FileTable>>,
    pub matching: Matching,
    pub landing: Landing,
    pub database: Database,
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
    name: Vec<u8>,
    stored_key: Vec<u8>,
    patterns: patterns::Scratch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    InFile(Verdict),
    InDatabase(Verdict),
    Root(Verdict),
    Nothing,
}

/// How a visit's host is served.
struct Site<'a> {
    scopes: &'static [Scope],
    domain: Option<&'a Domain>,
    landing: &'a Landing,
}

impl HostTable {
    /// The first entry that matches, and the landing that applies if that is not found.
    pub fn find(
        &self,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<(Found, &Landing), Unsure> {
        let Scratch { location, name, stored_key, patterns } = scratch;
        let name = Name::of(visit, self.matching, name);
        let Site { scopes, domain, landing } = self.site(name.host());
        let found = |found| Ok((found, landing));

        let in_file =
            self.search(scopes, |file, scope| file.find(scope, name, visit, patterns, location));
        if let Some(verdict) = in_file {
            return found(Found::InFile(verdict));
        }
        if matches!(self.database, Database::Unread) {
            return Err(Unsure);
        }
        if let Some(verdict) = landing.root(visit, location) {
            return found(Found::Root(verdict));
        }

        let mut stored = domain.map(|domain| {
            let key = if domain.matching == self.matching {
                name.key()
            } else {
                Name::of(visit, domain.matching, stored_key).key()
            };
            StoredSearch { domain, key, visit, links }
        });
        if let Some(verdict) = stored.as_mut().map_or(Ok(None), |stored| stored.find(location))? {
            return found(Found::InDatabase(verdict));
        }

        let trimmed =
            key::without_punctuation(name.key(), self.matching).map(|key| name.cut_to(key.len()));
        let in_file = |name| {
            self.search(scopes, |file, scope| file.links.exact(scope, name, visit, location))
        };
        if let Some(verdict) = trimmed.and_then(in_file) {
            return found(Found::InFile(verdict));
        }
        let verdict =
            stored.map_or(Ok(None), |mut stored| stored.find_without_punctuation(location))?;
        found(verdict.map_or(Found::Nothing, Found::InDatabase))
    }

    /// Starts a lookup's waits for memory early, on the guess that `path` is its own key.
    pub fn prefetch(&self, path: &[u8], what: Prefetch) {
        self.files.iter().for_each(|file| file.links.prefetch(path, what));
    }

    fn site(&self, host: &[u8]) -> Site<'_> {
        static NOWHERE: Landing = Landing { root_target: None, not_found_target: None };
        const BOTH: &[Scope] = &[Scope::Named, Scope::Default];
        let Database::Read(domains) = &self.database else {
            return Site { scopes: BOTH, domain: None, landing: &self.landing };
        };
        let (scopes, domain) = match domains.named.get(host) {
            None => (BOTH, &domains.default),
            Some(domain) if domain.is_served => (&[Scope::Named][..], domain),
            Some(_) => return Site { scopes: &[], domain: None, landing: &NOWHERE },
        };
        Site { scopes, domain: Some(domain), landing: &domain.landing }
    }

    fn search(
        &self,
        scopes: &[Scope],
        mut find: impl FnMut(&FileTable, Scope) -> Option<Verdict>,
    ) -> Option<Verdict> {
        scopes.iter().find_map(|&scope| self.files.iter().find_map(|file| find(file, scope)))
    }
}
