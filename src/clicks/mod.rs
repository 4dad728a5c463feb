//! Recording clicks, with no visitor ever waiting for one.
//!
//! ```text
//! worker ─queue─► writer ─► spool ─► shipper ─► Postgres
//!                    └────► click log
//! ```
//!
//! Each arrow is bounded, and past its bound clicks are dropped and counted. Addresses and user
//! agents go no further than the writer.

mod log;
mod queue;
mod record;
mod settings;
mod shipper;
mod spool;
mod writer;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use self::{log::ClickLog, shipper::Shipper, spool::Spool, writer::ClickWriter};
use crate::{
    database::Database, metrics::Metrics, system::cores::Helpers, table::Published, visitor::Salts,
};

pub use queue::{Arrival, ClickQueue, ClickedEntry, RawClick, Recorder, queue};
pub use settings::ClickFlags;
pub use spool::SegmentContents;

#[derive(Debug, Clone)]
pub struct ClickConfig {
    /// `-` is standard output.
    pub log: Option<PathBuf>,
    /// In the database, if there is one.
    pub is_stored: bool,
    pub spool_bytes: u64,
    pub retention: Option<Duration>,
}

/// Where clicks are stored, if they are.
pub struct ClickStorage {
    pub database: Arc<Database>,
    pub state_dir: Option<PathBuf>,
}

/// What the daemon tells the click threads.
#[derive(Debug, Default)]
pub struct ClickSignals {
    reopen_log: AtomicBool,
    workers_ended: AtomicBool,
    writer_ended: AtomicBool,
}

impl ClickSignals {
    pub fn reopen_log(&self) {
        self.reopen_log.store(true, Ordering::Release);
    }

    /// The threads end once all that was recorded is safe.
    pub fn finish(&self) {
        self.workers_ended.store(true, Ordering::Release);
    }
}

pub type Job = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

pub struct Pipeline {
    /// One for each worker.
    pub recorders: Vec<Recorder>,
    pub signals: Arc<ClickSignals>,
    /// Each wants a thread, by this name.
    pub jobs: Vec<(&'static str, Job)>,
}

impl Pipeline {
    /// `file_names` are those of the link files, in their order.
    pub fn new(
        config: ClickConfig,
        store: Option<ClickStorage>,
        file_names: Vec<String>,
        salts: Arc<Salts>,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
        helpers: Helpers,
    ) -> anyhow::Result<Self> {
        let (recorders, queues) = metrics.workers.iter().map(|_| queue()).unzip();
        let signals = Arc::<ClickSignals>::default();
        let log = config
            .log
            .map(|path| {
                ClickLog::start(
                    path,
                    file_names,
                    Arc::clone(&signals),
                    Arc::clone(&metrics),
                    helpers,
                )
            })
            .transpose()?;
        let mut jobs: Vec<(_, Job)> = Vec::new();
        let spool = store.map(|ClickStorage { database, state_dir }| {
            let spool = Arc::new(Spool::open(
                state_dir.map(|it| it.join("clicks")),
                config.spool_bytes,
                Arc::clone(&metrics),
            ));
            let shipper = Shipper {
                database,
                spool: Arc::clone(&spool),
                retention: config.retention,
                signals: Arc::clone(&signals),
                metrics: Arc::clone(&metrics),
            };
            jobs.push(("click-shipper", Box::new(move || shipper.run())));
            spool
        });
        let writer = ClickWriter {
            queues,
            salts,
            table: table.reader(),
            spool,
            log,
            signals: Arc::clone(&signals),
            metrics,
        };
        jobs.push(("click-writer", Box::new(move || writer.run())));
        Ok(Self { recorders, signals, jobs })
    }
}
