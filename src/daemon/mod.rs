//! Starts the threads, and wires them together.

mod certificates;
mod cores;

mod listeners;
mod running;
mod signals;
mod systemd;
mod threads;
pub mod tiers;

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, mpsc},
    time::Instant,
};

use anyhow::Context;
pub use cores::Cores;
pub use listeners::Listen;
use serde_json::json;
use tokio::task::LocalSet;
use tracing::{info, warn};

use self::{
    listeners::Sockets,
    running::Running,
    signals::{Hangups, Stops},
    threads::Threads,
};
use crate::{
    admin::{Admin, Token},
    clicks::{self, Pipeline},
    fetch,
    health::Health,
    metrics::{Metrics, Stores},
    reload::{Reloader, WatchedFile},
    table::{Database, HostTable, Published},
    tls,
    visitor::Agents,
    worker::{self, Driver, Post, Shared},
};

pub struct Config {
    pub files: Vec<WatchedFile>,
    /// The host table before any file is in it.
    pub table: HostTable,
    pub tiers: tiers::Config,
    pub clicks: clicks::Config,
    pub listen: Listen,
    pub admin_token: Option<Token>,
    pub dns_server: Option<SocketAddr>,
    pub cores: Cores,
    pub driver: Option<Driver>,
    pub max_connections: Option<usize>,
    pub worker: worker::Settings,
}

/// Serves until SIGTERM or SIGINT. The calling thread becomes the backend.
pub fn run(config: Config) -> anyhow::Result<()> {
    let inherited = systemd::inherited_sockets()?;
    cores::pin(config.cores.backend)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, serve(config, inherited));
    // A name lookup under way would otherwise be waited for.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config, inherited: Vec<(String, TcpListener)>) -> anyhow::Result<()> {
    let Config {
        files,
        mut table,
        tiers,
        clicks,
        listen,
        admin_token,
        dns_server,
        cores,
        driver,
        max_connections,
        mut worker,
    } = config;
    let hangups = Hangups::hear()?;
    let workers = cores.workers.len();
    let (database, origins) = (tiers.backend.as_ref(), table.origins.iter().count());
    let click_store = database.filter(|_| clicks.is_stored).map(|it| clicks::Store {
        database: Arc::clone(&it.database),
        state_dir: tiers.state_dir.clone(),
    });
    let file_names = files.iter().map(|file| file.path.display().to_string()).collect();
    let stores = Stores {
        postgres: database.is_some(),
        clicks: click_store.is_some() || clicks.log.is_some(),
        redis: database.is_some_and(|it| it.redis.is_some()),
        origin: origins > 0,
    };
    if stores.postgres {
        table.database = Database::Unread;
    }
    let table = Arc::new(Published::new(table));
    let metrics = Arc::new(Metrics::new(workers, stores));
    let health = Arc::new(Health::default());
    let (reload, reload_loop) =
        Reloader::load(files, Arc::clone(&table), Arc::clone(&metrics))?.into_loop()?;

    let certificates = listen.tls_dir.clone().map(|path| tls::Directory::open(path, &metrics.tls));
    let (certificates, tls) = certificates.transpose()?.unzip();
    worker.tls = tls;

    Agents::prepare();
    let salts = Arc::default();
    let tiers::Started { lines, throttle, caches, dumping, fetcher, replica, backend_failure } =
        tiers::start(tiers, dns_server, &salts, &table, &metrics).await?;
    let stops = Stops::hear()?;
    let sockets = Sockets::open(&listen, inherited, workers)?;
    sockets.check(&worker)?;
    worker.connections_per_worker = listeners::connections_per_worker(
        max_connections,
        workers,
        sockets.of_one_worker().len(),
        origins,
    );
    let addresses = sockets.describe()?;
    let admin_socket = tokio::net::TcpListener::from_std(sockets.admin)?;
    let admin_address = admin_socket.local_addr()?;
    let driver = driver.unwrap_or_else(best_driver);
    let about = [
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("listen", json!(addresses)),
        ("driver", json!(driver.name())),
        ("cores", json!(cores.workers)),
        ("backend_core", json!(cores.backend)),
    ];
    let about = about.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    tokio::spawn(
        Admin {
            metrics: Arc::clone(&metrics),
            health: Arc::clone(&health),
            about,
            started: Instant::now(),
            replica,
            caches,
            token: admin_token,
        }
        .serve(admin_socket),
    );

    let (mut serving, mut helping) = (Threads::default(), Threads::default());
    let (mut recorders, mut click_signals) = (Vec::new(), None);
    if stores.clicks {
        let pipeline = Pipeline::new(
            clicks,
            click_store,
            file_names,
            salts,
            Arc::clone(&table),
            Arc::clone(&metrics),
        )?;
        pipeline.jobs.into_iter().try_for_each(|(name, job)| helping.spawn(name.into(), job))?;
        (recorders, click_signals) = (pipeline.recorders, Some(pipeline.signals));
    }
    let (look_at_certificates, nudges) = mpsc::sync_channel(1);
    if let Some(directory) = certificates {
        let metrics = Arc::clone(&metrics);
        helping.spawn("certificates".into(), move || {
            certificates::keep_current(directory, nudges, metrics);
            Ok(())
        })?;
    }
    tokio::spawn(systemd::feed_watchdog(Arc::clone(&metrics)));
    let shared = Arc::new(Shared {
        settings: worker,
        table,
        metrics,
        health: Arc::clone(&health),
        throttle,
    });
    let (mut lines, mut recorders) = (lines.into_iter(), recorders.into_iter());
    for (index, (&cpu, listeners)) in cores.workers.iter().zip(sockets.by_worker).enumerate() {
        let (shared, ready) = (Arc::clone(&shared), serving.ready_signal());
        let post = Post { index, listeners, line: lines.next(), recorder: recorders.next() };
        serving.spawn(format!("worker-{index}"), move || {
            cores::pin(cpu)?;
            worker::run(shared, driver, post, ready)
                .with_context(|| format!("cannot start a worker on {}", driver.name()))
        })?;
    }
    helping.spawn("reloader".into(), move || Ok(reload_loop()?))?;
    let (keep_fetching, stop_fetching) = tokio::sync::oneshot::channel();
    if let Some(fetcher) = fetcher {
        let ready = helping.ready_signal();
        helping.spawn("fetcher".into(), move || {
            driver.block_on(fetch::run(fetcher, stop_fetching, ready))?
        })?;
    }
    let (dumper, journal) = dumping.unzip();
    if let Some(dumper) = dumper {
        helping.spawn("dumper".into(), move || {
            dumper.run();
            Ok(())
        })?;
    }
    helping.ready().await?;
    serving.ready().await?;
    info!(listen = %addresses, admin = %admin_address, driver = %driver.name(), cores = ?cores.workers, backend_core = cores.backend, "serving");
    let running = Running {
        serving,
        helping,
        health,
        reload,
        look_at_certificates,
        keep_fetching,
        clicks: click_signals,
        journal,
        backend_failure,
    };
    running.until_stopped(hangups, stops).await
}

fn best_driver() -> Driver {
    let best = Driver::best();
    if best == Driver::Epoll {
        warn!("io_uring is not available here; serving with epoll");
    }
    best
}
