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
mod destination;
mod log;
mod queue;
mod record;
mod settings;
mod shipper;
mod spool;
mod writer;

use std::{path::PathBuf, sync::Arc};

pub use queue::{Arrival, ClickQueue, ClickedEntry, RawClick, Recorder, queue};
pub use settings::ClickFlags;
pub use spool::SegmentContents;

use self::{
    log::{ClickLog, ClickLogWriter},
    shipper::Shipper,
    spool::{Spool, SpoolWriter},
    writer::ClickWriter,
};
use crate::{database::Database, metrics::Metrics, table::Published, visitor::Salts};

/// A writer takes about a fifth of the time for a click that a worker takes for its request.
pub const WORKERS_PER_WRITER: usize = 4;

/// The database that stores clicks, and the directory that holds their spool.
pub struct ClickStorage {
    pub database: Arc<Database>,
    pub state_dir: Option<PathBuf>,
}

/// The stages. Each but the recorders is to be run on a thread of its own.
pub struct Pipeline {
    /// One for each worker.
    pub recorders: Vec<Recorder>,
    /// One for every [`WORKERS_PER_WRITER`] workers.
    pub writers: Vec<ClickWriter>,
    pub shipper: Option<Shipper>,
    pub log: Option<ClickLogWriter>,
}

impl Pipeline {
    pub fn new(
        flags: ClickFlags,
        store: Option<ClickStorage>,
        salts: &Arc<Salts>,
        table: &Arc<Published>,
        metrics: &Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let (recorders, queues): (_, Vec<_>) = metrics.workers.iter().map(|_| queue()).unzip();
        let (count, mut queues) = (queues.len().div_ceil(WORKERS_PER_WRITER), queues.into_iter());
        let log = flags.click_log.map(|path| ClickLog::open(path, Arc::clone(metrics)));
        let (lines, log) = log.transpose()?.unzip();
        let shipper = store.map(|ClickStorage { database, state_dir }| {
            let directory = state_dir.map(|it| it.join("clicks"));
            let spool =
                Spool::open(directory, flags.spool_limit as u64, count, Arc::clone(metrics));
            let (retention, metrics) = (flags.click_retention, Arc::clone(metrics));
            Shipper { database, spool: Arc::new(spool), retention, metrics }
        });
        let writer = |_| ClickWriter {
            queues: queues.by_ref().take(WORKERS_PER_WRITER).collect(),
            salts: Arc::clone(salts),
            table: table.reader(),
            spool: shipper.as_ref().map(|it| SpoolWriter::new(Arc::clone(&it.spool))),
            log: lines.clone(),
            metrics: Arc::clone(metrics),
        };
        Ok(Self { recorders, writers: (0..count).map(writer).collect(), shipper, log })
    }
}
