//! Which entries and which domain serve a host.

use smallvec::SmallVec;

use super::{FileTable, HostTable, MatchSource, name::Scope};
use crate::link::{Domain, DomainPolicy, Found, Verdict, host};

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
    /// `www.example.com` is served as `example.com`, unless it is a domain itself or has entries of
    /// its own in the files.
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
            (None, Some(None)) if !self.files.iter().any(|file| file.names_host(host)) => {
                (&[Named, WithoutWww, Default], default)
            }
            (None, _) => (&[Named, Default], default),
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
        let is_named = |host| self.files.iter().any(|file| file.names_host(host));
        if is_named(host) {
            &[Scope::Named]
        } else if host.strip_prefix(WWW).is_some_and(is_named) {
            &[Scope::Named, Scope::WithoutWww]
        } else {
            &[]
        }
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
