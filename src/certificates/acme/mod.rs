//! Orders and renews certificates by ACME (RFC 8555), with one name in each.
//!
//! Everything that is known about a name is in its record (`record.rs`), which replicas share
//! (`store.rs`). `schedule.rs` reads from the records which job is due. A job begins by saving its
//! record, and only one replica's save can succeed, so there is no leader and no lock.

mod account;
mod challenges;
mod failure;
mod https;
mod order;
mod record;
mod renewal_info;
mod schedule;
mod settings;
mod state_files;
mod store;
mod tables;

use std::{cell::RefCell, collections::HashSet, rc::Rc, sync::Arc, time::Duration};

use instant_acme::Account;
pub use record::Records;
pub use settings::{AcmeConfig, AcmeFlags};
pub use state_files::StateFiles;
pub use store::Store;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{
    failure::Failure,
    https::Https,
    record::{ACCOUNT, Record},
    schedule::Job,
};
use super::Certificates;
use crate::{link::Moment, metrics::Metrics};

const POLL: Duration = Duration::from_millis(500);
/// Each job asks for a nonce, and Let's Encrypt gives an address 20 of those a second.
const BETWEEN_JOBS: Duration = Duration::from_millis(60);
/// Further jobs wait in their records until one of these ends.
const MAX_JOBS: usize = 64;
const AFTER_UNSAVED: Duration = Duration::from_secs(3);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

/// The kinds of listener that the authority can reach, which decide the challenge.
#[derive(Debug, Clone, Copy)]
pub struct ChallengePorts {
    pub http: bool,
    pub tls: bool,
}

pub(super) struct Acme {
    pub config: AcmeConfig,
    pub store: Store,
    ports: ChallengePorts,
    https: Https,
    account: RefCell<Option<Account>>,
    /// The names to keep certificates for, sorted.
    wanted: RefCell<Rc<[String]>>,
    served: Arc<Certificates>,
    metrics: Arc<Metrics>,
}

impl Acme {
    pub fn new(
        config: AcmeConfig,
        ports: ChallengePorts,
        store: Store,
        served: Arc<Certificates>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Rc<Self>> {
        let (https, account, wanted) = (Https::new()?, RefCell::default(), RefCell::default());
        Ok(Rc::new(Self { config, store, ports, https, account, wanted, served, metrics }))
    }

    pub fn want(&self, sorted_names: Vec<String>) {
        self.wanted.replace(sorted_names.into());
    }

    /// Shortens the back-off of the names that have failed, as far as the authority's limits allow.
    pub fn retry_early(&self) {
        self.store.change(|records| records.early_retry_at = Moment::now());
    }

    /// A new replica has no copies yet, and would refuse its first visitors without this.
    pub async fn catch_up(&self) {
        if self.store.records().by_name.is_empty() {
            _ = timeout(CATCH_UP_TIMEOUT, self.sync()).await;
        }
    }

    /// Returns only if a job panics.
    pub async fn run(self: &Rc<Self>) -> anyhow::Error {
        self.sync().await;
        let keep_in_sync = async {
            loop {
                sleep(POLL).await;
                self.sync().await;
            }
        };
        tokio::select! {
            error = keep_in_sync => error,
            error = self.start_jobs() => error,
        }
    }

    async fn sync(&self) {
        let wanted = Rc::clone(&self.wanted.borrow());
        self.store.sync(&wanted).await;
        self.store.announce(self.publish_challenges()).await;
    }

    async fn start_jobs(self: &Rc<Self>) -> anyhow::Error {
        let (mut jobs, mut busy) = (JoinSet::<String>::new(), HashSet::new());
        loop {
            while let Some(ended) = jobs.try_join_next() {
                match ended {
                    Ok(name) => _ = busy.remove(&name),
                    Err(panic) => return panic.into(),
                }
            }
            if self.next_job(&busy).is_some()
                && let Some(account) = self.account().await
                // Opening the account takes time, in which another replica may have done the job.
                && let Some((job, record)) = self.next_job(&busy)
            {
                busy.insert(record.name.clone());
                jobs.spawn_local(Rc::clone(self).work(job, account, record));
            }
            sleep(if jobs.is_empty() { POLL } else { BETWEEN_JOBS }).await;
        }
    }

    fn next_job(&self, busy: &HashSet<String>) -> Option<(Job, Record)> {
        let (records, wanted) = (self.store.records(), self.wanted.borrow());
        // After an outage, one job finds out whether the authority is back.
        let is_doubted = records.by_name.get(ACCOUNT).is_some_and(|it| it.attempts.error.is_some());
        if busy.len() >= if is_doubted { 1 } else { MAX_JOBS } {
            return None;
        }
        let (job, name) =
            records.next_job(wanted.iter().filter(|it| !busy.contains(*it)), Moment::now())?;
        Some((job, records.get(name)))
    }

    /// Returns the record's name.
    async fn work(self: Rc<Self>, job: Job, account: Account, record: Record) -> String {
        let name = record.name.clone();
        let outcome = match job {
            Job::Renew | Job::Order => self.order(&account, record).await,
            Job::Check => self.check_renewal(&account, record).await,
        };
        match outcome {
            Ok(()) => self.authority_answered().await,
            Err(Failure::Authority(refusal)) => self.authority_failed(refusal, false).await,
            Err(Failure::AccountGone(refusal)) => self.authority_failed(refusal, true).await,
            // If another replica took the job, the name stays busy until that has been read. If only
            // this name cannot be saved, the others get their turns meanwhile.
            Err(Failure::NotSaved) => sleep(AFTER_UNSAVED).await,
            Err(_) => sleep(POLL).await,
        }
        name
    }

    async fn save(&self, record: &mut Record) -> Result<(), Failure> {
        self.store.save(record).await.unwrap_or(false).then_some(()).ok_or(Failure::NotSaved)
    }
}
