//! Giving each part of the daemon its thread.

use std::sync::{Arc, mpsc};

use anyhow::Context;
use tokio::sync::oneshot;

use super::{certificates, cores, running::Running};
use crate::{
    backend::dumper::{Dumper, Journal},
    clicks::{Pipeline, Recorder},
    fetch,
    metrics::Metrics,
    tls,
    worker::{self, Driver, Post, Shared},
};

impl Running {
    /// Returns each worker's end.
    pub fn start_clicks(
        &mut self,
        Pipeline { recorders, signals, jobs }: Pipeline,
    ) -> std::io::Result<Vec<Recorder>> {
        self.clicks = Some(signals);
        jobs.into_iter().try_for_each(|(name, job)| self.helping.spawn(name.into(), job))?;
        Ok(recorders)
    }

    pub fn start_certificates(
        &mut self,
        directory: tls::Directory,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<()> {
        let (look, nudges) = mpsc::sync_channel(1);
        self.look_at_certificates = Some(look);
        self.helping.spawn("certificates".into(), move || {
            certificates::keep_current(directory, nudges, metrics);
            Ok(())
        })
    }

    pub fn start_fetcher(&mut self, config: fetch::Config, driver: Driver) -> std::io::Result<()> {
        let ((keep, stop), ready) = (oneshot::channel(), self.helping.ready_signal());
        self.keep_fetching = Some(keep);
        self.helping
            .spawn("fetcher".into(), move || driver.block_on(fetch::run(config, stop, ready))?)
    }

    pub fn start_dumper(&mut self, (dumper, journal): (Dumper, Journal)) -> std::io::Result<()> {
        self.journal = Some(journal);
        self.helping.spawn("dumper".into(), move || {
            dumper.run();
            Ok(())
        })
    }

    pub fn start_worker(
        &mut self,
        shared: Arc<Shared>,
        driver: Driver,
        cpu: usize,
        post: Post,
    ) -> std::io::Result<()> {
        let ready = self.serving.ready_signal();
        self.serving.spawn(format!("worker-{}", post.index), move || {
            cores::pin(cpu)?;
            worker::run(shared, driver, post, ready)
                .with_context(|| format!("cannot start a worker on {}", driver.name()))
        })
    }
}
