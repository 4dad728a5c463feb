//! The thread that writes the workers' lines to the file.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use rtrb::{Consumer, RingBuffer};

use super::{AccessLogFlags, Logger, format::Formatter};
use crate::{
    log::file::LogFile,
    metrics::Metrics,
    system::cores::{Helpers, Priority},
};

/// About 30,000 lines. When a worker's ring is full, its new line is dropped.
const RING_BYTES: usize = 8 << 20;
const POLL_EVERY: Duration = Duration::from_millis(10);
/// How long shutdown waits for the last lines to be written, in case the reader has stalled.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AccessLog {
    /// Dropping this stops the thread.
    reopen: mpsc::SyncSender<()>,
    /// This channel closes when the thread ends.
    ended: mpsc::Receiver<()>,
}

impl AccessLog {
    /// Returns a logger for each worker, or `None` if there is no access log. `file_names` has the
    /// names of the link files, in the order of their indexes in the host table.
    pub fn start(
        flags: AccessLogFlags,
        file_names: &[String],
        metrics: Arc<Metrics>,
        helpers: Helpers,
    ) -> anyhow::Result<Option<(Self, Vec<Logger>)>> {
        let Some(path) = flags.access_log else { return Ok(None) };
        let file = LogFile::open("access log", path)?;
        let for_worker = |_| {
            let (ring, consumer) = RingBuffer::new(RING_BYTES);
            let formatter =
                Formatter::new(flags.access_log_format, flags.access_log_visitors, file_names);
            (Logger { formatter, ring }, consumer)
        };
        let (loggers, rings) = metrics.workers.iter().map(for_worker).unzip();
        let ((reopen, requests), (alive, ended)) = (mpsc::sync_channel(1), mpsc::channel());
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            helpers.enter(Priority::Normal);
            write_rings(file, rings, &requests, &metrics);
            drop(alive);
        })?;
        Ok(Some((Self { reopen, ended }, loggers)))
    }

    pub fn reopen(&self) {
        _ = self.reopen.try_send(());
    }

    /// Call this once the workers have ended.
    pub fn close(self) {
        drop(self.reopen);
        _ = self.ended.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}

fn write_rings(
    mut file: LogFile,
    mut rings: Vec<Consumer<u8>>,
    reopen: &mpsc::Receiver<()>,
    metrics: &Metrics,
) {
    loop {
        let request = reopen.recv_timeout(POLL_EVERY);
        for chunk in rings.iter_mut().filter_map(|ring| ring.read_chunk(ring.slots()).ok()) {
            let (older, newer) = chunk.as_slices();
            metrics.access_log_failures.add(file.append(&[older, newer]));
            chunk.commit_all();
        }
        match request {
            Ok(()) => file.reopen(),
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
        }
    }
}
