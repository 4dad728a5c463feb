//! The queue of log lines for standard error. A line that does not fit is dropped and counted.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

const MAX_BYTES: usize = 4 << 20;
/// How long the writer waits for a line before it returns, so that its thread can report repeats.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);
/// At exit, how long to wait while standard error is blocked and no line gets written.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// At exit, how long to wait in all, even if a slow reader is still making progress.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) struct LogQueue(mpsc::Sender<Vec<u8>>);

pub(super) struct LogWriter(mpsc::Receiver<Vec<u8>>);

impl LogQueue {
    pub fn new() -> (Self, LogWriter) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), LogWriter(receiver))
    }
}

/// Each write is one whole line.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let fit = |queued| Some(queued + line.len()).filter(|&it| it <= MAX_BYTES);
        match QUEUED_BYTES.fetch_update(Relaxed, Relaxed, fit) {
            Ok(_) => _ = self.0.send(line.to_vec()),
            Err(_) => _ = DROPPED.fetch_add(1, Relaxed),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LogWriter {
    /// Waits briefly for a line, and writes it. Returns true if it wrote one and the queue is then
    /// empty.
    pub fn write_next(&mut self) -> bool {
        let Ok(line) = self.0.recv_timeout(IDLE_TIMEOUT) else { return false };
        let is_written = io::stderr().write_all(&line).is_ok();
        DROPPED.fetch_add((!is_written).into(), Relaxed);
        QUEUED_BYTES.fetch_sub(line.len(), Relaxed) == line.len() && is_written
    }
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits, for a limited time, until the queued lines are written. Called before the process exits.
pub fn flush() {
    let started = Instant::now();
    let (mut left, mut progressed_at) = (QUEUED_BYTES.load(Relaxed), started);
    // If standard error is writable, the writer thread is only short of CPU, so keep waiting.
    while left > 0
        && started.elapsed() < FLUSH_TIMEOUT
        && (progressed_at.elapsed() < STALL_TIMEOUT || stderr_is_writable())
    {
        std::thread::sleep(Duration::from_millis(1));
        if std::mem::replace(&mut left, QUEUED_BYTES.load(Relaxed)) != left {
            progressed_at = Instant::now();
        }
    }
}

fn stderr_is_writable() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}
