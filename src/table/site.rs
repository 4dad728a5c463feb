//! Which entries and which domain serve a host.

use super::{DomainState, HostTable, name::Scope};
use crate::link::{Domain, DomainPolicy, host};

pub(super) const WWW: &[u8] = b"www.";

/// How a visit's host is served.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    /// The scopes to search in the files, in order. Empty if the host's domain is unverified or
    /// removed.
    pub scopes: &'static [Scope],
    pub domain: Option<&'a Domain>,
    pub policy: &'a DomainPolicy,
    /// The host is `domain`'s name with `www.` before it.
    pub is_www_alias: bool,
}

impl HostTable {
    /// `www.example.com` is served as `example.com`, unless it is a domain itself or has entries of
    /// its own in the files.
    pub(super) fn site(&self, host: &[u8]) -> Site<'_> {
        use Scope::*;
        let domains = match &self.database {
            DomainState::Read(domains) => Some(domains),
            _ => None,
        };
        let named = |host| domains?.named.get::<[u8]>(host);
        let bare = host.strip_prefix(WWW).filter(|_| self.serving_policy().serves_www);
        let default = domains.map(|it| &it.default);
        let (scopes, domain): (&[_], _) = match (named(host), bare.map(named)) {
            (Some(domain), _) | (None, Some(Some(domain))) if !domain.is_served => {
                return Site {
                    scopes: &[],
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

    /// The name of the domain that would serve `authority` if it were verified.
    pub fn unserved_domain(&self, authority: &[u8]) -> Option<&str> {
        let DomainState::Read(domains) = &self.database else { return None };
        let mut host = Vec::new();
        host::write(authority, &mut host);
        let domain =
            domains.named.get(&host[..]).or_else(|| domains.named.get(host.strip_prefix(WWW)?))?;
        domain.host.as_deref().filter(|_| !domain.is_served)
    }
}
