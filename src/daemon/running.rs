//! The running daemon: it handles signals, and stops its threads in order.

use std::sync::Arc;

use anyhow::ensure;
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use super::{
    signals::{EarlySignals, StopSignals},
    systemd,
    threads::Threads,
};
use crate::{
    access_log::AccessLog,
    cache::dump::writer::DumpHandle,
    clicks,
    files::reload::ReloadTrigger,
    metrics::health::Health,
    system::cores::{Cores, Helpers},
};

pub(super) struct Running {
    pub helpers: Helpers,
    pub backend_cpu: usize,
    pub worker_threads: Threads,
    pub helper_threads: Threads,
    /// The backend, the admin listener and the readers of inherited sockets, which end with the process.
    pub permanent_threads: Threads,
    pub health: Arc<Health>,
    pub reload: Option<ReloadTrigger>,
    /// Sending makes the certificates' thread check its directory and retry failed orders. Dropping
    /// this stops that thread.
    pub reload_certificates: Option<mpsc::Sender<()>>,
    /// Dropping this stops the fetcher.
    pub stop_fetcher: Option<oneshot::Sender<()>>,
    /// Dropping this stops the thread that watches `--static`.
    pub stop_static_dir: Option<std::sync::mpsc::Sender<()>>,
    /// Dropping this stops the shared tier's thread.
    pub stop_shared_tier: Option<oneshot::Sender<()>>,
    pub access_log: Option<AccessLog>,
    pub clicks: Option<Arc<clicks::ClickSignals>>,
    pub dump_handle: Option<DumpHandle>,
}

impl Running {
    pub fn new(cores: &Cores) -> Self {
        Self {
            helpers: cores.helpers(),
            backend_cpu: cores.backend,
            worker_threads: Threads::default(),
            helper_threads: Threads::default(),
            permanent_threads: Threads::default(),
            health: Arc::default(),
            reload: None,
            reload_certificates: None,
            stop_fetcher: None,
            stop_static_dir: None,
            stop_shared_tier: None,
            access_log: None,
            clicks: None,
            dump_handle: None,
        }
    }

    pub async fn until_stopped(
        mut self,
        mut early_signals: EarlySignals,
        mut stop_signals: StopSignals,
    ) -> anyhow::Result<()> {
        systemd::notify_ready();
        loop {
            tokio::select! {
                _ = early_signals.hangup.recv() => self.reload(),
                () = stop_signals.next() => self.start_draining()?,
                ended = self.worker_threads.ended() => break ended?,
                Err(error) = self.helper_threads.ended() => return Err(error),
                Err(error) = self.permanent_threads.ended() => return Err(error),
            }
        }
        drop((self.reload, self.reload_certificates, self.stop_fetcher, self.stop_static_dir));
        drop(self.stop_shared_tier);
        self.clicks.iter().for_each(|it| it.finish());
        self.dump_handle.iter().for_each(|dump_handle| dump_handle.close());
        self.access_log.into_iter().for_each(AccessLog::close);
        self.helper_threads.ended().await?;
        info!("stopped");
        Ok(())
    }

    fn reload(&self) {
        self.reload.iter().for_each(ReloadTrigger::request);
        self.reload_certificates.iter().for_each(|it| _ = it.try_send(()));
        self.clicks.iter().for_each(|it| it.reopen_log());
        self.access_log.iter().for_each(AccessLog::reopen);
    }

    fn start_draining(&self) -> anyhow::Result<()> {
        ensure!(!self.health.is_draining(), "told to stop twice; not waiting for connections");
        info!("stopping");
        systemd::notify_stopping();
        self.health.start_draining();
        self.dump_handle.iter().for_each(|dump_handle| dump_handle.dump_for_shutdown());
        Ok(())
    }
}
