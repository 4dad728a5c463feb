//! The backend's work on the database: answering the workers' cache misses, and hearing edits.
//!
//! The tasks all run on one thread and share one [`Coordinator`], so nothing here takes a lock.

mod barrier;
mod domains;
mod large_links;
mod lazy_connection;
mod maintenance;
mod monitor;
mod pool;
mod redis_sync;
mod redis_tier;
mod subscriber;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

pub use barrier::{Barrier, Edit};
pub use lazy_connection::LazyConnection;
pub use redis_tier::RedisTier;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::spawn_local,
    time::timeout,
};
use tracing::{info, warn};

use self::{
    domains::DomainSync, large_links::LargeLinks, maintenance::Maintenance, monitor::Monitor,
};
use super::{
    Change, Database, DatabaseIdentity, Position, Schema,
    native::Native,
    postgres::Timeouts,
    redis,
    shared_tier::{Announcer, Delivery, Heard},
};
use crate::{
    cache::{
        Cache, Lifetimes,
        coherence::{Coordinator, DumpRequest, EditObserver, LookupRequest, Mailbox},
        dump::{self, DumpHeader, writer::DumpHandle},
    },
    link::{Moment, StoredKey},
    metrics::Metrics,
    protocol::tls::TicketKeys,
    table::Published,
    visitor::Salts,
};

/// The delay between attempts to connect to a store that is unreachable.
pub(super) const RETRY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy)]
pub struct BackendTimeouts {
    pub redis: Duration,
    pub postgres: Duration,
    /// For one step of bringing Redis up to date.
    pub invalidation: Duration,
    pub probe_every: Duration,
    pub probe_answer: Duration,
}

pub struct BackendConfig {
    pub database: Arc<Database>,
    pub redis: Option<redis::RedisServer>,
    pub timeouts: BackendTimeouts,
}

/// The secrets that all the replicas of a database must agree on. The backend keeps them current.
#[derive(Clone, Default)]
pub struct SharedSecrets {
    pub salts: Arc<Salts>,
    /// `None` if the replica serves no TLS.
    pub ticket_keys: Option<Arc<TicketKeys>>,
}

/// The parts of the daemon that the backend sends its results to.
pub struct BackendOutputs {
    pub mailboxes: Vec<Arc<Mailbox>>,
    /// Present if there are origins, whose cached responses are purged through the same edits.
    pub observer: Option<Box<dyn EditObserver>>,
    pub dump_handle: DumpHandle,
    /// `None` if the shared tier is off.
    pub shared_tier: Option<Announcer>,
    pub secrets: SharedSecrets,
    pub table: Arc<Published>,
    pub metrics: Arc<Metrics>,
}

pub struct Backend {
    pub database: Arc<Database>,
    pub secrets: SharedSecrets,
    pub lifetimes: Lifetimes,
    pub timeouts: BackendTimeouts,
    table: Arc<Published>,
    pub metrics: Arc<Metrics>,
    mailboxes: Vec<Arc<Mailbox>>,
    observer: Option<Box<dyn EditObserver>>,
    pub coordinator: RefCell<Coordinator>,
    /// Wakes the lookup pool when the coordinator has keys to look up, or an outage begins or ends.
    work: Notify,
    /// Which database this is. It comes from the dump until Postgres has been reached.
    pub identity: watch::Sender<Option<DatabaseIdentity>>,
    pub monitor: Monitor,
    /// Every change up to this position has been applied. In a database without a change log, this
    /// is the position that was last read from Redis.
    pub position: Cell<Position>,
    /// When `position` was last known to be the newest.
    heard_at: Cell<Option<Moment>>,
    /// Tells tasks to reconnect, when their connections may have gone silent or may lead to a
    /// former primary.
    pub reconnects: watch::Sender<()>,
    /// Whether the first attempts to listen and to read the domains are over.
    pub has_started: watch::Sender<bool>,
    pub maintenance: Maintenance,
    domains: DomainSync,
    large_links: LargeLinks,
    pub redis: Option<RedisTier>,
    dump_handle: DumpHandle,
    shared_tier: Option<Announcer>,
}

