//! The names that should have a certificate.

use std::{collections::BTreeSet, mem::discriminant, sync::Arc};

use crate::table::{DomainState, HostTable};

/// They come from the operator's files, domains and settings, and never from a visitor.
#[derive(Debug, Default)]
pub(super) struct Names {
    /// The names to order certificates for. As in a certificate's names, the wildcard
    /// `*.example.com` is written `.example.com`.
    pub wanted: BTreeSet<String>,
    /// The verified domains, whose `ssl_status` is kept current.
    pub domains: Vec<String>,
}

impl Names {
    /// `further` holds the names from `--acme-host`. It is `None` if ACME is off, and then no name
    /// is wanted.
    pub fn of(table: &HostTable, further: Option<&[String]>) -> Self {
        let domains = Vec::from_iter(table.verified_domains().map(str::to_owned));
        let Some(further) = further else { return Self { domains, ..Self::default() } };
        let in_files = table.files.iter().flat_map(|file| file.hosts());
        let wanted =
            in_files.map(str::to_owned).chain(domains.iter().chain(further).cloned()).collect();
        Self { wanted, domains }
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
