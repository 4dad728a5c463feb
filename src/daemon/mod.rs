//! Starts the threads, and wires them together.

mod bind;
mod descriptors;
mod listeners;
mod quic;
mod running;
mod signals;
pub mod stores;
mod systemd;
mod threads;

use std::{
    net::TcpListener,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
pub use listeners::Listen;
use serde_json::{Map, Value, json};
pub use systemd::Inherited;
use tracing::{field::display, info, warn};

use self::{
    listeners::Sockets,
    running::Running,
    signals::{EarlySignals, StopSignals},
    threads::Place,
};
use crate::{
    access_log::{AccessLog, AccessLogFlags},
    admin::{Access, Admin, ManageFlags, Token},
    certificates::{AcmeConfig, Keeper, KeeperConfig},
    clicks::{self, Pipeline},
    database::backend::SharedSecrets,
    files::{
        StaticDir,
        reload::{FileList, Reloader},
    },
    http::{Pages, TrustedProxies},
    metrics::{Features, Metrics},
    origin::{OriginRules, fetcher},
    protocol::tls,
    resolve::{self, AltSvc, HttpsRedirect, Shared},
    system::{
        cores::{self, Cores, Priority},
        memory,
    },
    table::{DomainState, HostTable, Published},
    visitor::Agents,
    worker::{self, Driver, WorkerConfig},
};

pub struct Config {
    pub files: Box<dyn FileList>,
    /// The host table before any file is in it.
    pub table: HostTable,
    pub origins: Arc<OriginRules>,
    pub pages: Pages,
    pub static_dir: Option<StaticDir>,
    pub access_log: AccessLogFlags,
    pub trusted_proxies: TrustedProxies,
    pub stores: stores::StoresConfig,
    pub clicks: clicks::ClickFlags,
    pub listen: Listen,
    pub acme: Option<AcmeConfig>,
    pub admin_token: Option<Token>,
    pub manage: ManageFlags,
    pub cores: Cores,
    pub driver: Option<Driver>,
    pub max_connections: Option<usize>,
    pub worker: worker::Settings,
}

impl Config {
    fn features(&self) -> Features {
        let database = self.stores.backend.as_ref();
        Features {
            postgres: database.is_some(),
            redis: database.is_some_and(|it| it.redis.is_some()),
            clicks: self.click_store().is_some() || self.clicks.click_log.is_some(),
            origin: !self.origins.is_empty(),
            acme: self.acme.is_some(),
            access_log: self.access_log.access_log.is_some(),
            statics: self.static_dir.is_some(),
        }
    }

    fn click_store(&self) -> Option<clicks::ClickStorage> {
        let database =
            Arc::clone(&self.stores.backend.as_ref().filter(|_| !self.clicks.no_clicks)?.database);
        Some(clicks::ClickStorage { database, state_dir: self.stores.state_dir.clone() })
    }
}

/// Serves until SIGTERM or SIGINT. The calling thread starts the others, and handles signals.
pub fn run(config: Config, inherited: Inherited) -> anyhow::Result<()> {
    // Pinning fails if the backend's CPU does not exist. Doing it here catches that even when only
    // files are served, and no backend thread is started.
    cores::pin(config.cores.backend)?;
    config.cores.helpers().set_affinity();
    threads::block_on("resolver", || (), serve(config, inherited))
}

async fn serve(config: Config, inherited: Inherited) -> anyhow::Result<()> {
    let (early_signals, features) = (EarlySignals::install()?, config.features());
    let (click_store, state_dir) = (config.click_store(), config.stores.state_dir.clone());
    let Config { mut table, listen, cores, worker: mut settings, .. } = config;
    let (workers, origins) = (cores.workers.len(), config.origins.iter().count());
    if features.postgres {
        table.database = DomainState::Unread;
    }
    let (table, metrics) =
        (Arc::new(Published::new(table)), Arc::new(Metrics::new(workers, features)));

    // Steps that can fail the start come before the sockets are opened, so that no visitor connects
    // to a daemon that is about to exit.
    let mut running = Running::new(&cores);
    let reloader = Reloader::load(
        config.files,
        state_dir.as_deref(),
        listen.admin,
        Arc::clone(&table),
        Arc::clone(&metrics),
        running.control.clone(),
    )?;
    if let Some(directory) = config.static_dir {
        let table = Arc::clone(&table);
        running.start_helper("static", Priority::Low, move |control| {
            directory.keep_current(&table, &control);
            Ok(())
        })?;
    }
    let (access_log, loggers) = AccessLog::open(config.access_log, workers)?.unzip();
    if let Some(log) = access_log {
        let metrics = Arc::clone(&metrics);
        running.start_log("access-log", move |control| log.run(control, &metrics))?;
    }
    let mut secrets = SharedSecrets::default();
    let mut keeper = None;
    if listen.tls_dir.is_some() || features.acme {
        let ticket_keys = secrets.ticket_keys.insert(Arc::default());
        let keeper = keeper.insert(Keeper::open(KeeperConfig {
            tls_dir: listen.tls_dir.clone(),
            acme: config.acme,
            state_dir: state_dir.clone(),
            database: config.stores.backend.as_ref().map(|it| Arc::clone(&it.database)),
            ticket_keys: Arc::clone(ticket_keys),
            table: Arc::clone(&table),
            metrics: Arc::clone(&metrics),
            health: Arc::clone(&running.health),
        })?);
        settings.tls = Some(tls::Server::new(keeper.served.clone(), Arc::clone(ticket_keys))?);
    }
    let certificates = keeper.as_ref().map(|it| Arc::clone(&it.served));
    Agents::prepare();

    let stores = stores::start(
        config.stores,
        &mut running,
        config.manage,
        &config.origins,
        &secrets,
        &table,
        &metrics,
    )
    .await?;

    let pipeline = || Pipeline::new(config.clicks, click_store, &secrets.salts, &table, &metrics);
    let pipeline = features.clicks.then(pipeline).transpose()?;

    let stop_signals = StopSignals::install()?;
    let sockets = Sockets::open(&listen, inherited, workers, state_dir.as_deref())?;
    sockets.check(&settings, &config.trusted_proxies)?;
    let (ports, tls_port) = (sockets.challenge_ports(), sockets.tls_port());
    let quic = sockets.describe_quic();
    if let Some(tls) = settings.tls.as_mut().filter(|_| quic.is_some() && listen.accepts_early_data)
    {
        tls.accept_early_data();
    }
    let polls = !settings.busy_poll.is_zero();
    if polls && cores.workers.contains(&cores.backend) {
        warn!("a polling worker shares its CPU with reloads and the backend, and slows them down");
    }
    if polls && cores.has_workers_on_one_cpu() {
        warn!("polling workers share a CPU, so visitors wait milliseconds for them to take turns");
    }
    if features.acme && !ports.tls && sockets.admin_tls.is_none() && quic.is_none() {
        warn!(
            "certificates are ordered, but nothing serves them: give --tls-listen, or enable hopd-tls.socket"
        );
    }
    if let Some(keeper) = keeper {
        let ready = running.helper_threads.ready_signal();
        let keep = async move |control| keeper.run(ports, control, ready).await;
        running.start_async_helper("certificates", Priority::Low, keep)?;
    }
    running.helper_threads.ready().await?;
    settings.connections_per_worker = descriptors::connections_per_worker(
        config.max_connections,
        workers,
        sockets.of_one_worker().len() + sockets.quic.addresses.len(),
        origins,
    );
    let (addresses, admin_address) = (sockets.describe()?, sockets.admin.local_addr()?);
    let driver = config.driver.unwrap_or_else(best_driver);
    let routing = resolve::Pipeline {
        certificates: certificates.clone(),
        https_redirect: listen
            .redirects_to_https
            .then_some(HttpsRedirect { tls_port, ends_tls: ports.tls }),
        origins: config.origins,
    };
    let quic_port = sockets.quic.addresses.first().map(|it| it.port());
    if let Some((replica, port)) = stores.replica.as_ref().zip(quic_port) {
        replica.quic_port.get_or_init(|| AltSvc::public_port(port, tls_port));
    }
    let admin = Admin {
        metrics: Arc::clone(&metrics),
        health: Arc::clone(&running.health),
        about: about(&addresses, quic.as_deref(), driver, &cores),
        started: Instant::now(),
        table: Arc::clone(&table),
        certificates: certificates.clone(),
        access: Arc::new(Access::new(
            config.admin_token,
            stores.replica.clone(),
            config.trusted_proxies.clone(),
            descriptors::admin_connections(),
        )),
        replica: stores.replica,
        caches: stores.caches,
        pipeline: routing.clone(),
        files: reloader.listed(),
        is_exposed: !admin_address.ip().to_canonical().is_loopback(),
        max_connections: descriptors::admin_connections(),
    };
    let admin_tls =
        sockets.admin_tls.as_ref().map(TcpListener::local_addr).transpose()?.map(display);
    running.start_admin(
        admin,
        sockets.admin,
        sockets.admin_tls.zip(settings.tls.as_ref()),
        stores.certificate_asks,
    )?;
    tokio::spawn(systemd::ping_watchdog(Arc::clone(&metrics), Arc::clone(&running.health)));
    tokio::spawn(free_unused_memory(Arc::clone(&table)));

    let recorders = pipeline.map(|it| running.start_clicks(it)).transpose()?.unwrap_or_default();
    let ready = running.helper_threads.ready_signal();
    let reload = async |_| Ok(reloader.run(ready).await?);
    running.start_async_helper("reloader", Priority::Low, reload)?;
    if let Some(config) = stores.fetcher {
        let ready = running.helper_threads.ready_signal();
        let fetch = move |control| driver.block_on(fetcher::run(config, control, ready))?;
        running.start_helper("fetcher", Priority::Normal, fetch)?;
    }
    if let Some(dumper) = stores.dumper {
        running.start_async_helper("dumper", Priority::Low, async |it| dumper.run(it).await)?;
    }

    let shared = Arc::new(Shared {
        pipeline: routing,
        pages: config.pages,
        trusted_proxies: config.trusted_proxies,
        table,
        metrics,
        health: Arc::clone(&running.health),
        throttle: stores.throttle,
        alt_svc: quic_port.map(|it| AltSvc::new(it, tls_port)),
    });
    let (mut channels, mut recorders) = (stores.channels.into_iter(), recorders.into_iter());
    let (mut loggers, mut quic_listeners) =
        (loggers.into_iter().flatten(), sockets.quic.by_worker.into_iter());
    for (index, (&cpu, listeners)) in cores.workers.iter().zip(sockets.by_worker).enumerate() {
        let worker_config = WorkerConfig {
            index,
            listeners,
            quic: quic_listeners.next(),
            settings: settings.clone(),
            stores: channels.next(),
            recorder: recorders.next(),
            logger: loggers.next(),
        };
        let (shared, ready) = (Arc::clone(&shared), running.worker_threads.ready_signal());
        running.worker_threads.spawn(
            &format!("worker-{index}"),
            Place::Pinned(cpu),
            move || {
                worker::run(shared, driver, worker_config, ready)
                    .with_context(|| format!("cannot start a worker on {}", driver.name()))
            },
        )?;
    }
    running.helper_threads.ready().await?;
    running.permanent_threads.ready().await?;
    running.worker_threads.ready().await?;
    info!(listen = %addresses, quic, admin = %admin_address, admin_tls, driver = %driver.name(), busy_poll = polls.then_some(true), cores = ?cores.workers, backend_core = cores.backend, "serving");
    running.until_stopped(early_signals, stop_signals).await
}

/// Frees replaced host tables on this thread, since freeing a large one would hold up a worker or
/// the backend for too long. Then it returns to the kernel what any thread has freed.
async fn free_unused_memory(table: Arc<Published>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        table.reclaim();
        memory::release_freed();
    }
}

/// The fields of `/status` that never change.
fn about(addresses: &str, quic: Option<&str>, driver: Driver, cores: &Cores) -> Map<String, Value> {
    let about = [
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("listen", json!(addresses)),
        ("quic", json!(quic)),
        ("driver", json!(driver.name())),
        ("cores", json!(cores.workers)),
        ("backend_core", json!(cores.backend)),
    ];
    about.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn best_driver() -> Driver {
    let best = Driver::best();
    if best == Driver::Epoll {
        warn!("io_uring is not available here; serving with epoll");
    }
    best
}