impl Backend {
    pub fn new(
        BackendConfig { database, redis, timeouts }: BackendConfig,
        cache: Cache,
        BackendOutputs { mailboxes, observer, dump_handle, shared_tier, secrets, table, metrics }: BackendOutputs,
    ) -> Rc<Self> {
        Rc::new(Self {
            database,
            secrets,
            lifetimes: cache.lifetimes,
            timeouts,
            table,
            metrics,
            coordinator: RefCell::new(Coordinator::new(mailboxes.clone(), cache)),
            mailboxes,
            observer,
            work: Notify::new(),
            identity: watch::Sender::new(None),
            monitor: Monitor::default(),
            position: Cell::default(),
            heard_at: Cell::default(),
            reconnects: watch::Sender::new(()),
            has_started: watch::Sender::new(false),
            maintenance: Maintenance::default(),
            domains: DomainSync::default(),
            large_links: LargeLinks::default(),
            redis: redis.map(RedisTier::new),
            dump_handle,
            shared_tier,
        })
    }

    /// Serves the domains from a dump, until they have been read from Postgres.
    pub fn restore(&self, head: DumpHeader) {
        let schema = self.database.schema_named(&head.schema);
        self.identity.send_replace(Some(DatabaseIdentity { id: head.database_id, schema }));
        self.publish_domains(head.domains);
    }

    /// Runs until the database turns out to be one that must not be served.
    pub async fn run(self: Rc<Self>, lookups: mpsc::Receiver<LookupRequest>) -> anyhow::Error {
        tokio::select! {
            error = monitor::run(&self) => error,
            error = essential_task("lookups", pool::run(Rc::clone(&self), lookups)) => error,
            error = essential_task("lookups of large links", large_links::run(Rc::clone(&self))) => error,
            error = essential_task("maintenance", maintenance::run(Rc::clone(&self))) => error,
            error = essential_task("Redis updates", redis_sync::run(Rc::clone(&self))) => error,
            error = essential_task("Redis subscriber", subscriber::run(Rc::clone(&self))) => error,
        }
    }

    /// The timeouts for the transactions of gates. They are longer than a lookup's, since a commit
    /// waits for the disk, and giving up on one may cost the visitor a click.
    pub fn gate_timeouts(&self) -> Timeouts {
        Timeouts::within(4 * self.timeouts.postgres)
    }

    /// Waits for the first attempt to reach Postgres, however it ends.
    pub async fn started(&self) {
        _ = self.has_started.subscribe().wait_for(|&started| started).await;
    }

    pub fn apply(&self, change: &Change) {
        self.metrics.backend.invalidations.add(1);
        match change {
            Change::Links(links) if links.is_empty() => {}
            Change::Links(links) => self.edited(Change::keys(links)),
            Change::All | Change::Erased(_) => {
                self.coordinator.borrow_mut().all_edited();
                self.dump_handle.all_edited();
                self.shared_tier.iter().for_each(|it| it.edited(Arc::default()));
                self.update_shared_tier();
                self.observer.iter().for_each(|it| it.may_have_missed_edits());
            }
            Change::Hosts(_) => self.request_changed_domains(),
            Change::Domains => self.request_all_domains(),
        }
    }

    fn edited(&self, keys: Arc<[StoredKey]>) {
        self.observer.iter().for_each(|it| it.edited(&keys));
        self.coordinator.borrow_mut().edited(Arc::clone(&keys));
        self.shared_tier.iter().for_each(|it| it.edited(Arc::clone(&keys)));
        self.update_shared_tier();
        self.dump_handle.edited(keys);
    }

    /// Has the shared tier catch up with all that the workers have been told.
    fn update_shared_tier(&self) {
        let Some(shared_tier) = &self.shared_tier else { return };
        let coordinator = self.coordinator.borrow();
        shared_tier.heard(Heard {
            sequence: coordinator.sequence(),
            position: coordinator.is_hearing().then(|| self.position.get()),
            subscriptions: self.metrics.backend.subscriptions.get(),
        });
    }

