//! Starts the threads, hears signals, and stops in order.

mod cores;
pub mod database;
mod listeners;
mod signals;
mod threads;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
pub use cores::Cores;
use tokio::task::LocalSet;
use tracing::{info, warn};

use self::{
    signals::{Hangups, Stops},
    threads::Threads,
};
use crate::{
    admin::Admin,
    health::Health,
    metrics::{Metrics, Stores},
    miss::Throttle,
    reload::{Reloader, WatchedFile},
    table::{Database, HostTable, Published},
    visitor::Agents,
    worker::{self, Driver, Shared},
};

pub struct Config {
    pub files: Vec<WatchedFile>,
    /// The host table before any file is in it.
    pub table: HostTable,
    pub database: Option<database::Config>,
    pub listen: Vec<SocketAddr>,
    pub admin_listen: SocketAddr,
    pub cores: Cores,
    pub driver: Option<Driver>,
    pub max_connections: Option<usize>,
    pub worker: worker::Settings,
}

/// Serves until SIGTERM or SIGINT. The calling thread becomes the backend.
pub fn run(config: Config) -> anyhow::Result<()> {
    cores::pin(config.cores.backend)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, serve(config));
    // A name lookup under way would otherwise be waited for.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let Config {
        files,
        mut table,
        database,
        listen,
        admin_listen,
        cores,
        driver,
        max_connections,
        mut worker,
    } = config;
    let mut hangups = Hangups::hear()?;
    let workers = cores.workers.len();
    let stores = Stores {
        postgres: database.is_some(),
        redis: database.as_ref().is_some_and(|it| it.backend.redis.is_some()),
    };
    if stores.postgres {
        table.database = Database::Unread;
    }
    let table = Arc::new(Published::new(table));
    let metrics = Arc::new(Metrics::new(workers, stores));
    let health = Arc::new(Health::default());
    let (reload, reload_loop) =
        Reloader::load(files, Arc::clone(&table), Arc::clone(&metrics))?.into_loop()?;

    Agents::prepare();
    let throttled = database.as_ref().filter(|it| it.not_founds_a_minute > 0);
    let throttle =
        throttled.map(|it| Throttle::new(it.not_founds_a_minute, it.throttled_lookups_a_second));
    let (mut lines, mut dumping, mut failure) = (Vec::new(), None, None);
    if let Some(config) = database {
        let started = database::start(config, &table, &metrics).await?;
        (lines, dumping, failure) =
            (started.lines, Some((started.dumper, started.journal)), Some(started.failure));
    }

    let mut stops = Stops::hear()?;
    worker.connections_per_worker =
        listeners::connections_per_worker(max_connections, workers, listen.len());
    let sockets = listeners::bind(&listen, workers)?;
    let addresses = listeners::describe(&sockets)?;
    let admin_socket = tokio::net::TcpListener::bind(admin_listen)
        .await
        .with_context(|| listeners::cannot_listen(admin_listen) + " (--admin-listen)")?;
    let admin_address = admin_socket.local_addr()?;
    tokio::spawn(
        Admin { metrics: Arc::clone(&metrics), health: Arc::clone(&health) }.serve(admin_socket),
    );

    let driver = driver.unwrap_or_else(best_driver);
    let shared = Arc::new(Shared {
        settings: worker,
        table,
        metrics,
        health: Arc::clone(&health),
        throttle,
    });
    let (mut serving, mut helping) = (Threads::default(), Threads::default());
    let mut lines = lines.into_iter();
    for (index, (&cpu, sockets)) in cores.workers.iter().zip(sockets).enumerate() {
        let (shared, line, ready) = (Arc::clone(&shared), lines.next(), serving.ready_signal());
        serving.spawn(format!("worker-{index}"), move || {
            cores::pin(cpu)?;
            worker::run(shared, index, driver, sockets, line, ready)
                .with_context(|| format!("cannot start a worker on {}", driver.name()))
        })?;
    }
    helping.spawn("reloader".into(), move || Ok(reload_loop()?))?;
    let (dumper, journal) = dumping.unzip();
    if let Some(dumper) = dumper {
        helping.spawn("dumper".into(), move || {
            dumper.run();
            Ok(())
        })?;
    }
    serving.ready().await?;
    info!(listen = %addresses, admin = %admin_address, driver = %driver.name(), cores = ?cores.workers, backend_core = cores.backend, "serving");

    loop {
        tokio::select! {
            _ = hangups.hangup.recv() => reload.pull(),
            () = stops.next() => {
                anyhow::ensure!(!health.is_draining(), "told to stop twice; not waiting for connections");
                info!("stopping");
                health.start_draining();
                journal.iter().for_each(|journal| journal.dump_for_shutdown());
            }
            ended = serving.ended() => break ended?,
            Err(error) = helping.ended() => return Err(error),
            Some(error) = async { Some(failure.as_mut()?.await) } => return Err(error?),
        }
    }
    drop(reload);
    journal.iter().for_each(|journal| journal.close());
    helping.ended().await?;
    info!("stopped");
    Ok(())
}

fn best_driver() -> Driver {
    let best = Driver::best();
    if best == Driver::Epoll {
        warn!("io_uring is not available here; serving with epoll");
    }
    best
}
