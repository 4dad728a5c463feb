//! Wires each worker's cache to what fills it: the dump, the backend and the fetcher.

use std::{net::SocketAddr, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use tokio::{sync::mpsc, task::spawn_local, time::timeout};

use super::running::Running;
use crate::{
    admin::{AdminPool, Caches, Replica},
    cache::{
        Lifetimes,
        coherence::Mailbox,
        dump::{
            DumpHeader,
            writer::{DumpHandle, Dumper},
        },
    },
    database::backend::{self, Backend, BackendOutputs, essential_task},
    gates::{self, Passwords},
    link::Host,
    metrics::Metrics,
    origin::{OriginChannels, OriginRules, PurgeQueue, fetcher},
    resolve::{StoreChannels, Throttle},
    table::Published,
    visitor::Salts,
    worker::Inboxes,
};

/// Messages that a worker may fall behind by. Past it, its whole cache is distrusted.
const MAILBOX_CAPACITY: usize = 4096;
/// Wants on their way to the backend, and orders to the fetcher.
const REQUESTS_CAPACITY: usize = 16_384;

const CERTIFICATE_ASKS_CAPACITY: usize = 64;
/// How long the start waits for Postgres before it serves without.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

pub struct StoresConfig {
    pub backend: Option<backend::BackendConfig>,
    pub lifetimes: Lifetimes,
    pub cache_bytes: usize,
    pub state_dir: Option<PathBuf>,
    pub dump_every: Duration,
    pub password_attempts_per_minute: u16,
    pub not_founds_per_minute: u32,
    pub throttled_lookups_per_second: u32,
}

/// All empty where only files are served.
#[derive(Default)]
pub(super) struct StartedStores {
    pub lines: Vec<(StoreChannels, Inboxes)>,
    pub throttle: Option<Throttle>,
    pub caches: Option<Caches>,
    pub dumping: Option<(Dumper, DumpHandle)>,
    pub fetcher: Option<fetcher::FetcherConfig>,
    pub replica: Option<Arc<Replica>>,
    pub certificate_asks: Option<mpsc::Receiver<Host>>,
}

pub(super) async fn start(
    config: StoresConfig,
    running: &mut Running,
    backend_cpu: usize,
    dns_server: Option<SocketAddr>,
    rules: &Arc<OriginRules>,
    salts: &Arc<Salts>,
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
    let (orders, orders_receiver) = mpsc::channel(REQUESTS_CAPACITY);
    let purges = (!rules.is_empty()).then(|| PurgeQueue::new(MAILBOX_CAPACITY));
    let waits =
        backend.as_ref().map_or(Duration::ZERO, |it| it.timeouts.postgres + it.timeouts.redis);

    let line = |_| {
        let ((dump_sender, dump_requests), (inspector, inspections)) =
            (mpsc::channel(1), mpsc::channel(1));
        let line = StoreChannels {
            mailbox: Arc::new(Mailbox::new(MAILBOX_CAPACITY)),
            lookups: lookup_requests.clone(),
            gates: gate_client.clone(),
            certificate_asks: certificate_asks.clone(),
            origin: purges.as_ref().map(|_| OriginChannels {
                updates: Arc::new(Mailbox::new(MAILBOX_CAPACITY)),
                fetches: orders.clone(),
            }),
            dump: None,
            cache_bytes,
            lifetimes,
            lookup_timeout: 2 * waits + Duration::from_secs(1),
        };
        let inboxes = Inboxes::new(&line, dump_requests, inspections);
        ((line, inboxes), dump_sender, inspector)
    };
    let (mut lines, dump_senders, inspectors): (Vec<_>, _, _) =
        metrics.workers.iter().map(line).collect();
    let caches = Caches { workers: inspectors, fetcher: Some(orders).zip(purges.clone()) };

    let address = backend.as_ref().map_or("origins", |it| it.database.servers.address());
    let (dumper, dump_handle) = Dumper::new(
        state_dir.as_deref(),
        address,
        config.dump_every,
        dump_senders,
        Arc::clone(metrics),
    );
    let (head, dump) = dumper.read().map(|(head, bytes)| (head, Arc::new(bytes))).unzip();
    lines.iter_mut().for_each(|(line, _)| line.dump = dump.clone());

    let mut started = StartedStores::default();
    if let Some(backend) = backend {
        let pool = AdminPool::new(Arc::clone(&backend.database))?;
        let outlets = BackendOutputs {
            mailboxes: lines.iter().map(|(line, _)| Arc::clone(&line.mailbox)).collect(),
            observer: purges.clone().map(|it| Box::new(it) as _),
            dump_handle: dump_handle.clone(),
            salts: Arc::clone(salts),
            table: Arc::clone(table),
            metrics: Arc::clone(metrics),
        };
        let (attempts, helpers) = (config.password_attempts_per_minute, running.helpers);
        let ((barriers, barrier_queue), ready) = (mpsc::channel(1), running.lasting.ready_signal());
        running.start_backend(backend_cpu, async move || {
            let backend = Backend::new(backend, lifetimes, outlets);
            head.into_iter().for_each(|head| backend.restore(head));
            spawn_local(Rc::clone(&backend).wait_until_applied(barrier_queue));
            let starting = Rc::clone(&backend);
            spawn_local(async move {
                _ = timeout(FIRST_CONTACT, starting.started()).await;
                ready()
            });
            let passwords = match Passwords::start(attempts, helpers) {
                Ok(passwords) => passwords,
                Err(error) => return error.into(),
            };
            let gates = gates::run(Rc::clone(&backend), gate_queues, passwords);
            tokio::select! {
                error = essential_task("gates", gates) => error,
                error = backend.run(lookup_queue) => error,
            }
        })?;
        running.lasting.ready().await?;
        let replica = Arc::new(Replica {
            pool,
            table: Arc::clone(table),
            barriers,
            caches: caches.clone(),
            dns_server,
        });
        (started.replica, started.certificate_asks) = (Some(replica), Some(asked));
    } else {
        dump_handle.head(DumpHeader::default());
    }

    let fetcher = purges.map(|purges| fetcher::FetcherConfig {
        rules: Arc::clone(rules),
        orders: orders_receiver,
        cores: lines
            .iter()
            .filter_map(|(line, _)| Some(Arc::clone(&line.origin.as_ref()?.updates)))
            .collect(),
        purges,
        dump_handle: dump_handle.clone(),
        metrics: Arc::clone(metrics),
        resolver: tokio::runtime::Handle::current(),
    });
    let throttle = (config.not_founds_per_minute > 0)
        .then(|| Throttle::new(config.not_founds_per_minute, config.throttled_lookups_per_second));
    Ok(StartedStores {
        lines,
        throttle,
        caches: Some(caches),
        dumping: Some((dumper, dump_handle)),
        fetcher,
        ..started
    })
}
