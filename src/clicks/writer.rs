//! The threads that turn the workers' raw clicks into stored ones. Each classifies the user agent,
//! hashes the visitor, and passes batches to the spool and the click log.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::warn;
use uuid::Uuid;

use super::{
    ClickQueue,
    describe::{ClickText, describe},
    log::ClickLog,
    spool::SpoolWriter,
};
use crate::{
    database::{AttributedClick, Click},
    link::{Attribution, Moment},
    metrics::Metrics,
    system::control::Control,
    table::{ServingPolicy, TableReader},
    visitor::{Agents, Salt, Salts},
};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// The pause after a round with this many clicks is shorter, so that the queues stay far from full.
const BUSY_CLICKS: u64 = 1000;
const BUSY_POLL_EVERY: Duration = Duration::from_millis(2);
/// A `kill -9` loses about this much time's worth of clicks.
const FLUSH_EVERY: Duration = Duration::from_millis(200);
const FLUSH_BYTES: usize = 512 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

pub struct ClickWriter {
    pub queues: Vec<ClickQueue>,
    pub salts: Arc<Salts>,
    /// A reader, since cloning the table's `Arc` on every poll would write its reference count, on
    /// a cache line that every request reads.
    pub table: TableReader,
    pub(super) spool: Option<SpoolWriter>,
    pub(super) log: Option<ClickLog>,
    pub metrics: Arc<Metrics>,
}

impl ClickWriter {
    pub fn run(mut self, control: Control) -> anyhow::Result<()> {
        let (mut agents, mut batch) = (Agents::default(), RowBatch::default());
        let (mut flushed_at, mut drop_warnings) = (Instant::now(), DropWarnings::default());
        loop {
            let is_last = control.is_stopped();
            // Kept for one round only, since the backend may replace a day's salt.
            let (mut salt, mut recorded) = (None::<(i64, Salt)>, 0);
            for queue in &mut self.queues {
                // Drain before reading the table, so that no click was recorded under a newer table
                // than this one.
                let (raw_clicks, table) = (queue.drain(), self.table.current());
                if batch.database_id != table.database_id() {
                    batch.flush(self.spool.as_mut());
                    batch.database_id = table.database_id();
                }
                for raw in raw_clicks {
                    let policy = raw.clicked.serving_policy(table);
                    let text = ClickText::of(&raw, policy);
                    salt.take_if(|(day, _)| *day != raw.at.day());
                    let (_, salt) =
                        salt.get_or_insert_with(|| (raw.at.day(), self.salts.at(raw.at)));
                    let click = describe(&raw, &text, table, salt, &mut agents);
                    if let Some(log) = &mut self.log {
                        log.add(&click, raw.clicked)?;
                    }
                    if self.spool.is_some() {
                        batch.add(click, raw.attribution, table.serving_policy())?;
                    }
                    recorded += 1;
                }
            }
            self.metrics.clicks.recorded.add_shared(recorded);
            if is_last || batch.bytes.len() >= FLUSH_BYTES || flushed_at.elapsed() >= FLUSH_EVERY {
                batch.flush(self.spool.as_mut());
                if let Some(spool) = &mut self.spool
                    && (is_last || spool.is_wanted())
                {
                    spool.finish();
                }
                flushed_at = Instant::now();
                self.salts.forget_old(Moment::now());
                drop_warnings.warn_if_due(&self.metrics, is_last);
            }
            if let Some(log) = &mut self.log {
                log.flush();
            }
            if is_last {
                return Ok(());
            }
            std::thread::sleep(if recorded >= BUSY_CLICKS { BUSY_POLL_EVERY } else { POLL_EVERY });
        }
    }
}

/// Rows for the spool, encoded for the schema of the database that they belong to.
#[derive(Default)]
struct RowBatch {
    database_id: Option<Uuid>,
    bytes: Vec<u8>,
    rows: u64,
}

impl RowBatch {
    fn add(
        &mut self,
        click: Click,
        attribution: Option<Attribution>,
        policy: &ServingPolicy,
    ) -> postcard::Result<()> {
        match (policy.attributes_clicks, attribution) {
            (false, _) => postcard::to_io(&(click, click.utm), &mut self.bytes)?,
            (true, Some(it)) => {
                let row = AttributedClick { click, tenant: it.tenant(), target_id: it.target_id() };
                postcard::to_io(&row, &mut self.bytes)?
            }
            // This schema needs an attribution, which a click on a file's entry does not have.
            (true, None) => return Ok(()),
        };
        self.rows += 1;
        Ok(())
    }

    fn flush(&mut self, spool: Option<&mut SpoolWriter>) {
        if let Some(spool) = spool.filter(|_| self.rows > 0) {
            spool.append(self.database_id, &self.bytes, std::mem::take(&mut self.rows));
        }
        self.bytes.clear();
        self.bytes.shrink_to(2 * FLUSH_BYTES);
    }
}

/// Limits how often dropped clicks are logged.
#[derive(Default)]
struct DropWarnings {
    dropped: u64,
    last: Option<Instant>,
}

impl DropWarnings {
    fn warn_if_due(&mut self, metrics: &Metrics, is_last: bool) {
        let dropped = metrics.dropped_clicks().iter().map(|(_, count)| count).sum();
        if dropped > self.dropped
            && (is_last || self.last.is_none_or(|at| at.elapsed() >= WARN_EVERY))
        {
            let [queue, spool, log] = metrics.dropped_clicks().map(|(_, count)| count);
            warn!(queue, spool, log, "clicks have been dropped, for want of room");
            *self = Self { dropped, last: Some(Instant::now()) };
        }
    }
}
