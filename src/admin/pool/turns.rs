//! Shares something that is scarce between tenants, so that one cannot use it all up.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::database::Caller;

/// A caller first waits for a turn of its own tenant, and only then for one of all. So however many
/// calls a tenant sends, few of them are ahead of another's.
///
/// A call counts against each domain of its tenant, who can make more keys. A caller that has
/// all domains is no tenant, and waits only for one of all. The queues are as long as the listener has connections.
pub struct Turns {
    all: Arc<Semaphore>,
    per_tenant: usize,
    by_domain: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// It ends when this is dropped.
pub struct Turn {
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Turns {
    pub fn new(total: usize, per_tenant: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(total)), per_tenant, by_domain: Mutex::default() }
    }

    pub async fn take(&self, caller: &Caller) -> Turn {
        let mut permits = Vec::new();
        for semaphore in self.semaphores_of(caller).into_iter().chain([Arc::clone(&self.all)]) {
            permits.push(semaphore.acquire_owned().await.expect("it is never closed"));
        }
        Turn { _permits: permits }
    }

    /// They are in the order of their domains, so that two callers cannot wait for each other.
    fn semaphores_of(&self, caller: &Caller) -> Vec<Arc<Semaphore>> {
        let domains = BTreeSet::from_iter(caller.tenant_domains.iter().cloned());
        let mut by_domain = self.by_domain.lock().unwrap_or_else(PoisonError::into_inner);
        by_domain.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore_of = |domain| {
            let kept: &mut Weak<_> = by_domain.entry(domain).or_default();
            let semaphore =
                kept.upgrade().unwrap_or_else(|| Semaphore::new(self.per_tenant).into());
            *kept = Arc::downgrade(&semaphore);
            semaphore
        };
        domains.into_iter().map(semaphore_of).collect()
    }
}
