//! A daemon that serves: it hears signals, and stops its parts in order.

use std::sync::{Arc, mpsc};

use anyhow::ensure;
use tokio::sync::oneshot;
use tracing::info;

use super::{
    signals::{Hangups, Stops},
    systemd,
    threads::Threads,
};
use crate::{
    cache::dump::writer::DumpHandle, clicks, files::reload::Trigger, metrics::health::Health,
    system::cores::Helpers,
};

pub(super) struct Running {
    pub helpers: Helpers,
    pub serving: Threads,
    pub helping: Threads,
    /// The backend and the admin listener, which end with the process.
    pub lasting: Threads,
    pub health: Arc<Health>,
    pub reload: Option<Trigger>,
    pub look_at_certificates: Option<mpsc::SyncSender<()>>,
    pub keep_fetching: Option<oneshot::Sender<()>>,
    pub clicks: Option<Arc<clicks::ClickSignals>>,
    pub dump_handle: Option<DumpHandle>,
}

impl Running {
    pub fn new(helpers: Helpers) -> Self {
        Self {
            helpers,
            serving: Threads::default(),
            helping: Threads::default(),
            lasting: Threads::default(),
            health: Arc::default(),
            reload: None,
            look_at_certificates: None,
            keep_fetching: None,
            clicks: None,
            dump_handle: None,
        }
    }

    pub async fn until_stopped(
        mut self,
        mut hangups: Hangups,
        mut stops: Stops,
    ) -> anyhow::Result<()> {
        systemd::say_ready();
        loop {
            tokio::select! {
                _ = hangups.hangup.recv() => self.reload(),
                () = stops.next() => self.start_draining()?,
                ended = self.serving.ended() => break ended?,
                Err(error) = self.helping.ended() => return Err(error),
                Err(error) = self.lasting.ended() => return Err(error),
            }
        }
        drop((self.reload, self.look_at_certificates, self.keep_fetching));
        self.clicks.iter().for_each(|it| it.finish());
        self.dump_handle.iter().for_each(|dump_handle| dump_handle.close());
        self.helping.ended().await?;
        info!("stopped");
        Ok(())
    }

    fn reload(&self) {
        self.reload.iter().for_each(Trigger::pull);
        self.look_at_certificates.iter().for_each(|it| _ = it.try_send(()));
        self.clicks.iter().for_each(|it| it.reopen_log());
    }

    fn start_draining(&self) -> anyhow::Result<()> {
        ensure!(!self.health.is_draining(), "told to stop twice; not waiting for connections");
        info!("stopping");
        systemd::say_stopping();
        self.health.start_draining();
        self.dump_handle.iter().for_each(|dump_handle| dump_handle.dump_for_shutdown());
        Ok(())
    }
}
