//! The thread that loads the [shared tier](crate::cache::shared), and keeps it current from the
//! change log.
//!
//! No visitor depends on how fast this is. Until the tier has an edit, workers look that key up as
//! they would without the tier.

mod channels;
mod follow;
mod load;
mod log;
mod rows;

use std::{cell::RefCell, path::PathBuf, sync::Arc, time::Duration};

pub use channels::{Announcer, Delivery, Heard, TierChannels, channels};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use self::follow::Follower;
use super::{Database, postgres::Session};
use crate::{
    cache::{Lifetimes, shared::journal::Journal},
    metrics::Metrics,
    system::control::Control,
};

/// The pause before each update, so that a burst of edits shares one, and the visitors' own lookups of
/// an edited link go first.
const PAUSE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(500);
/// By this many failures in a row, the backend has noticed an outage if there is one.
const FAILURES_TO_WARN: u32 = 10;
/// How often a database that the tier cannot follow is checked again.
const UNSUITED_RETRY: Duration = Duration::from_secs(5);
/// A dump of this size is restored in a third of a second.
const QUICK_DUMP_BYTES: u64 = 32 << 20;
const MAX_BETWEEN_UPDATES: Duration = Duration::from_secs(5);

pub struct SharedTier {
    pub database: Arc<Database>,
    pub budget: usize,
    pub dump: Option<PathBuf>,
    pub lifetimes: Lifetimes,
    pub channels: TierChannels,
    pub metrics: Arc<Metrics>,
}

impl SharedTier {
    /// Calls `on_ready` once the workers have been sent what the dump holds. If that would take a while
    /// and Postgres can answer meanwhile, it calls it at once.
    pub async fn run(self, control: Control, on_ready: impl FnOnce()) -> anyhow::Result<()> {
        let Self { database, budget, dump, lifetimes, channels, metrics } = self;
        let TierChannels { edits, mut heard, publisher } = channels;
        let is_large = dump
            .as_ref()
            .and_then(|it| it.metadata().ok())
            .is_some_and(|it| it.len() > QUICK_DUMP_BYTES);
        let serves_meanwhile = is_large && metrics.backend.postgres_up.get() == 1;
        let mut on_ready = Some(on_ready);
        if let Some(on_ready) = on_ready.take_if(|_| serves_meanwhile) {
            on_ready();
        }
        let (journal, restored) =
            dump.map(|path| Journal::open(&path, budget, serves_meanwhile)).unwrap_or_default();
        let journal = RefCell::new(journal);
        let mut follower = Follower::new(&database, budget, &journal, publisher, &metrics);
        if let Some(restored) = restored {
            follower.restore(restored).await?;
        }
        if let Some(on_ready) = on_ready {
            on_ready();
        }

        // Links and unknown keys must be read again well before they would expire.
        let between_updates = (lifetimes.link.min(lifetimes.unknown).min(lifetimes.unheard) / 2)
            .min(MAX_BETWEEN_UPDATES);
        let follow = async {
            let session = Session::new(&database.servers);
            let (mut subscriptions, mut failures, mut has_warned) = (0, 0, false);
            loop {
                let (state, mark) = (*heard.borrow_and_update(), journal.borrow().mark());
                // A new subscription may be to another server than this connection is.
                if std::mem::replace(&mut subscriptions, state.subscriptions) != state.subscriptions
                {
                    session.close().await;
                }
                let next_at = Instant::now() + between_updates;
                let update = async {
                    let borrowed = session.borrow().await?;
                    let is_followed = follower.update(&borrowed.connection, state, mark).await?;
                    if is_followed && !std::mem::take(&mut follower.has_read_much) {
                        borrowed.keep();
                    }
                    anyhow::Ok(is_followed)
                };
                match update.await {
                    Ok(true) => {
                        (failures, has_warned) = (0, false);
                        _ = timeout_at(next_at, heard.changed()).await;
                        sleep(PAUSE).await;
                        follower.free_unused_views();
                    }
                    Ok(false) => sleep(UNSUITED_RETRY).await,
                    Err(error) => {
                        failures += 1;
                        if failures >= FAILURES_TO_WARN && state.position.is_some() && !has_warned {
                            has_warned = true;
                            warn!("cannot update the shared tier: {error:#}")
                        } else {
                            debug!("cannot update the shared tier: {error:#}")
                        }
                        metrics.shared.errors.add(1);
                        sleep(RETRY).await;
                    }
                }
            }
        };
        let record_edits = async {
            loop {
                let is_last = tokio::select! {
                    () = edits.arrival() => false,
                    () = control.stopped() => true,
                };
                while let Some(edited) = edits.take() {
                    journal.borrow_mut().add_edit(edited.stored());
                }
                metrics.shared.dump_failing.set(journal.borrow().is_failing().into());
                if is_last {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            never = follow => never,
            ended = record_edits => ended,
        }
    }
}
