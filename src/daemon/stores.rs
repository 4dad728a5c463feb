//! Wires each worker's cache to what fills it: the dump, the backend, the shared tier and the fetcher.

use std::{path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::mpsc, task::spawn_local, time::timeout};

use super::{
    running::Running,
    threads::{Place, block_on},
};
use crate::{
    admin::{AdminPool, Caches, ManageFlags, Replica},
    cache::{
        Cache, Lifetimes,
        coherence::Mailbox,
        dump::{
            Dump, DumpHeader,
            writer::{self, Dumper},
        },
    },
    database::{
        Position,
        backend::{self, Backend, BackendOutputs, SharedSecrets, essential_task},
        shared_tier::{self, SharedTier},
    },
    gates::{self, GateStores, Passwords},
    link::Host,
    metrics::{Metrics, health::Essential},
    origin::{OriginChannels, OriginRules, PurgeQueue, fetcher},
    resolve::{StoreChannels, Throttle},
    system::cores::Priority,
    table::Published,
    worker::Inboxes,
};

/// How many messages a worker may fall behind by. If its mailbox overflows, the worker stops
/// trusting what it has cached.
const MAILBOX_CAPACITY: usize = 4096;
/// The capacity of the queue of lookup requests to the backend, and of fetch requests to the
/// fetcher. When one is full, the lookup or the fetch fails at once.
const REQUESTS_CAPACITY: usize = 16_384;
/// When this queue is full, a domain that Caddy asks about is not marked as asked.
const CERTIFICATE_ASKS_CAPACITY: usize = 64;
/// How long startup waits for Postgres before it begins serving without it.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct StoresConfig {
    pub backend: Option<backend::BackendConfig>,
    pub lifetimes: Lifetimes,
    pub cache_bytes: usize,
    /// Zero turns the shared tier off.
    pub shared_bytes: usize,
    pub state_dir: Option<PathBuf>,
    pub dump_every: Duration,
    pub password_attempts_per_minute: u16,
    pub not_founds_per_minute: u32,
    pub throttled_lookups_per_second: u32,
}

/// Every field is empty if only files are served.
#[derive(Default)]
pub(super) struct StartedStores {
    /// One pair for each worker.
    pub channels: Vec<(StoreChannels, Inboxes)>,
    pub throttle: Option<Throttle>,
    pub caches: Option<Caches>,
    pub dumper: Option<Dumper>,
    pub fetcher: Option<fetcher::FetcherConfig>,
    pub replica: Option<Arc<Replica>>,
    pub certificate_asks: Option<mpsc::Receiver<Host>>,
}

