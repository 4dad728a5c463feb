//! The running daemon: it starts its threads, handles signals, and stops the threads in order.

use std::{io, net, sync::Arc, time::Duration};

use anyhow::ensure;
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tracing::info;

use super::{
    signals::{EarlySignals, StopSignals},
    systemd,
    threads::{Place, Threads, block_on},
};
use crate::{
    admin::{self, Admin},
    cache::dump::writer::DumpHandle,
    clicks::{Pipeline, Recorder, WORKERS_PER_WRITER},
    link::Host,
    metrics::health::Health,
    protocol::tls,
    system::{
        control::Control,
        cores::{Cores, Priority},
    },
};

/// How long shutdown waits for the last lines of the logs to be written, in case a reader has stalled.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Running {
    pub cores: Cores,
    /// They end once their connections have drained.
    pub worker_threads: Threads,
    /// They end when `control` says so, which is after the workers.
    pub helper_threads: Threads,
    /// Helpers that are waited for only briefly.
    log_threads: Threads,
    /// The backend and the admin listener, which end with the process.
    pub permanent_threads: Threads,
    pub control: Control,
    pub health: Arc<Health>,
    pub dump_handle: Option<DumpHandle>,
}

impl Running {
    pub fn new(cores: &Cores) -> Self {
        Self {
            cores: cores.clone(),
            worker_threads: Threads::default(),
            helper_threads: Threads::default(),
            log_threads: Threads::default(),
            permanent_threads: Threads::default(),
            control: Control::default(),
            health: Arc::default(),
            dump_handle: None,
        }
    }

    pub fn start_helper(
        &mut self,
        name: &str,
        priority: Priority,
        job: impl FnOnce(Control) -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (place, control) =
            (Place::Helper(self.cores.helpers(), priority), self.control.clone());
        self.helper_threads.spawn(name, place, move || job(control))
    }

    /// The start waits for its runtime, which opens descriptors that visitors could otherwise use up.
    pub fn start_async_helper(
        &mut self,
        name: &str,
        priority: Priority,
        work: impl AsyncFnOnce(Control) -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let ready = self.helper_threads.ready_signal();
        let run = async |control| {
            ready();
            work(control).await
        };
        self.start_helper(name, priority, |control| block_on("resolver", || (), run(control)))
    }

    pub fn start_log(
        &mut self,
        name: &str,
        job: impl FnOnce(Control) -> anyhow::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (cpus, control) = (self.cores.helpers(), self.control.clone());
        self.log_threads.spawn(name, Place::Helper(cpus, Priority::Normal), move || job(control))
    }

    pub fn start_admin(
        &mut self,
        admin: Admin,
        plain: net::TcpListener,
        tls: Option<(net::TcpListener, &tls::Server)>,
        certificate_asks: Option<mpsc::Receiver<Host>>,
    ) -> io::Result<()> {
        let tls = tls.map(|(socket, server)| (socket, server.http1_config().into()));
        let ready = self.permanent_threads.ready_signal();
        let serve = async move || {
            ready();
            if let Some((replica, asks)) = admin.replica.clone().zip(certificate_asks) {
                tokio::spawn(admin::mark_publicly_asked(replica, asks));
            }
            let tls = tls
                .map(|(socket, acceptor)| TcpListener::from_std(socket).map(|it| (it, acceptor)));
            admin.serve(TcpListener::from_std(plain)?, tls.transpose()?).await;
            Ok(())
        };
        let cpus = self.cores.helpers();
        self.permanent_threads.spawn("admin", Place::Helper(cpus, Priority::Normal), move || {
            block_on("admin-slow", move || cpus.enter(Priority::Low), serve())
        })
    }

    /// Starts the click threads, and returns a recorder for each worker.
    pub fn start_clicks(&mut self, pipeline: Pipeline) -> io::Result<Vec<Recorder>> {
        if let Some(log) = pipeline.log {
            self.start_log("click-log", |control| log.run(control))?;
        }
        if let Some(shipper) = pipeline.shipper {
            self.start_async_helper("click-shipper", Priority::Normal, async |_| {
                shipper.run().await
            })?;
        }
        let shares = self.cores.workers.chunks(WORKERS_PER_WRITER).enumerate();
        for ((index, cpus), writer) in shares.zip(pipeline.writers) {
            let place = Place::Helper(self.cores.helpers_for_share(index, cpus), Priority::Normal);
            let control = self.control.clone();
            self.helper_threads.spawn("click-writer", place, || writer.run(control))?;
        }
        Ok(pipeline.recorders)
    }

    pub async fn until_stopped(
        mut self,
        mut early_signals: EarlySignals,
        mut stop_signals: StopSignals,
    ) -> anyhow::Result<()> {
        systemd::notify_ready();
        loop {
            tokio::select! {
                _ = early_signals.hangup.recv() => self.control.request_reload(),
                () = stop_signals.next() => self.start_draining()?,
                ended = self.worker_threads.ended() => break ended?,
                Err(error) = self.helper_threads.ended() => return Err(error),
                Err(error) = self.log_threads.ended() => return Err(error),
                Err(error) = self.permanent_threads.ended() => return Err(error),
            }
        }
        self.control.stop();
        self.helper_threads.ended().await?;
        timeout(LOG_TIMEOUT, self.log_threads.ended()).await.unwrap_or(Ok(()))?;
        info!("stopped");
        Ok(())
    }

    fn start_draining(&self) -> anyhow::Result<()> {
        ensure!(!self.health.is_draining(), "told to stop twice; not waiting for connections");
        info!("stopping");
        systemd::notify_stopping();
        self.health.start_draining();
        if let Some(dump_handle) = &self.dump_handle {
            dump_handle.dump_for_shutdown();
        }
        Ok(())
    }
}
