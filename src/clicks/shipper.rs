//! Moves the spool to Postgres, a segment to a transaction, each exactly once.

use std::{
    io::ErrorKind,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    ClickSignals, SegmentContents,
    spool::{Segment, Spool},
};
use crate::{
    database::{Database, Install, postgres::Connection, schema::ClickBatch},
    link::Moment,
    metrics::Metrics,
};

const CHECK_EVERY: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);
const TIDY_EVERY: Duration = Duration::from_secs(3600);

/// How long a stop goes on shipping. What is left stays in the spool.
const LAST_SHIPMENT: Duration = Duration::from_secs(3);

pub(super) struct Shipper {
    pub database: Arc<Database>,
    pub spool: Arc<Spool>,
    pub retention: Option<Duration>,
    pub signals: Arc<ClickSignals>,
    pub metrics: Arc<Metrics>,
}

impl Shipper {
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut in_hand = None;
        runtime.block_on(async {
            let give_up = async {
                while !self.writer_has_ended() {
                    sleep(CHECK_EVERY).await;
                }
                sleep(LAST_SHIPMENT).await;
            };
            tokio::select! {
                () = self.ship_until_the_end(&mut in_hand) => {}
                () = give_up => {}
                () = self.tidy_hourly() => {}
            }
        });
        runtime.shutdown_background();
        in_hand.into_iter().for_each(|segment| self.spool.put_back(segment));
        match self.spool.close() {
            0 => {}
            bytes => warn!(bytes, "clicks are lost: neither the disk nor Postgres took them"),
        }
        Ok(())
    }

    fn writer_has_ended(&self) -> bool {
        self.signals.writer_ended.load(Ordering::Acquire)
    }

    async fn ship_until_the_end(&self, in_hand: &mut Option<Segment>) {
        let (mut session, mut released, mut complained) = (None, None, false);
        loop {
            let is_last = self.writer_has_ended();
            *in_hand = in_hand.take().or_else(|| self.spool.take());
            let Some(segment) = in_hand else {
                if is_last {
                    return;
                }
                sleep(CHECK_EVERY).await;
                continue;
            };
            match self.ship(segment, &mut session, released).await {
                Ok(is_done_with) => {
                    let id = segment.id;
                    let is_gone = in_hand
                        .take()
                        .is_some_and(|it| self.spool.release(it, is_done_with).is_ok());
                    released = (is_done_with && is_gone).then_some(id);
                    if std::mem::take(&mut complained) {
                        info!("clicks are stored again");
                    }
                }
                Err(_) if is_last && complained => return,
                Err(error) => {
                    if !std::mem::replace(&mut complained, true) {
                        warn!("clicks wait in the spool: {error:#}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// False if the segment is not this daemon's to store, and must stay where it is.
    async fn ship(
        &self,
        segment: &Segment,
        session: &mut Option<(Connection, Install)>,
        released: Option<Uuid>,
    ) -> anyhow::Result<bool> {
        let (mut connection, install) =
            match session.take().filter(|(it, _)| !it.client.is_closed()) {
                Some(session) => session,
                None => {
                    let connection = self.database.servers.connect().await?;
                    let install = connection
                        .within(TIMEOUT, self.database.identify(&connection.client))
                        .await?;
                    (connection, install)
                }
            };
        let bytes = match segment.read() {
            // Another daemon that shares the directory has stored it.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            bytes => bytes?,
        };
        let contents = SegmentContents::of(&bytes);
        let is_ours = contents.install.is_some_and(|it| it.is_nil() || it == install.id);
        if is_ours {
            let (deadline, client) = (connection.deadline(TIMEOUT), &mut connection.client);
            // Clicks from before the database was known are those of files, and have no attribution.
            let is_storable = contents.install == Some(install.id)
                || !install.schema.serving_policy().attributes_clicks;
            if is_storable {
                let batch = ClickBatch { id: segment.id, released, encoded: &contents.batches };
                self.metrics
                    .clicks
                    .stored
                    .add(deadline.run(install.schema.store_clicks(client, batch)).await?);
            }
            if contents.damaged_bytes > 0 {
                warn!(segment = %segment.id, bytes = contents.damaged_bytes, "part of the spool was damaged, and is skipped");
            }
        } else if !bytes.is_empty() {
            warn!(segment = %segment.id, "left in the spool: it is damaged, or from another database or version");
        }
        *session = Some((connection, install));
        Ok(is_ours || bytes.is_empty())
    }

    async fn tidy_hourly(&self) {
        let mut due =
            Instant::now() + if self.retention.is_some() { Duration::ZERO } else { TIDY_EVERY };
        loop {
            tokio::time::sleep_until(due).await;
            let tidy = async {
                let connection = self.database.servers.connect().await?;
                let before = self.retention.map(|kept| Moment::now() - kept);
                let schema = connection
                    .within(TIMEOUT, self.database.find_schema(&connection.client))
                    .await?;
                schema.tidy_clicks(&connection, before).await?;
                connection.close().await;
                anyhow::Ok(())
            };
            if let Ok(Err(error)) = timeout(TIDY_EVERY, tidy).await {
                warn!("cannot remove old clicks: {error:#}");
            }
            due = Instant::now() + TIDY_EVERY;
        }
    }
}
