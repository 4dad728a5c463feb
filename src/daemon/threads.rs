use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;
use tokio::sync::mpsc;

pub(super) enum Event {
    Ready,
    Finished,
}

/// The daemon's threads. The failure of one is the failure of the process, for systemd to restart.
pub(super) struct Threads {
    /// Each thread sends at most two events.
    sender: mpsc::UnboundedSender<anyhow::Result<Event>>,
    events: mpsc::UnboundedReceiver<anyhow::Result<Event>>,
}

impl Default for Threads {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events }
    }
}

impl Threads {
    pub fn spawn(
        &self,
        name: String,
        job: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let sender = self.sender.clone();
        let thread = std::thread::Builder::new().name(name.clone()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(job))
                .unwrap_or_else(|_| Err(anyhow!("{name} panicked")));
            _ = sender.send(outcome.map(|()| Event::Finished));
        });
        thread.map(drop)
    }

    pub fn ready_signal(&self) -> impl FnOnce() + Send + use<> {
        let sender = self.sender.clone();
        move || _ = sender.send(Ok(Event::Ready))
    }

    pub async fn next(&mut self) -> anyhow::Result<Event> {
        self.events.recv().await.unwrap_or(Ok(Event::Finished))
    }
}
