//! Stores the spool's segments in Postgres. Each is stored exactly once, in one transaction.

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
    database::{Database, DatabaseIdentity, postgres::Connection, schema::ClickBatch},
    link::Moment,
    metrics::Metrics,
};

const CHECK_EVERY: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(3600);

/// How long shipping continues at shutdown. What is left stays in the spool.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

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
        let mut current = None;
        runtime.block_on(async {
            let shutdown_deadline = async {
                while !self.writers_have_ended() {
                    sleep(CHECK_EVERY).await;
                }
                sleep(SHUTDOWN_TIMEOUT).await;
            };
            tokio::select! {
                () = self.ship_until_the_end(&mut current) => {}
                () = shutdown_deadline => {}
                () = self.clean_up_hourly() => {}
            }
        });
        runtime.shutdown_background();
        current.into_iter().for_each(|segment| self.spool.put_back(segment));
        match self.spool.close() {
            0 => {}
            bytes => warn!(bytes, "clicks are lost: neither the disk nor Postgres took them"),
        }
        Ok(())
    }

    fn writers_have_ended(&self) -> bool {
        self.signals.writers_running.load(Ordering::Acquire) == 0
    }

    async fn ship_until_the_end(&self, current: &mut Option<Segment>) {
        let (mut session, mut released, mut has_warned) = (None, None, false);
        loop {
            let is_last = self.writers_have_ended();
            *current = current.take().or_else(|| self.spool.take());
            let Some(segment) = current else {
                if is_last {
                    return;
                }
                sleep(CHECK_EVERY).await;
                continue;
            };
            match self.ship(segment, &mut session, released).await {
                Ok(can_delete) => {
                    let id = segment.id;
                    let is_gone =
                        current.take().is_some_and(|it| self.spool.release(it, can_delete).is_ok());
                    released = (can_delete && is_gone).then_some(id);
                    if std::mem::take(&mut has_warned) {
                        info!("clicks are stored again");
                    }
                }
                Err(_) if is_last && has_warned => return,
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("clicks wait in the spool: {error:#}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Stores one segment. Returns true if it can be deleted, and false if it is not this daemon's
    /// to store or delete. `released` is the segment that was deleted just before.
    async fn ship(
        &self,
        segment: &Segment,
        session: &mut Option<(Connection, DatabaseIdentity)>,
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
