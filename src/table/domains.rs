//! The database's domains.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use uuid::Uuid;

use super::{HostTable, ServingPolicy};
use crate::link::{Domain, DomainChanges};

/// An edit copies one shard, and the list of shards.
const SHARDS: usize = 128;

/// The database's domains: the default one, and the others by host.
#[derive(Debug, Clone)]
pub struct Domains {
    pub(super) database_id: Uuid,
    pub(super) serving_policy: &'static ServingPolicy,
    pub(super) default: Domain,
    pub(super) named: ByName,
    pub(super) has_headers: bool,
    /// Replaced whenever a host begins or ceases to be served. Only its address matters.
    served_hosts: Arc<()>,
}

impl Domains {
    /// The table's policy fills in whatever the default domain leaves unset, and its headers are
    /// added to those of each domain that has any.
    pub fn new(
        database_id: Uuid,
        serving_policy: &'static ServingPolicy,
        domains: &[Domain],
        table: &HostTable,
    ) -> Self {
        let mut all = Self {
            database_id,
            serving_policy,
            default: Domain::default(),
            named: ByName::default(),
            has_headers: false,
            served_hosts: Arc::default(),
        };
        for domain in domains {
            all.insert(domain.clone(), table);
        }
        all
    }

    /// A copy with these changes. It shares the other domains with this one.
    pub fn with(&self, changes: &DomainChanges, table: &HostTable) -> Self {
        let mut all = self.clone();
        for (name, domain) in changes {
            let was_served = all.named.remove(name.as_bytes()).is_some_and(|it| it.is_served);
            if was_served != domain.as_ref().is_some_and(|it| it.is_served && it.host.is_some()) {
                all.served_hosts = Arc::default();
            }
            if let Some(domain) = domain {
                all.insert(domain.clone(), table);
            }
        }
        all
    }

    /// True only if both serve the same hosts.
    pub fn serves_same_hosts(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.served_hosts, &other.served_hosts)
    }

    fn insert(&mut self, mut domain: Domain, table: &HostTable) {
        let is_reserved = self.serving_policy.reserves_unverified_hosts && !domain.is_released;
        if !domain.is_served && !is_reserved {
            return;
        }
        if !domain.headers.is_empty() {
            (domain.headers, self.has_headers) = (domain.headers.or(&table.answers.headers), true);
        }
        if domain.host.is_some() {
            self.named.insert(domain);
        } else {
            self.default = Domain { policy: domain.policy.or(&table.policy), ..domain };
        }
    }
}

/// A map whose copies share the shards that they have not changed.
#[derive(Debug, Clone)]
pub(super) struct ByName {
    shards: [Option<Arc<HashTable<Arc<Domain>>>>; SHARDS],
    hasher: RandomState,
}

impl Default for ByName {
    fn default() -> Self {
        Self { shards: [const { None }; SHARDS], hasher: RandomState::default() }
    }
}

impl ByName {
    /// The name's hash, and the index of its shard. A table uses the hash's lowest and highest bits.
    #[inline(always)]
    fn place(&self, name: &[u8]) -> (u64, usize) {
        let hash = self.hasher.hash_one(name);
        (hash, (hash >> 32) as usize % SHARDS)
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<&Domain> {
        let (hash, index) = self.place(name);
        self.shards[index].as_ref()?.find(hash, |it| it.name().as_bytes() == name).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &Domain> {
        self.shards.iter().flatten().flat_map(|shard| shard.iter()).map(Arc::as_ref)
    }

    fn insert(&mut self, domain: Domain) {
        self.remove(domain.name().as_bytes());
        let (hash, index) = self.place(domain.name().as_bytes());
        let shard = Arc::make_mut(self.shards[index].get_or_insert_default());
        shard
            .insert_unique(hash, Arc::new(domain), |it| self.hasher.hash_one(it.name().as_bytes()));
    }

    fn remove(&mut self, name: &[u8]) -> Option<Arc<Domain>> {
        let (hash, index) = self.place(name);
        let shard = Arc::make_mut(self.shards[index].as_mut()?);
        Some(shard.find_entry(hash, |it| it.name().as_bytes() == name).ok()?.remove().0)
    }
}
