//! The backend's work on the database: answering the workers' cache misses, and hearing edits.
//!
//! The tasks all run on one thread and share one [`Coordinator`], so nothing here takes a lock.

mod barrier;
mod connections;
mod domains;
mod large_links;
mod maintenance;
mod monitor;
mod pool;
mod redis_sync;
mod redis_tier;
mod start;
mod subscriber;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

pub use barrier::{Barrier, Edit};
pub use connections::{BackendTimeouts, Connections};
use tokio::{
    sync::{Notify, mpsc, watch},
    task::spawn_local,
    time::timeout,
};
use tracing::{info, warn};

use self::{
    domains::DomainSync, large_links::LargeLinks, monitor::Monitor, redis_tier::RedisTier,
    start::Start,
};
use super::{
    Change, Database, DatabaseIdentity, Position,
    feed::Event,
    postgres::Session,
    redis,
    shared_tier::{Announcer, Delivery, Heard},
};
use crate::{
    cache::{
        Cache, Lifetimes,
        coherence::{Coordinator, DumpRequest, EditObserver, Edited, LookupRequest, Mailbox},
        dump::{self, DumpHeader, writer::DumpHandle},
    },
    link::Moment,
    metrics::{
        Metrics,
        health::{Essential, Health},
    },
    protocol::tls::TicketKeys,
    table::Published,
    visitor::Salts,
};

/// The delay between attempts to connect to a store that is unreachable.
const RETRY: Duration = Duration::from_millis(200);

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
    pub health: Arc<Health>,
}

pub struct Backend {
    pub connections: Rc<Connections>,
    secrets: SharedSecrets,
    table: Arc<Published>,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    observer: Option<Box<dyn EditObserver>>,
    dump_handle: DumpHandle,
    shared_tier: Option<Announcer>,
    lifetimes: Lifetimes,
    coordinator: RefCell<Coordinator>,
    /// Wakes the lookup pool when the coordinator has keys to look up, or an outage begins or ends.
    work: Notify,
    monitor: Monitor,
    /// Every change up to this position has been applied. In a database without a change log, this
    /// is the position that was last read from Redis.
    position: Cell<Position>,
    /// The newest change that has been heard of, by this process or the one that wrote the dump. A
    /// standby or a Redis that lacks it would bring an edited link back.
    announced: Cell<Position>,
    log_has_gap: Cell<bool>,
    /// When `position` was last known to be the newest.
    heard_at: Cell<Option<Moment>>,

    start: watch::Sender<Start>,
    /// For background queries, so that they delay neither visitors nor the subscription.
    maintenance: Session,
    domains: DomainSync,
    large_links: LargeLinks,
    redis: Option<RedisTier>,
}

impl Backend {
    pub fn new(
        BackendConfig { database, redis, timeouts }: BackendConfig,
        cache: Cache,
        outputs: BackendOutputs,
    ) -> Rc<Self> {
        let connections = Rc::new(Connections {
            database,
            timeouts,
            identity: watch::Sender::new(None),
            redis: RefCell::default(),
            is_outage: Cell::new(false),
        });
        Rc::new(Self {
            lifetimes: cache.lifetimes,
            coordinator: RefCell::new(Coordinator::new(outputs.mailboxes, cache)),
            work: Notify::new(),
            monitor: Monitor::default(),
            position: Cell::default(),
            announced: Cell::default(),
            log_has_gap: Cell::new(false),
            heard_at: Cell::default(),
            start: watch::Sender::default(),
            maintenance: connections.session(),
            domains: DomainSync::default(),
            large_links: LargeLinks::default(),
            redis: redis.map(RedisTier::new),
            connections,
            secrets: outputs.secrets,
            table: outputs.table,
            metrics: outputs.metrics,
            health: outputs.health,
            observer: outputs.observer,
            dump_handle: outputs.dump_handle,
            shared_tier: outputs.shared_tier,
        })
    }

