//! The link files in their order, and which of them can have an entry for a host.

use std::{ops::Deref, sync::Arc};

use hashbrown::HashMap;
use sha2::{Digest, Sha256};

use super::{FileTable, name::Scope, site::WWW};

/// Trying this many files in turn costs no more than using an index.
const MAX_UNINDEXED: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Files {
    all: Arc<[Arc<FileTable>]>,
    /// The indexes of those that are tried for any host. Without `by_host`, that is all of them.
    for_any_host: Arc<[usize]>,
    by_host: Option<Arc<ByHost>>,
    pub(super) names_subdomains: bool,
    pub(super) has_late: bool,
}

#[derive(Debug)]
struct ByHost {
    /// For a host, the files that name it, together with those in `by_wildcard`.
    named: HashMap<Vec<u8>, Vec<usize>>,
    /// The files whose servers or patterns take hosts that they do not list.
    by_wildcard: Vec<usize>,
}

impl From<Vec<Arc<FileTable>>> for Files {
    fn from(all: Vec<Arc<FileTable>>) -> Self {
        let such = |is_such: &dyn Fn(&FileTable) -> bool| {
            Vec::from_iter((0..all.len()).filter(|&it| is_such(&all[it])))
        };
        let by_host = (all.len() > MAX_UNINDEXED).then(|| {
            let (mut named, by_wildcard) =
                (HashMap::<_, Vec<_>>::new(), such(&FileTable::has_wildcard_names));
            for (index, file) in all.iter().enumerate() {
                for host in file.hosts() {
                    let files =
                        named.entry_ref(host.as_bytes()).or_insert_with(|| by_wildcard.clone());
                    if let Err(at) = files.binary_search(&index) {
                        files.insert(at, index);
                    }
                }
            }
            Arc::new(ByHost { named, by_wildcard })
        });
        Self {
            for_any_host: such(&|it| by_host.is_none() || it.is_for_any_host()).into(),
            names_subdomains: all.iter().any(|it| it.names_subdomains),
            has_late: all.iter().any(|it| it.placement.is_after_database),
            by_host,
            all: all.into(),
        }
    }
}

impl Deref for Files {
    type Target = [Arc<FileTable>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Files {
    /// The files that may have an entry for `host` in this scope, each with its index.
    #[inline(always)]
    pub(super) fn in_scope(
        &self,
        scope: Scope,
        host: &[u8],
    ) -> impl Iterator<Item = (usize, &FileTable)> + use<'_> {
        let indexes = self.by_host.as_ref().and_then(|it| it.in_scope(scope, host));
        indexes.unwrap_or(&self.for_any_host).iter().map(|&at| (at, &*self.all[at]))
    }

    /// Whether any file names this very host, or with a dot before it, its subdomains.
    pub fn name(&self, host: &[u8]) -> bool {
        self.in_scope(Scope::Named, host).any(|it| it.1.names_host(host))
    }

    /// Replicas that serve the same files, in the same order and with the same settings, have the same digest.
    pub fn digest(&self) -> Option<String> {
        let digest =
            self.iter().fold(Sha256::new(), |all, it| all.chain_update(it.digest)).finalize();
        (!self.is_empty()).then(|| digest[..8].iter().map(|it| format!("{it:02x}")).collect())
    }
}

impl ByHost {
    #[inline(never)]
    fn in_scope(&self, scope: Scope, host: &[u8]) -> Option<&[usize]> {
        let name = match scope {
            Scope::Named => host,
            Scope::WithoutWww => &host[WWW.len()..],
            Scope::Subdomains(dot) => &host[dot.into()..],
            Scope::Default | Scope::ByCondition => return None,
        };
        Some(self.named.get(name).unwrap_or(&self.by_wildcard))
    }
}
