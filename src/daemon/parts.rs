//! Giving each part of the daemon its thread.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use tokio::{runtime, sync::oneshot, task::LocalSet};

use super::running::Running;
use crate::{
    admin::{self, Admin},
    cache::dump::writer::{DumpHandle, Dumper},
    certificates::{CertificateDirectory, keep_current},
    clicks::{Pipeline, Recorder},
    link::Host,
    metrics::Metrics,
    origin::fetcher,
    resolve::Shared,
    system::cores::{self, Priority},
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
        self.helping.spawn(name.into(), move || {
            helpers.enter(priority);
            job()
        })
    }

    /// `work` runs on the backend's CPU, and ends only with a failure.
    pub fn start_backend(
        &mut self,
        cpu: usize,
        work: impl AsyncFnOnce() -> anyhow::Error + Send + 'static,
    ) -> std::io::Result<()> {
        let (helpers, health) = (self.helpers, Arc::clone(&self.health));
        self.lasting.spawn("backend".into(), move || {
            cores::pin(cpu)?;
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("resolver")
                .on_thread_start(move || helpers.place())
                .build()?;
            runtime.spawn(async move { health.beat().await });
            let error = LocalSet::new().block_on(&runtime, work());
            // A name lookup under way would otherwise be waited for.
            runtime.shutdown_background();
            Err(error)
        })
    }

    pub fn start_admin(
        &mut self,
        admin: Admin,
        listener: std::net::TcpListener,
        certificate_asks: Option<tokio::sync::mpsc::Receiver<Host>>,
    ) -> std::io::Result<()> {
        let helpers = self.helpers;
        self.lasting.spawn("admin".into(), move || {
            helpers.enter(Priority::Prompt);
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .thread_name("admin-slow")
                .on_thread_start(move || helpers.enter(Priority::Slow))
                .build()?;
            runtime.block_on(async {
                if let Some((replica, asks)) = admin.replica.clone().zip(certificate_asks) {
                    tokio::spawn(admin::mark_publicly_asked(replica, asks));
                }
                admin.serve(tokio::net::TcpListener::from_std(listener)?).await;
                Ok(())
            })
        })
    }

    /// Returns each worker's end.
    pub fn start_clicks(
        &mut self,
        Pipeline { recorders, signals, jobs }: Pipeline,
    ) -> std::io::Result<Vec<Recorder>> {
        self.clicks = Some(signals);
        jobs.into_iter()
            .try_for_each(|(name, job)| self.start_helper(name, Priority::Prompt, job))?;
        Ok(recorders)
    }

    pub fn start_certificates(
        &mut self,
        directory: CertificateDirectory,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<()> {
        let (look, nudges) = mpsc::sync_channel(1);
        self.look_at_certificates = Some(look);
        self.start_helper("certificates", Priority::Slow, move || {
            keep_current(directory, nudges, metrics);
            Ok(())
        })
    }

    pub fn start_fetcher(
        &mut self,
        config: fetcher::FetcherConfig,
        driver: Driver,
    ) -> std::io::Result<()> {
        let ((keep, stop), ready) = (oneshot::channel(), self.helping.ready_signal());
        self.keep_fetching = Some(keep);
        self.start_helper("fetcher", Priority::Prompt, move || {
            driver.block_on(fetcher::run(config, stop, ready))?
        })
    }

    pub fn start_dumper(
        &mut self,
        (dumper, dump_handle): (Dumper, DumpHandle),
    ) -> std::io::Result<()> {
        self.dump_handle = Some(dump_handle);
        self.start_helper("dumper", Priority::Slow, move || {
            dumper.run();
            Ok(())
        })
    }

    pub fn start_worker(
        &mut self,
        shared: Arc<Shared>,
        driver: Driver,
        cpu: usize,
        post: WorkerConfig,
    ) -> std::io::Result<()> {
        let ready = self.serving.ready_signal();
        self.serving.spawn(format!("worker-{}", post.index), move || {
            cores::pin(cpu)?;
            worker::run(shared, driver, post, ready)
                .with_context(|| format!("cannot start a worker on {}", driver.name()))
        })
    }
}
