use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::anyhow;
use tokio::{runtime, sync::mpsc, task::LocalSet};

use crate::system::cores::{self, Helpers, Priority};

/// Where a thread runs.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Pinned(usize),
    Helper(Helpers, Priority),
}

enum Event {
    Ready,
    Ended(anyhow::Result<()>),
}

/// A group of threads. If one fails or panics, the whole process exits, for systemd to restart it.
pub(super) struct Threads {
    /// Unbounded, since each thread sends at most two events.
    sender: mpsc::UnboundedSender<Event>,
    events: mpsc::UnboundedReceiver<Event>,
    starting: usize,
    running: usize,
}

impl Default for Threads {
    fn default() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { sender, events, starting: 0, running: 0 }
    }
}

impl Threads {
    pub fn spawn(
        &mut self,
        name: &str,
        place: Place,
        job: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let (name, sender) = (name.to_owned(), self.sender.clone());
        std::thread::Builder::new().name(name.clone()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                match place {
                    Place::Pinned(cpu) => cores::pin(cpu)?,
                    Place::Helper(cpus, priority) => cpus.enter(priority),
                }
                job()
            }));
            _ = sender
                .send(Event::Ended(outcome.unwrap_or_else(|_| Err(anyhow!("{name} panicked")))));
        })?;
        self.running += 1;
        Ok(())
    }

    /// Returns a callback. [`ready`](Self::ready) waits until every such callback has been called.
    pub fn ready_signal(&mut self) -> impl FnOnce() + Send + use<> {
        self.starting += 1;
        let sender = self.sender.clone();
        move || _ = sender.send(Event::Ready)
    }

    pub async fn ready(&mut self) -> anyhow::Result<()> {
        while self.starting > 0 {
            self.next().await?;
        }
        Ok(())
    }

    /// Waits until all the threads have ended, or one has failed.
    pub async fn ended(&mut self) -> anyhow::Result<()> {
        while self.running > 0 {
            self.next().await?;
        }
        Ok(())
    }

    async fn next(&mut self) -> anyhow::Result<()> {
        match self.events.recv().await {
            Some(Event::Ended(outcome)) => outcome.map(|()| self.running -= 1),
            _ => {
                self.starting -= 1;
                Ok(())
            }
        }
    }
}

/// Runs `work` on the calling thread. Blocking work, such as a DNS lookup, gets threads with this
/// `name`, which begin by calling `place`.
pub(super) fn block_on<T>(
    name: &str,
    place: impl Fn() + Send + Sync + 'static,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_name(name).on_thread_start(place).build()?;
    let outcome = LocalSet::new().block_on(&runtime, work);
    // A normal shutdown would wait for any DNS lookup in progress.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::Driver;

    #[tokio::test]
    async fn a_panic_in_a_task_that_is_no_connection_fails_the_group() {
        let place = Place::Pinned(cores::Cores::plan(None, None).unwrap().backend);
        for driver in [Driver::best(), Driver::Epoll] {
            let worker = async || {
                monoio::spawn(async { panic!("planted") });
                std::future::pending().await
            };
            let mut threads = Threads::default();
            threads.spawn("worker-0", place, move || driver.block_on(worker())?).unwrap();
            assert_eq!(threads.ended().await.unwrap_err().to_string(), "worker-0 panicked");
        }
    }
}