    /// Serves the domains from a dump, until they have been read from Postgres.
    pub fn restore(&self, head: DumpHeader, announced: Position) {
        self.announce(announced);
        self.update_shared_tier();
        let schema = self.connections.database.schema_named(&head.schema);
        self.connections
            .identity
            .send_replace(Some(DatabaseIdentity { id: head.database_id, schema }));
        self.publish_domains(head.domains);
        let has_links = self.coordinator.borrow().cache.has_link_to_serve(Moment::now());
        self.note_start(|it| it.has_dumped_links = has_links);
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

    /// How long one answered probe lets the caches be trusted.
    fn lease(&self) -> Duration {
        self.coordinator.borrow().cache.lifetimes.lease
    }

    /// Tells the workers and the metrics what the last pings have found.
    fn note_distance(&self) {
        let (servers, metrics) = (&self.connections.database.servers, &self.metrics.backend);
        let allowance = self.connections.allowance();
        self.coordinator.borrow_mut().change_lifetimes(|it| it.set_allowance(allowance));
        metrics.round_trip.set(servers.round_trip().0.as_micros() as u64);
        metrics.is_read_only.set(servers.is_read_only().into());
    }

    /// Has the workers cache next to nothing until edits are heard or polled for. If neither comes
    /// about within the time that subscribing takes, they cache again, so as not to overload Postgres.
    /// Such an overload looks like a run of short outages, so only the first few count.
    fn expect_subscription(&self) {
        const MOST_TIMES: u8 = 8;
        let Monitor { is_polling, times_expected, .. } = &self.monitor;
        if self.connections.schema().has_change_log()
            && !is_polling.get()
            && times_expected.get() < MOST_TIMES
        {
            times_expected.update(|it| it + 1);
            self.coordinator.borrow_mut().change_lifetimes(|it| {
                it.subscribing_until = Moment::now() + it.lease + 5 * it.allowance;
            });
        }
    }

    /// Acts on what the schema's feed has reported.
    fn handle(&self, event: Event) {
        match event {
            Event::Announced(position) => self.announce(position),
            // This is the gap being logged. The caches were emptied when it was found, so checking them
            // is enough, and leaves links to serve if an outage follows.
            Event::AllLogged if self.log_has_gap.replace(false) => {
                let heard_at =
                    self.heard_at.get().filter(|_| self.coordinator.borrow().is_hearing());
                self.coordinator.borrow_mut().begin_epoch(heard_at);
                if let Some(observer) = &self.observer {
                    observer.may_have_missed_edits();
                }
                self.update_shared_tier();
            }
            Event::AllLogged => self.apply(&Change::All),
            Event::Changed(change) => {
                self.apply(&change);
                self.tell_redis(change);
            }
            Event::Reached(position) => self.advance_to(position),
            Event::Heard(probed_at) => self.heard(probed_at),
            Event::Polled => self.polled(),
            Event::CannotListen(error) => _ = self.report_failure(&error),
            Event::Logging(works) => self.set_domains_logged(works),
            Event::LogHasGap(has_gap) => {
                if !self.log_has_gap.replace(has_gap) && has_gap {
                    self.apply(&Change::All);
                }
            }
            Event::Deaf => _ = self.stop_hearing(),
        }
    }

    fn apply(&self, change: &Change) {
        self.metrics.backend.invalidations.add(1);
        let edited = match change {
            Change::Links(links) if links.is_empty() => return,
            Change::Hosts(_) => return self.request_changed_domains(),
            Change::Domains => return self.request_all_domains(),
            Change::Links(links) => {
                let keys = Change::keys(links);
                if let Some(observer) = &self.observer {
                    observer.edited(&keys);
                }
                self.coordinator.borrow_mut().edited(Arc::clone(&keys));
                Edited::Keys(keys)
            }
            Change::All | Change::Erased(_) => {
                self.coordinator.borrow_mut().all_edited();
                if let Some(observer) = &self.observer {
                    observer.may_have_missed_edits();
                }
                Edited::All
            }
        };
        if let Some(shared_tier) = &self.shared_tier {
            shared_tier.edits.post(&edited, &Edited::All);
        }
        self.update_shared_tier();
        self.dump_handle.edited(&edited);
    }

    /// Has the shared tier catch up with all that the workers have been told.
    fn update_shared_tier(&self) {
        let Some(shared_tier) = &self.shared_tier else { return };
        let coordinator = self.coordinator.borrow();
        shared_tier.heard.send_replace(Heard {
            sequence: coordinator.sequence(),
            position: coordinator.is_hearing().then(|| self.position.get()),
            announced: self.announced.get(),
            subscriptions: self.metrics.backend.subscriptions.get(),
        });
    }

    /// Posts the shared tier's views to the workers, unless they are of another database.
    pub async fn deliver_views(self: Rc<Self>, mut deliveries: mpsc::Receiver<Delivery>) {
        while let Some(Delivery { publication, edited, read_in, posted }) = deliveries.recv().await
        {
            // Its keys may be under a matching that the workers do not have yet.
            let is_early = self.domains_through() < read_in
                && timeout(self.lease(), self.wait_for_domains(read_in)).await.is_err();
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
            let own = publication.filter(|(id, _)| {
                self.connections.identity.borrow().is_some_and(|it| it.id == *id)
            });
            let is_servable = own
                .as_ref()
                .is_some_and(|(_, it)| Moment::now() < it.read_at + self.lifetimes.outage);
            self.coordinator.borrow_mut().publish(own.map(|(_, publication)| publication));
            self.note_start(|it| it.has_dumped_links |= is_servable);
            _ = posted.send(());
        }
    }

    pub async fn answer_dumper(self: Rc<Self>, mut requests: mpsc::Receiver<DumpRequest>) {
        while let Some(DumpRequest { position, reply }) = requests.recv().await {
            _ = reply.send(dump::collect(&self.coordinator.borrow().cache, position, |_| None));
        }
    }

    fn announce(&self, position: Position) {
        self.announced.set(position);
        self.dump_handle.announced(position.0);
    }

    fn advance_to(&self, position: Position) {
        self.position.set(position);
        self.update_shared_tier();
        if let Some(redis) = &self.redis {
            redis.catch_up();
        }
    }

    fn set_outage(&self, cause: Option<&anyhow::Error>) {
        self.metrics.backend.postgres_up.set(cause.is_none().into());
        self.connections.is_outage.set(cause.is_some());
        if self.coordinator.borrow_mut().set_outage(cause.is_some()) {
            match cause {
                Some(error) => warn!("Postgres is out of reach; serving what is cached: {error:#}"),
                None => info!("Postgres answers again"),
            }
            self.expect_subscription();
            self.work.notify_waiters();
        }
        if !self.start.borrow().has_tried_lookups {
            self.expect_subscription();
            self.note_start(|it| it.has_tried_lookups = true);
        }
        if cause.is_none() {
            self.health.has(Essential::Links);
        }
    }

    fn heard(&self, probed_at: Moment) {
        self.heard_at.set(Some(probed_at));
        self.monitor.is_polling.set(false);
        self.monitor.times_expected.take();
        if self.coordinator.borrow().is_hearing() {
            return self.coordinator.borrow_mut().heard(probed_at);
        }
        // Edits until this point may have been missed by every replica.
        self.tell_redis(Change::All);
        self.coordinator.borrow_mut().begin_epoch(Some(probed_at));
        if let Some(observer) = &self.observer {
            observer.may_have_missed_edits();
        }
        self.request_all_domains();
        self.metrics.backend.listening.set(1);
        self.metrics.backend.subscriptions.add(1);
        self.update_shared_tier();
        self.report_hearing();
    }

    /// Records that edits can no longer be heard. Returns true if they were being heard.
    fn stop_hearing(&self) -> bool {
        let was_hearing = self.coordinator.borrow().is_hearing();
        if was_hearing {
            self.expect_subscription();
            self.coordinator.borrow_mut().begin_epoch(None);
            self.metrics.backend.listening.set(0);
            self.update_shared_tier();
        }
        was_hearing
    }
}

/// Runs a task that must never end. If it does, as by a panic, the error is meant to end the
/// process: without the task, the promises about edits would no longer hold.
pub async fn essential_task(name: &str, task: impl Future<Output = ()> + 'static) -> anyhow::Error {
    let ended = spawn_local(task).await;
    anyhow::anyhow!("the backend's {name} stopped: {ended:?}")
}