    /// Posts the shared tier's views to the workers, unless they are of another database.
    pub async fn deliver_views(self: Rc<Self>, mut deliveries: mpsc::Receiver<Delivery>) {
        while let Some(Delivery { publication, edited, read_in, posted }) = deliveries.recv().await
        {
            // Its keys may be under a matching that the workers do not have yet.
            let is_early = self.domains_through() < read_in
                && timeout(self.lifetimes.lease, self.wait_for_domains(read_in)).await.is_err();
            if is_early {
                // Otherwise the next view would come only with the next edit, or much later.
                self.update_shared_tier();
                _ = posted.send(());
                continue;
            }
            // These came from the tier's dump, so they are not recorded there again.
            if !edited.is_empty() {
                self.coordinator.borrow_mut().edited(edited.into());
                self.update_shared_tier();
            }
            let own =
                publication.filter(|(id, _)| self.identity.borrow().is_some_and(|it| it.id == *id));
            self.coordinator.borrow_mut().publish(own.map(|(_, publication)| publication));
            _ = posted.send(());
        }
    }

    pub async fn answer_dumper(self: Rc<Self>, mut requests: mpsc::Receiver<DumpRequest>) {
        while let Some(DumpRequest { position, reply }) = requests.recv().await {
            _ = reply.send(dump::collect(&self.coordinator.borrow().cache, position, |_| None));
        }
    }

    pub fn advance_to(&self, position: Position) {
        self.position.set(position);
        self.update_shared_tier();
        self.redis.iter().for_each(RedisTier::catch_up);
    }

    fn set_outage(&self, cause: Option<&anyhow::Error>) {
        self.metrics.backend.postgres_up.set(cause.is_none().into());
        if self.coordinator.borrow_mut().set_outage(cause.is_some()) {
            match cause {
                Some(error) => warn!("Postgres is out of reach; serving what is cached: {error:#}"),
                None => info!("Postgres answers again"),
            }
            self.work.notify_waiters();
        }
    }

    pub fn begin_hearing(&self, probed_at: Moment) {
        self.coordinator.borrow_mut().begin_epoch(Some(probed_at));
        self.observer.iter().for_each(|it| it.may_have_missed_edits());
        self.heard_at.set(Some(probed_at));
        self.request_all_domains();
        self.metrics.backend.listening.set(1);
        self.metrics.backend.subscriptions.add(1);
        self.update_shared_tier();
    }

    pub fn heard(&self, probed_at: Moment) {
        self.coordinator.borrow_mut().heard(probed_at);
        self.heard_at.set(Some(probed_at));
    }

    /// Records that edits can no longer be heard. Returns true if they were being heard.
    pub fn stop_hearing(&self) -> bool {
        let was_hearing = self.coordinator.borrow().is_hearing();
        if was_hearing {
            self.coordinator.borrow_mut().begin_epoch(None);
            self.metrics.backend.listening.set(0);
            self.update_shared_tier();
        }
        was_hearing
    }

    /// The database's schema. Until the database has been identified, this is hopd's own.
    pub fn schema(&self) -> &'static dyn Schema {
        self.identity.borrow().map_or(&Native, |it| it.schema)
    }

    /// `None` if Redis is not configured, or while its circuit breaker is open.
    pub fn redis_connection(&self) -> Option<redis::RedisConnection> {
        self.redis.as_ref()?.connection.borrow().clone()
    }

    /// Waits until it is known which database this is.
    pub async fn identified(&self) -> DatabaseIdentity {
        let mut identity = self.identity.subscribe();
        identity
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|it| *it)
            .expect("the sender is a field of self")
    }
}

/// Runs a task that must never end. If it does, as by a panic, the error is meant to end the
/// process: without the task, the promises about edits would no longer hold.
pub async fn essential_task(name: &str, task: impl Future<Output = ()> + 'static) -> anyhow::Error {
    let ended = spawn_local(task).await;
    anyhow::anyhow!("the backend's {name} stopped: {ended:?}")
}
