//! The thread that writes the workers' lines to the file.

use std::time::Duration;

use rtrb::{Consumer, RingBuffer};

use super::{AccessLogFlags, Logger, format::Formatter};
use crate::{log::file::LogFile, metrics::Metrics, system::control::Control};

/// About 30,000 lines. When a worker's ring is full, its new line is dropped.
const RING_BYTES: usize = 8 << 20;
const POLL_EVERY: Duration = Duration::from_millis(10);

pub struct AccessLog {
    file: LogFile,
    rings: Vec<Consumer<u8>>,
}

impl AccessLog {
    /// Returns a logger for each worker, or `None` if there is no access log.
    pub fn open(
        flags: AccessLogFlags,
        workers: usize,
    ) -> anyhow::Result<Option<(Self, Vec<Logger>)>> {
        let Some(path) = flags.access_log else { return Ok(None) };
        let file = LogFile::open("access log", path)?;
        let for_worker = |_| {
            let (ring, consumer) = RingBuffer::new(RING_BYTES);
            let formatter = Formatter::new(flags.access_log_format, flags.access_log_visitors);
            (Logger { formatter, ring }, consumer)
        };
        let (loggers, rings) = (0..workers).map(for_worker).unzip();
        Ok(Some((Self { file, rings }, loggers)))
    }

    pub fn run(mut self, mut control: Control, metrics: &Metrics) -> anyhow::Result<()> {
        loop {
            std::thread::sleep(POLL_EVERY);
            let (is_last, reopens) = (control.is_stopped(), control.take_reload());
            for chunk in self.rings.iter_mut().filter_map(|it| it.read_chunk(it.slots()).ok()) {
                let (older, newer) = chunk.as_slices();
                metrics.access_log_failures.add(self.file.append(&[older, newer]));
                chunk.commit_all();
            }
            if is_last {
                return Ok(());
            }
            if reopens {
                self.file.reopen();
            }
        }
    }
}
