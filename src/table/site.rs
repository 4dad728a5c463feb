//! Which entries and which domain serve a host.

use smallvec::SmallVec;

use super::{
    FileTable, HostTable, MatchSource,
    name::{Name, Scope},
    patterns::PatternScratch,
};
use crate::link::{Domain, DomainPolicy, Found, Verdict, Visit, host};

pub(super) const WWW: &[u8] = b"www.";

/// How a visit's host is served.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    /// The scopes to search in the files, in order. Empty if the host's domain is unverified or
    /// removed, and no file names the host.
    pub scopes: &'static [Scope],
    pub domain: Option<&'a Domain>,
    pub policy: &'a DomainPolicy,
    /// The host is `domain`'s name with `www.` before it.
    pub is_www_alias: bool,
}

impl HostTable {
    /// `www.example.com` is served as `example.com`, unless it is a domain itself. Entries of its own come first.
    #[inline(always)]
    pub(super) fn site(&self, host: &[u8]) -> Site<'_> {
        use Scope::*;
        let domains = self.domains();
        let named = |host| domains?.named.get(host);
        let bare = host.strip_prefix(WWW).filter(|_| self.serving_policy().serves_www);
        let default = domains.map(|it| &it.default);
        let (scopes, domain): (&[_], _) = match (named(host), bare.map(named)) {
            (Some(domain), _) | (None, Some(Some(domain))) if !domain.is_served => {
                return Site {
                    scopes: self.scopes_naming(host),
                    domain: None,
                    policy: DomainPolicy::NONE,
                    is_www_alias: false,
                };
            }
            (Some(domain), _) => (&[Named], Some(domain)),
            (None, Some(Some(domain))) => (&[Named, WithoutWww], Some(domain)),
            (None, Some(None)) => (&[Named, WithoutWww, Default], default),
            (None, None) => (&[Named, Default], default),
        };
        Site {
            scopes,
            domain,
            policy: domain.map_or(&self.policy, |it| &it.policy),
            is_www_alias: scopes == [Named, WithoutWww],
        }
    }

    /// The scopes of the entries that name a host whose domain is not served.
    fn scopes_naming(&self, host: &[u8]) -> &'static [Scope] {
        if host.strip_prefix(WWW).is_some_and(|bare| self.files.name(bare)) {
            &[Scope::Named, Scope::WithoutWww]
        } else if self.files.name(host) {
            &[Scope::Named]
        } else {
            &[]
        }
    }

    /// The file's answer. A default server has none for a host that only another file names.
    #[inline(always)]
    pub(super) fn find_in<'a>(
        &self,
        file: &'a FileTable,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'a> {
        if file.has_default_server
            && matches!(scope, Scope::Default | Scope::ByCondition)
            && self.is_named_only_elsewhere(file, name.host(), scratch)
        {
            return None;
        }
        file.find(scope, name, visit, scratch, location)
    }

    #[inline(never)]
    fn is_named_only_elsewhere(
        &self,
        file: &FileTable,
        host: &[u8],
        scratch: &mut PatternScratch,
    ) -> bool {
        let memory = scratch.rules.get_or_insert_default();
        let parents = memchr::memchr_iter(b'.', host).filter(|dot| host.len() - dot <= 254);
        let mut names = parents
            .map(|dot| (&host[dot..], false))
            .chain(host.strip_prefix(WWW).map(|it| (it, true)));
        let serves = |(name, is_bare): (&[u8], bool)| {
            let mut naming = self.files.in_scope(Scope::Named, name).map(|it| it.1);
            // A server answers for a `www.` name only if it has that name.
            naming.any(|it| it.names_host(name) && !(is_bare && it.has_default_server))
        };
        self.files.len() > 1
            && (self.files.in_scope(Scope::Named, host).any(|it| it.1.takes(host, memory))
                || names.any(serves))
            && !file.takes(host, memory)
    }

    /// Searches the files that come after the database.
    #[inline(never)]
    pub(super) fn search_late<'a>(
        &'a self,
        scopes: &[Scope],
        host: &[u8],
        find: &mut dyn FnMut(&'a FileTable, Scope) -> Found<'a>,
    ) -> Option<(Verdict, MatchSource<'a>)> {
        self.files.has_late.then_some(())?;
        self.search(scopes, host, |file, scope| {
            file.placement.is_after_database.then(|| find(file, scope))?
        })
    }

    /// Searches the entries that name a domain's host only indirectly, by a wildcard or a condition.
    /// They come after the domain's own links, so neither silences the other. `searched` are the site's scopes.
    #[inline(never)]
    pub(super) fn search_inherited<'a>(
        &'a self,
        searched: &[Scope],
        host: &[u8],
        find: &mut dyn FnMut(&'a FileTable, Scope) -> Found<'a>,
    ) -> Option<(Verdict, MatchSource<'a>)> {
        if searched.contains(&Scope::Default) || self.files.is_empty() {
            return None;
        }
        let mut scopes = SmallVec::<[Scope; 2]>::from_slice(&[Scope::Named]);
        scopes.extend(self.scopes_naming(host).get(1).copied());
        scopes.retain(|scope| !searched.contains(scope));
        self.search(&scopes, host, &mut *find)
            .or_else(|| self.search_subdomains(host, find))
            .or_else(|| {
                self.search(&[Scope::ByCondition], host, |file, scope| {
                    file.can_test_host().then(|| find(file, scope))?
                })
            })
    }

    /// The name of the domain that would serve `authority` if it were verified.
    pub fn unserved_domain(&self, authority: &[u8]) -> Option<&str> {
        let domains = self.domains()?;
        let name = host::split_port(authority).0;
        // No stored host is this long.
        let host =
            SmallVec::<[u8; 264]>::from_iter(name.iter().take(264).map(u8::to_ascii_lowercase));
        let domain =
            domains.named.get(&host).or_else(|| domains.named.get(host.strip_prefix(WWW)?))?;
        domain.host.as_deref().filter(|_| !domain.is_served)
    }

    /// Whether the domain of `authority` is unverified or removed, and no file names the host.
    pub fn is_withheld(&self, authority: &[u8]) -> bool {
        self.unserved_domain(authority).is_some_and(|name| !self.serves_host(name.as_bytes()))
    }
}
