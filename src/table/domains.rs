//! The database's domains.

use hashbrown::HashMap;
use uuid::Uuid;

use super::{HostTable, ServingPolicy};
use crate::link::Domain;

/// The database's domains: the default one, and the others by host.
#[derive(Debug)]
pub struct Domains {
    pub(super) database_id: Uuid,
    pub(super) serving_policy: &'static ServingPolicy,
    pub(super) default: Domain,
    pub(super) named: HashMap<Box<[u8]>, Domain>,
    pub(super) has_headers: bool,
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
            named: HashMap::new(),
            has_headers: false,
        };
        for mut domain in domains
            .iter()
            .filter(|it| it.is_served || serving_policy.reserves_unverified_hosts)
            .cloned()
        {
            if !domain.headers.is_empty() {
                (domain.headers, all.has_headers) =
                    (domain.headers.or(&table.answers.headers), true);
            }
            match &domain.host {
                Some(host) => _ = all.named.insert(host.as_bytes().into(), domain),
                None => all.default = Domain { policy: domain.policy.or(&table.policy), ..domain },
            }
        }
        all
    }
}
