//! How the daemon tells its helper threads to stop, and that it has had a SIGHUP.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::watch;

/// How long a thread without a runtime may block before it looks at its [`Control`] again.
pub const CHECK_EVERY: Duration = Duration::from_millis(50);

/// Each thread has a clone.
#[derive(Clone)]
pub struct Control {
    is_stopped: Arc<AtomicBool>,
    /// It changes at each SIGHUP, and at the stop.
    signals: watch::Receiver<()>,
    sender: watch::Sender<()>,
}

impl Default for Control {
    fn default() -> Self {
        let (sender, signals) = watch::channel(());
        Self { is_stopped: Arc::default(), signals, sender }
    }
}

impl Control {
    /// The workers have ended, so each thread is to finish what they left for it, and end too.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        self.sender.send_replace(());
    }

    pub fn request_reload(&self) {
        self.sender.send_replace(());
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    /// For long work that knows nothing of the daemon.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_stopped)
    }

    pub async fn stopped(&self) {
        _ = self.signals.clone().wait_for(|()| self.is_stopped()).await;
    }

    /// Whether a reload has been requested since this clone last asked.
    pub fn take_reload(&mut self) -> bool {
        self.signals.borrow_and_update().has_changed() && !self.is_stopped()
    }

    /// Waits for a request to reload, or for the stop.
    pub async fn next_signal(&mut self) {
        _ = self.signals.changed().await;
    }

    /// Blocks for this long. Returns false, and sooner, if the thread is to stop.
    pub fn sleep(&self, pause: Duration) -> bool {
        let until = Instant::now() + pause;
        while !self.is_stopped() && Instant::now() < until {
            std::thread::sleep(CHECK_EVERY);
        }
        !self.is_stopped()
    }
}
