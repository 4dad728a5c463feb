//! Lines on their way to standard error. When there is no room for one, it is dropped and counted.

use std::{
    io::{self, Write},
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

const MAX_BYTES: usize = 4 << 20;
/// How long the writer waits for a line before it lets its thread do other things.
const IDLE: Duration = Duration::from_millis(250);
/// How long the end of the process waits for a reader who takes nothing, and for a slow one.
const SILENCE: Duration = Duration::from_millis(500);
const LONGEST_FLUSH: Duration = Duration::from_secs(5);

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
    /// True if it wrote a line and none is left.
    pub fn write_what_comes(&mut self) -> bool {
        let Ok(line) = self.0.recv_timeout(IDLE) else { return false };
        let is_written = io::stderr().write_all(&line).is_ok();
        DROPPED.fetch_add((!is_written).into(), Relaxed);
        QUEUED_BYTES.fetch_sub(line.len(), Relaxed) == line.len() && is_written
    }
}

pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Gives the last lines their chance before the process ends.
pub fn flush() {
    let started = Instant::now();
    let (mut left, mut moved_at) = (QUEUED_BYTES.load(Relaxed), started);
    // A writer that is merely starved of CPU is waited for.
    while left > 0
        && started.elapsed() < LONGEST_FLUSH
        && (moved_at.elapsed() < SILENCE || has_room())
    {
        std::thread::sleep(Duration::from_millis(1));
        if std::mem::replace(&mut left, QUEUED_BYTES.load(Relaxed)) != left {
            moved_at = Instant::now();
        }
    }
}

fn has_room() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}
