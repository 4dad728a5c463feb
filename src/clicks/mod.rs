//! Recording clicks, with no visitor ever waiting for one.
//!
//! ```text
//! worker ─queue─► writer ─► spool ─► shipper ─► Postgres
//!                    └────► click log
//! ```
//!
//! Each stage has a bounded buffer. When one is full, clicks are dropped and counted. IP addresses
//! and user agents go no further than the writer.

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
    /// The click log's file. `-` means standard output.
    pub log: Option<PathBuf>,
    /// Whether clicks are stored in the database, if there is one.
    pub is_stored: bool,
    pub spool_bytes: u64,
    pub retention: Option<Duration>,
}

/// The database that stores clicks, and the directory that holds their spool.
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

    /// Call this once the workers have ended. The click threads then flush what was recorded, and
    /// end.
    pub fn finish(&self) {
        self.workers_ended.store(true, Ordering::Release);
    }
}

pub type Job = Box<dyn FnOnce() -> anyhow::Result<()> + Send>;

pub struct Pipeline {
    /// One for each worker.
    pub recorders: Vec<Recorder>,
    pub signals: Arc<ClickSignals>,
    /// Each job is to be run on a thread of its own, with the given name.
    pub jobs: Vec<(&'static str, Job)>,
}

impl Pipeline {
    /// `file_names` has the names of the link files, in the order of their indexes in the host
    /// table.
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
