//! Starts the threads, hears signals, and stops in order.

mod cores;
mod listeners;
mod threads;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
pub use cores::Cores;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use self::threads::{Event, Threads};
use crate::{
    admin::Admin,
    health::Health,
    metrics::Metrics,
    reload::{LinkFile, Reloader},
    table::{HostTable, Published},
    worker::{self, Driver, Shared},
};

#[derive(Debug)]
pub struct Config {
    pub files: Vec<LinkFile>,
    /// The host table before any file is in it.
    pub table: HostTable,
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
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(config))
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let Config { files, table, listen, admin_listen, cores, driver, max_connections, mut worker } =
        config;
    // SIGHUP would end the process until it is handled, and loading can take a while.
    let mut hangup = signal(SignalKind::hangup())?;
    // Asking whether a link file has a writer can bring this one.
    let _lease_broken = signal(SignalKind::io())?;
    let workers = cores.workers.len();
    let table = Arc::new(Published::new(table));
    let metrics = Arc::new(Metrics::new(workers));
    let health = Arc::new(Health::default());
    let reloader = Reloader::load(files, Arc::clone(&table), Arc::clone(&metrics))?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let room = listeners::connection_room(workers, listen.len());
    if max_connections.is_some_and(|wanted| wanted > room) {
        warn!(room, "the descriptor limit has no room for --max-connections");
    }
    worker.connections_per_worker = (max_connections.unwrap_or(room).min(room) / workers).max(1);
    let sockets = listeners::bind(&listen, workers)?;
    let addresses =
        sockets.iter().take(1).flatten().map(|socket| Ok(socket.local_addr()?.to_string()));
    let addresses = addresses.collect::<std::io::Result<Vec<_>>>()?.join(",");
    let admin_socket = tokio::net::TcpListener::bind(admin_listen)
        .await
        .with_context(|| listeners::cannot_listen(admin_listen) + " (--admin-listen)")?;
    let admin_address = admin_socket.local_addr()?;
    tokio::spawn(
        Admin { metrics: Arc::clone(&metrics), health: Arc::clone(&health) }.serve(admin_socket),
    );

    let driver = driver.unwrap_or_else(|| {
        let best = Driver::best();
        if best == Driver::Epoll {
            warn!("io_uring is not available here; serving with epoll");
        }
        best
    });
    let mut threads = Threads::default();
    let shared = Arc::new(Shared { settings: worker, table, metrics, health: Arc::clone(&health) });
    for (index, (&cpu, sockets)) in cores.workers.iter().zip(sockets).enumerate() {
        let (shared, ready) = (Arc::clone(&shared), threads.ready_signal());
        threads.spawn(format!("worker-{index}"), move || {
            cores::pin(cpu)?;
            worker::run(shared, index, driver, sockets, ready)
                .with_context(|| format!("cannot use {}", driver.name()))
        })?;
    }
    let (reload, reload_loop) = reloader.into_loop()?;
    threads.spawn("reloader".into(), move || Ok(reload_loop()?))?;

    let (mut starting, mut running) = (workers, workers);
    while running > 0 {
        tokio::select! {
            _ = hangup.recv() => reload.pull(),
            _ = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                anyhow::ensure!(!health.is_draining(), "told to stop twice; not waiting for connections");
                info!("stopping");
                health.start_draining();
            }
            event = threads.next() => match event? {
                Event::Ready => {
                    starting -= 1;
                    if starting == 0 {
                        info!(
                            listen = %addresses,
                            admin = %admin_address,
                            driver = %driver.name(),
                            cores = ?cores.workers,
                            backend_core = cores.backend,
                            "serving"
                        );
                    }
                }
                Event::Finished => running -= 1,
            },
        }
    }
    info!("stopped");
    Ok(())
}
