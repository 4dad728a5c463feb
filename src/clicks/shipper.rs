//! Stores the spool's segments in Postgres. Each click is stored exactly once.
//!
//! In an outage, the oldest segment is tried until it is stored. A segment that fails for a reason
//! of its own is set aside instead, and is tried again in between the others, for as long as it takes.

use std::{collections::VecDeque, io::ErrorKind, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::error::SqlState;
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    SegmentContents,
    destination::{Destination, TIMEOUT, store},
    spool::{Segment, Spool},
};
use crate::{
    database::{Database, is_refusal, schema::ClickBatch},
    link::Moment,
    metrics::Metrics,
    system::memory,
};

const CHECK_EVERY: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
/// The least pause before a segment that was set aside is tried again.
const RETRY_SET_ASIDE: Duration = Duration::from_secs(2);
/// How often it looks for far replicas' clicks.
const INBOX_EVERY: Duration = Duration::from_secs(1);
/// After a longer pause, a far replica would take the inbox over.
const LONGEST_INBOX_PAUSE: Duration = Duration::from_secs(10);
const BEHIND_BYTES: u64 = 8 << 20;
const CLEAN_UP_EVERY: Duration = Duration::from_secs(3600);

/// How long shipping continues at shutdown. What is left stays in the spool.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Shipper {
    pub database: Arc<Database>,
    pub(super) spool: Arc<Spool>,
    pub retention: Option<Duration>,
    pub metrics: Arc<Metrics>,
}

/// The segments that the shipper has taken from the spool. They still count towards its limit.
#[derive(Default)]
struct Taken {
    current: Option<Segment>,
    set_aside: VecDeque<Segment>,
}

enum Failure {
    /// No other segment could be stored either.
    Outage(anyhow::Error),
    OfSegment(anyhow::Error),
}

impl Failure {
    /// Work that takes too long may be this segment's. If the network is to blame, the next one fails too.
    fn of_storing(error: anyhow::Error) -> Self {
        let is_own = |it: &tokio_postgres::Error| match it.code() {
            Some(code) => is_refusal(it) || *code == SqlState::QUERY_CANCELED,
            None => !it.is_closed(),
        };
        if error.downcast_ref().is_none_or(is_own) {
            Self::OfSegment(error)
        } else {
            Self::Outage(error)
        }
    }
}

impl Shipper {
    /// Runs until the writers have ended, and what they spooled is stored or has had its time.
    pub async fn run(self) -> anyhow::Result<()> {
        memory::keep_little_freed();
        let mut taken = Taken::default();

        let shutdown_deadline = async {
            self.writers_ended().await;
            sleep(SHUTDOWN_TIMEOUT + 2 * self.database.servers.round_trip().allowance()).await;
        };
        tokio::select! {
            () = self.ship_until_the_end(&mut taken) => {}
            () = shutdown_deadline => {}
            () = self.clean_up_hourly() => {}
        }

        for segment in taken.current.into_iter().chain(taken.set_aside) {
            self.spool.put_back(segment);
        }
        match self.spool.close() {
            0 => {}
            bytes => warn!(bytes, "clicks are lost: neither the disk nor Postgres took them"),
        }
        Ok(())
    }

    /// The time to give to the spool after a batch from the inbox. If there are more clicks than can be
    /// stored, the spool comes first: it can overflow, and the inbox cannot.
    fn share_of_spool(&self) -> Duration {
        if self.metrics.clicks.spool_bytes.get() > BEHIND_BYTES {
            LONGEST_INBOX_PAUSE
        } else {
            Duration::ZERO
        }
    }

    async fn writers_ended(&self) {
        while self.spool.has_writers() {
            sleep(CHECK_EVERY).await;
        }
    }

