//! Recording clicks, with no visitor ever waiting for one.
//!
//! ```text
//! worker ─queue─► writer ─► spool ─► shipper ─► Postgres
//!                    └────► click log
//! ```
//!
//! There is a writer for every few workers, and the writers share no lock or file.
//!
//! Each stage has a bounded buffer. When one is full, clicks are dropped and counted. IP addresses
//! and user agents go no further than the writer.

mod describe;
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
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

pub use queue::{Arrival, ClickQueue, ClickedEntry, RawClick, Recorder, queue};
pub use settings::ClickFlags;
pub use spool::SegmentContents;

use self::{
    log::ClickLog,
    shipper::Shipper,
    spool::{Spool, SpoolWriter},
    writer::ClickWriter,
};
use crate::{
    database::Database,
    metrics::Metrics,
    system::cores::{Cores, Helpers},
    table::Published,
    visitor::Salts,
};

/// A writer takes about a fifth of the time for a click that a worker takes for its request.
const WORKERS_PER_WRITER: usize = 4;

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
    writers_running: AtomicUsize,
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
    /// Each job is to be run on a thread of its own, with the given name and CPUs.
    pub jobs: Vec<(&'static str, Helpers, Job)>,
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
        cores: &Cores,
    ) -> anyhow::Result<Self> {
        let (recorders, queues): (_, Vec<_>) = metrics.workers.iter().map(|_| queue()).unzip();
        let (helpers, writers) = (cores.helpers(), queues.len().div_ceil(WORKERS_PER_WRITER));
        let signals =
            Arc::new(ClickSignals { writers_running: writers.into(), ..ClickSignals::default() });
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
        let mut jobs: Vec<(_, _, Job)> = Vec::new();
        let spool = store.map(|ClickStorage { database, state_dir }| {
            let spool = Arc::new(Spool::open(
                state_dir.map(|it| it.join("clicks")),
                config.spool_bytes,
                writers,
                Arc::clone(&metrics),
            ));
            let shipper = Shipper {
                database,
                spool: Arc::clone(&spool),
                retention: config.retention,
                signals: Arc::clone(&signals),
                metrics: Arc::clone(&metrics),
            };
            jobs.push(("click-shipper", helpers, Box::new(move || shipper.run())));
            spool
        });
        let mut queues = queues.into_iter();
        for (index, cpus) in cores.workers.chunks(WORKERS_PER_WRITER).enumerate() {
            let writer = ClickWriter {
                queues: queues.by_ref().take(cpus.len()).collect(),
                salts: Arc::clone(&salts),
                table: table.reader(),
                spool: spool.clone().map(SpoolWriter::new),
                log: log.clone(),
                signals: Arc::clone(&signals),
                metrics: Arc::clone(&metrics),
            };
            jobs.push((
                "click-writer",
                cores.helpers_for_share(index, cpus),
                Box::new(move || writer.run()),
            ));
        }
        Ok(Self { recorders, signals, jobs })
    }
}
