//! The names that should have a certificate.

use std::{collections::BTreeSet, mem::discriminant, sync::Arc};

use rustls_pki_types::DnsName;

use super::AcmeConfig;
use crate::table::{DomainState, HostTable};

/// They come from the operator's files, domains and settings, and never from a visitor.
#[derive(Debug, Default)]
pub(super) struct Names {
    /// The names to order certificates for. As in a certificate's names, the wildcard
    /// `*.example.com` is written `.example.com`.
    pub wanted: BTreeSet<String>,
    /// The `www.` names that are served without being named. Each is wanted too if it leads here.
    pub www: BTreeSet<String>,
    /// The verified domains, whose `ssl_status` is kept current.
    pub domains: Vec<String>,
}

impl Names {
    /// Without `acme`, no name is wanted.
    pub fn of(table: &HostTable, acme: Option<&AcmeConfig>) -> Self {
        let domains = Vec::from_iter(table.verified_domains().map(str::to_owned));
        let Some(acme) = acme else { return Self { domains, ..Self::default() } };
        let in_files = table.files.iter().flat_map(|file| file.hosts());
        let wanted = BTreeSet::from_iter(
            in_files.map(str::to_owned).chain(domains.iter().chain(&acme.hosts).cloned()),
        );
        let www = wanted
            .iter()
            .filter(|name| acme.includes_www && can_order(name) && !name.starts_with("www."))
            .map(|name| format!("www.{name}"))
            .filter(|www| !wanted.contains(www) && is_served_as_bare_name(table, www))
            .collect();
        Self { wanted, www, domains }
    }

    /// False if both tables have the same names. It takes no longer with more domains.
    pub fn may_differ(old: &HostTable, new: &HostTable) -> bool {
        let has_same_domains = match (&old.database, &new.database) {
            (DomainState::Read(old), DomainState::Read(new)) => old.serves_same_hosts(new),
            (old, new) => discriminant(old) == discriminant(new),
        };
        !has_same_domains || old.files.iter().map(Arc::as_ptr).ne(new.files.iter().map(Arc::as_ptr))
    }
}

/// False for a wildcard, which only DNS can validate, and for an address, which has no SNI.
pub(super) fn can_order(name: &str) -> bool {
    DnsName::try_from(name).is_ok()
}

/// Domains and links serve `www.` before their host, but patterns and rules do not.
fn is_served_as_bare_name(table: &HostTable, www: &str) -> bool {
    let bare = www.strip_prefix("www.").unwrap_or(www).as_bytes();
    let mut naming = table.files.iter().filter(|file| file.names_host(bare)).peekable();
    if naming.peek().is_none() && !table.has_domain(bare) {
        // Only `--acme-host` names it, so the entries for any host serve it.
        return !table.is_withheld(www.as_bytes());
    }
    table.has_domain(www.as_bytes())
        || table.own_host(www).is_some() && naming.any(|file| file.serves_www())
}