    async fn ship_until_the_end(&self, Taken { current, set_aside }: &mut Taken) {
        let mut destination = Destination::new(&self.database);
        let (mut inbox_at, mut released, mut has_warned) = (Instant::now(), None, false);
        let (mut retry_at, mut is_retry) = (Instant::now(), false);
        loop {
            let mut has_counted = false;
            if Instant::now() >= inbox_at && self.spool.has_writers() {
                // At a stop, this replica's own clicks come first. Giving up costs the connection.
                let give_up = async {
                    self.writers_ended().await;
                    sleep(SHUTDOWN_TIMEOUT / 3).await;
                };
                has_counted = tokio::select! {
                    () = give_up => false,
                    has_counted = destination.count_inbox(&self.metrics) => has_counted,
                };
                let pause = if has_counted { self.share_of_spool() } else { INBOX_EVERY };
                inbox_at = Instant::now() + pause;
            }
            let (is_last, started) = (!self.spool.has_writers(), Instant::now());
            if current.is_none() {
                is_retry = !set_aside.is_empty() && started >= retry_at;
                *current = if is_retry { set_aside.pop_front() } else { self.spool.take() };
            }
            let Some(segment) = current else {
                if is_last {
                    return;
                }
                if !has_counted {
                    // The spool has no use for the rest of its share.
                    inbox_at = inbox_at.min(Instant::now() + INBOX_EVERY);
                    sleep(CHECK_EVERY).await;
                }
                continue;
            };
            let id = segment.id;
            match self.ship(segment, &mut destination, released).await {
                Ok(can_delete) => {
                    let is_gone =
                        current.take().is_some_and(|it| self.spool.release(it, can_delete).is_ok());
                    released = (can_delete && is_gone).then_some(id);
                    if set_aside.is_empty() && std::mem::take(&mut has_warned) {
                        info!("clicks are stored again");
                    }
                }
                Err(Failure::Outage(_)) if is_last && has_warned => return,
                Err(Failure::Outage(error)) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("clicks wait in the spool: {error:#}");
                    }
                    sleep(RETRY).await;
                }
                Err(Failure::OfSegment(error)) => {
                    has_warned = true;
                    if !is_retry {
                        warn!(segment = %id, "some clicks wait in the spool: {error:#}");
                    }
                    // The other segments get at least as much time as the retries.
                    if is_retry || set_aside.is_empty() {
                        retry_at = Instant::now() + RETRY_SET_ASIDE.max(started.elapsed());
                    }
                    set_aside.extend(current.take());
                }
            }
        }
    }

    /// Stores one segment. Returns true if it can be deleted, and false if it is not this daemon's
    /// to store or delete. `released` is the segment that was deleted just before.
    async fn ship(
        &self,
        segment: &Segment,
        destination: &mut Destination<'_>,
        released: Option<Uuid>,
    ) -> Result<bool, Failure> {
        let (mut borrowed, install) = destination.connect().await.map_err(Failure::Outage)?;
        let bytes = match segment.read() {
            // Another daemon that shares the directory has stored it.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            bytes => bytes.map_err(|error| Failure::OfSegment(error.into()))?,
        };
        let contents = SegmentContents::of(&bytes);
        let is_ours = contents.install.is_some_and(|it| it.is_nil() || it == install.id);
        if is_ours {
            // Clicks recorded before the database was first reached are on files' entries. They
            // have no attribution, so a schema that needs one cannot store them.
            let is_storable = contents.install == Some(install.id)
                || !install.schema.serving_policy().attributes_clicks;
            if is_storable {
                let batch = ClickBatch {
                    id: segment.id,
                    released,
                    encoded: &contents.batches,
                    has_utm: contents.has_utm,
                };
                let stored = store(&mut borrowed, install.schema, batch, &bytes).await;
                self.metrics.clicks.stored.add(stored.map_err(Failure::of_storing)?);
            }
            if contents.damaged_bytes > 0 {
                warn!(segment = %segment.id, bytes = contents.damaged_bytes, "part of the spool was damaged, and is skipped");
            }
        } else if !bytes.is_empty() {
            warn!(segment = %segment.id, "left in the spool: it is damaged, or from another database or version");
        }
        borrowed.keep();
        Ok(is_ours || bytes.is_empty())
    }

    async fn clean_up_hourly(&self) {
        let mut due =
            Instant::now() + if self.retention.is_some() { Duration::ZERO } else { CLEAN_UP_EVERY };
        loop {
            tokio::time::sleep_until(due).await;
            let clean_up = async {
                let connection = self.database.servers.connect().await?;
                let before = self.retention.map(|kept| Moment::now() - kept);
                let schema = connection
                    .within(TIMEOUT, self.database.find_schema(&connection.client))
                    .await?;
                schema.clean_up_clicks(&connection, before).await?;
                connection.close().await;
                anyhow::Ok(())
            };
            if let Ok(Err(error)) = timeout(CLEAN_UP_EVERY, clean_up).await {
                warn!("cannot remove old clicks: {error:#}");
            }
            due = Instant::now() + CLEAN_UP_EVERY;
        }
    }
}
