//! Starts the thread for each part of the daemon.

use std::sync::Arc;

use anyhow::Context;
use tokio::{
    net::TcpListener,
    runtime,
    sync::{mpsc, oneshot},
    task::LocalSet,
};

use super::running::Running;
use crate::{
    admin::{self, Admin},
    cache::dump::writer::{DumpHandle, Dumper},
    certificates::{ChallengePorts, Keeper},
    clicks::{Pipeline, Recorder},
    database::shared_tier::SharedTier,
    files::StaticDir,
    link::Host,
    origin::fetcher,
    protocol::tls,
    resolve::Shared,
    system::cores::{self, Priority},
    table::Published,
    worker::{self, Driver, WorkerConfig},
};

impl Running {
    pub fn start_helper(
        &mut self,
        name: &str,
        priority: Priority,
        job: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let helpers = self.helpers;
        self.helper_threads.spawn(name.into(), move || {
            helpers.enter(priority);
            job()
        })
    }

    /// Runs `work` on the backend's CPU. `work` returns only if it fails.
    pub fn start_backend(
        &mut self,
        work: impl AsyncFnOnce() -> anyhow::Error + Send + 'static,
    ) -> std::io::Result<()> {
        let (cpu, helpers, health) = (self.backend_cpu, self.helpers, Arc::clone(&self.health));
        self.permanent_threads.spawn("backend".into(), move || {
            cores::pin(cpu)?;
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("resolver")
                .on_thread_start(move || helpers.set_affinity())
                .build()?;
            runtime.spawn(async move { health.run_heartbeat().await });
            let error = LocalSet::new().block_on(&runtime, work());
            // A normal shutdown would wait for any DNS lookup in progress.
            runtime.shutdown_background();
            Err(error)
        })
    }

    pub fn start_admin(
        &mut self,
        admin: Admin,
        plain: std::net::TcpListener,
        tls: Option<(std::net::TcpListener, &tls::Server)>,
        certificate_asks: Option<mpsc::Receiver<Host>>,
    ) -> std::io::Result<()> {
        let (helpers, tls) =
            (self.helpers, tls.map(|(socket, server)| (socket, server.http1_config().into())));
        self.permanent_threads.spawn("admin".into(), move || {
            helpers.enter(Priority::Normal);
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("admin-slow")
                .on_thread_start(move || helpers.enter(Priority::Low))
                .build()?;
            runtime.block_on(async {
                if let Some((replica, asks)) = admin.replica.clone().zip(certificate_asks) {
                    tokio::spawn(admin::mark_publicly_asked(replica, asks));
                }
                let tls = tls.map(|(socket, acceptor)| {
                    TcpListener::from_std(socket).map(|it| (it, acceptor))
                });
                admin.serve(TcpListener::from_std(plain)?, tls.transpose()?).await;
                Ok(())
            })
        })
    }

    /// Starts the click threads, and returns a recorder for each worker.
    pub fn start_clicks(
        &mut self,
        Pipeline { recorders, signals, jobs }: Pipeline,
    ) -> std::io::Result<Vec<Recorder>> {
        self.clicks = Some(signals);
        for (name, cpus, job) in jobs {
            self.helper_threads.spawn(name.into(), move || {
                cpus.enter(Priority::Normal);
                job()
            })?;
        }
        Ok(recorders)
    }

    pub fn start_certificates(
        &mut self,
        keeper: Keeper,
        ports: ChallengePorts,
    ) -> std::io::Result<()> {
        let ((trigger, reloads), ready) = (mpsc::channel(1), self.helper_threads.ready_signal());
        self.reload_certificates = Some(trigger);
        self.start_async_helper("certificates", async move || {
            keeper.run(ports, reloads, ready).await
        })
    }

    fn start_async_helper(
        &mut self,
        name: &str,
        work: impl AsyncFnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        self.start_helper(name, Priority::Low, move || {
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("resolver")
                .build()?;
            let outcome = LocalSet::new().block_on(&runtime, work());
            // A normal shutdown would wait for any DNS lookup in progress.
            runtime.shutdown_background();
            outcome
        })
    }

    pub fn start_shared_tier(&mut self, shared_tier: SharedTier) -> std::io::Result<()> {
        let ((stop_sender, stop), ready) = (oneshot::channel(), self.helper_threads.ready_signal());
        self.stop_shared_tier = Some(stop_sender);
        self.start_async_helper("shared-tier", async move || shared_tier.run(stop, ready).await)
    }

    /// Starts a thread that reads an inherited socket for all the workers. It shares the backend's CPU
    /// and priority, since visitors wait for it.
    pub fn start_distributor(
        &mut self,
        name: &str,
        run: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        let cpu = self.backend_cpu;
        self.permanent_threads.spawn(name.into(), move || {
            cores::pin(cpu)?;
            run();
            Ok(())
        })
    }

    pub fn start_static_dir(
        &mut self,
        directory: StaticDir,
        table: Arc<Published>,
    ) -> std::io::Result<()> {
        let (stop_sender, stop) = std::sync::mpsc::channel();
        self.stop_static_dir = Some(stop_sender);
        self.start_helper("static", Priority::Low, move || {
            directory.keep_current(&table, &stop);
            Ok(())
        })
    }

    pub fn start_fetcher(
        &mut self,
        config: fetcher::FetcherConfig,
        driver: Driver,
    ) -> std::io::Result<()> {
        let ((stop_sender, stop), ready) = (oneshot::channel(), self.helper_threads.ready_signal());
        self.stop_fetcher = Some(stop_sender);
        self.start_helper("fetcher", Priority::Normal, move || {
            driver.block_on(fetcher::run(config, stop, ready))?
        })
    }

    pub fn start_dumper(
        &mut self,
        (dumper, dump_handle): (Dumper, DumpHandle),
    ) -> std::io::Result<()> {
        self.dump_handle = Some(dump_handle);
        self.start_helper("dumper", Priority::Low, move || {
            dumper.run();
            Ok(())
        })
    }

    pub fn start_worker(
        &mut self,
        shared: Arc<Shared>,
        driver: Driver,
        cpu: usize,
        config: WorkerConfig,
    ) -> std::io::Result<()> {
        let ready = self.worker_threads.ready_signal();
        self.worker_threads.spawn(format!("worker-{}", config.index), move || {
            cores::pin(cpu)?;
            worker::run(shared, driver, config, ready)
                .with_context(|| format!("cannot start a worker on {}", driver.name()))
        })
    }
}