pub(super) async fn start(
    config: StoresConfig,
    running: &mut Running,
    manage: ManageFlags,
    rules: &Arc<OriginRules>,
    secrets: &SharedSecrets,
    table: &Arc<Published>,
    metrics: &Arc<Metrics>,
) -> anyhow::Result<StartedStores> {
    let StoresConfig { backend, lifetimes, cache_bytes, state_dir, .. } = config;

    if backend.is_none() && rules.is_empty() {
        return Ok(StartedStores::default());
    }
    let (lookup_requests, lookup_queue) = mpsc::channel(REQUESTS_CAPACITY);
    let (gate_client, gate_queues) = gates::channels();
    let (certificate_asks, asked) = mpsc::channel(CERTIFICATE_ASKS_CAPACITY);
    let (fetch_requests, fetch_queue) = mpsc::channel(REQUESTS_CAPACITY);
    let purges = (!rules.is_empty()).then(|| PurgeQueue::new(MAILBOX_CAPACITY));
    let store_timeouts =
        backend.as_ref().map_or(Duration::ZERO, |it| it.timeouts.postgres + it.timeouts.redis);

    let for_worker = |worker| {
        let ((dump_sender, dump_requests), (inspector, inspections)) =
            (mpsc::channel(1), mpsc::channel(1));
        let worker_channels = StoreChannels {
            worker,
            mailbox: Arc::new(Mailbox::new(MAILBOX_CAPACITY)),
            lookups: lookup_requests.clone(),
            gates: gate_client.clone(),
            certificate_asks: certificate_asks.clone(),
            origin: purges.as_ref().map(|_| OriginChannels {
                updates: Arc::new(Mailbox::new(MAILBOX_CAPACITY)),
                fetches: fetch_requests.clone(),
            }),
            dump: None,
            cache_bytes,
            lifetimes,
            lookup_timeout: 2 * store_timeouts + Duration::from_secs(1),
        };
        let inboxes = Inboxes::new(&worker_channels, dump_requests, inspections);
        ((worker_channels, inboxes), dump_sender, inspector)
    };
    let (mut channels, dump_senders, inspectors): (Vec<_>, _, _) =
        (0..metrics.workers.len()).map(for_worker).collect();
    let caches = Caches { workers: inspectors, fetcher: Some(fetch_requests).zip(purges.clone()) };

    let address = backend.as_ref().map_or("origins", |it| it.database.servers.address());
    let shared_dump = state_dir.as_deref().map(|it| writer::path_in(it, "shared", address));
    let (mut dumper, dump_handle) = Dumper::new(
        state_dir.as_deref(),
        address,
        config.dump_every,
        dump_senders,
        Arc::clone(metrics),
    );
    let (head, dump) = dumper.read().map(|(head, bytes)| (head, Arc::new(bytes))).unzip();
    for (worker_channels, _) in channels.iter_mut() {
        worker_channels.dump = dump.clone();
    }

    let mut started = StartedStores::default();
    if let Some(backend) = backend {
        let pool = AdminPool::new(Arc::clone(&backend.database));
        let (announcer, deliveries, tier_channels) = shared_tier::channels();
        let shared_tier = SharedTier {
            database: Arc::clone(&backend.database),
            budget: config.shared_bytes,
            dump: shared_dump,
            lifetimes,
            channels: tier_channels,
            metrics: Arc::clone(metrics),
        };
        let mut cache = Cache::new(cache_bytes, lifetimes, 0)?;
        let mut announced = Position::default();
        if let Some(Ok(dump)) = dump.as_ref().map(|bytes| Dump::read(bytes)) {
            dump.restore_links(&mut cache);
            announced = Position(dump.announced);
        }
        let (dump_sender, dump_requests) = mpsc::channel(1);
        dumper.coordinator = Some(dump_sender);
        let outputs = BackendOutputs {
            shared_tier: (config.shared_bytes > 0).then_some(announcer),
            mailboxes: channels
                .iter()
                .map(|(worker_channels, _)| Arc::clone(&worker_channels.mailbox))
                .collect(),
            observer: purges.clone().map(|it| Box::new(it) as _),
            dump_handle: dump_handle.clone(),
            secrets: secrets.clone(),
            table: Arc::clone(table),
            metrics: Arc::clone(metrics),
            health: Arc::clone(&running.health),
        };
        running.health.needs(Essential::Domains);
        running.health.needs(Essential::Links);
        let (attempts, helpers) = (config.password_attempts_per_minute, running.cores.helpers());
        let ((barriers, barrier_queue), ready) =
            (mpsc::channel(1), running.permanent_threads.ready_signal());
        let has_redis = backend.redis.is_some();
        let health = Arc::clone(&running.health);
        let work = async move || {
            spawn_local(async move { health.run_heartbeat().await });
            let (salts, metrics) =
                (Arc::clone(&outputs.secrets.salts), Arc::clone(&outputs.metrics));
            let backend = Backend::new(backend, cache, outputs);
            if let Some(head) = head {
                backend.restore(head, announced);
            }
            spawn_local(Rc::clone(&backend).wait_until_applied(barrier_queue));
            spawn_local(Rc::clone(&backend).deliver_views(deliveries));
            spawn_local(Rc::clone(&backend).answer_dumper(dump_requests));
            let starting = Rc::clone(&backend);
            spawn_local(async move {
                _ = timeout(STARTUP_TIMEOUT, starting.started()).await;
                ready()
            });
            let connections = Rc::clone(&backend.connections);
            let passwords = Passwords::start(attempts, connections.pipeline(), helpers)?;
            let stores = GateStores { connections, salts, metrics };
            Err(tokio::select! {
                error = essential_task("gates", gates::run(stores, gate_queues, passwords)) => error,
                error = backend.run(lookup_queue) => error,
            })
        };
        running.permanent_threads.spawn(
            "backend",
            Place::Pinned(running.cores.backend),
            move || block_on("resolver", move || helpers.set_affinity(), work()),
        )?;
        running.permanent_threads.ready().await?;
        if shared_tier.budget > 0 {
            let ready = running.helper_threads.ready_signal();
            let follow = async |control| shared_tier.run(control, ready).await;
            running.start_async_helper("shared-tier", Priority::Low, follow)?;
        } else if let Some(path) = &shared_tier.dump {
            // A dump from an earlier run would miss this run's edits.
            writer::invalidate(path);
        }
        let replica = Arc::new(Replica {
            pool,
            table: Arc::clone(table),
            barriers,
            caches: caches.clone(),
            settings: manage,
            has_redis,
            quic_port: Default::default(),
        });
        tokio::spawn(Arc::clone(&replica).note_public_host());
        (started.replica, started.certificate_asks) = (Some(replica), Some(asked));
    } else {
        dump_handle.head(DumpHeader::default(), false);
    }

    let fetcher = purges.map(|purges| fetcher::FetcherConfig {
        rules: Arc::clone(rules),
        requests: fetch_queue,
        mailboxes: channels
            .iter()
            .filter_map(|(worker_channels, _)| {
                Some(Arc::clone(&worker_channels.origin.as_ref()?.updates))
            })
            .collect(),
        purges,
        dump_handle: dump_handle.clone(),
        metrics: Arc::clone(metrics),
        resolver: tokio::runtime::Handle::current(),
    });
    let throttle = (config.not_founds_per_minute > 0)
        .then(|| Throttle::new(config.not_founds_per_minute, config.throttled_lookups_per_second));
    running.dump_handle = Some(dump_handle);
    Ok(StartedStores {
        channels,
        throttle,
        caches: Some(caches),
        dumper: Some(dumper),
        fetcher,
        ..started
    })
}
