//! The spool holds clicks until they are stored. Every click passes through it on its way to
//! Postgres, so an outage needs no special handling.
//!
//! The spool is a queue of segments, each stored once under its id. Each click writer
//! fills a segment of its own, and takes the queue's lock only to hand over a finished one. If the
//! disk cannot be written, segments are kept in memory.

mod segment;

use std::{
    collections::VecDeque,
    fs, io,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub(super) use segment::Segment;
pub use segment::SegmentContents;
use tracing::warn;
use uuid::Uuid;

use self::segment::OpenSegment;
use crate::{link::packing::seal, metrics::Metrics};

const SEGMENT_BYTES: u64 = 4 << 20;
const MEMORY_BYTES: u64 = 64 << 20;

pub(super) struct Spool {
    directory: Option<PathBuf>,
    limit: u64,
    writers: usize,
    /// Oldest first.
    finished: Mutex<VecDeque<Segment>>,
    /// The part of the metric `spool_bytes` that is not on disk.
    memory_bytes: AtomicU64,
    metrics: Arc<Metrics>,
}

impl Spool {
    /// Opens the spool, and queues any segments that an earlier run left behind.
    pub fn open(
        directory: Option<PathBuf>,
        limit: u64,
        writers: usize,
        metrics: Arc<Metrics>,
    ) -> Self {
        let files = directory.iter().filter_map(|it| fs::read_dir(it).ok()).flatten().flatten();
        let mut segments: Vec<_> = files.filter_map(|file| Segment::recover(file.path())).collect();
        segments.sort_by_key(|segment| segment.id);
        metrics.clicks.spool_bytes.set(segments.iter().map(|it| it.len).sum());
        Self {
            directory,
            limit,
            writers,
            finished: Mutex::new(segments.into()),
            memory_bytes: AtomicU64::new(0),
            metrics,
        }
    }

    /// Each [`SpoolWriter`] holds a reference until its thread ends, and the shipper holds the other.
    pub fn has_writers(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Removes the oldest segment from the queue. Its size counts towards the limit until it is released.
    pub fn take(&self) -> Option<Segment> {
        self.lock().pop_front()
    }

    pub fn put_back(&self, segment: Segment) {
        self.lock().push_front(segment);
    }

    /// Stops counting a segment towards the limit. With `remove`, also deletes its file.
    pub fn release(&self, segment: Segment, remove: bool) -> io::Result<()> {
        let removed = segment.path().filter(|_| remove).map_or(Ok(()), fs::remove_file);
        if segment.path().is_none() {
            let held = self.memory_bytes.fetch_sub(segment.len, Relaxed);
            debug_assert!((segment.len..=MEMORY_BYTES).contains(&held));
        }
        self.metrics.clicks.spool_bytes.add_shared(segment.len.wrapping_neg());
        removed
    }

    /// Syncs the files at shutdown. Returns the number of bytes that are only in memory, and so will
    /// be lost.
    pub fn close(&self) -> u64 {
        for path in self.lock().iter().filter_map(Segment::path) {
            _ = fs::File::open(path).and_then(|file| file.sync_data());
        }
        self.memory_bytes.load(Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Segment>> {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One click writer's end of the spool.
pub(super) struct SpoolWriter {
    spool: Arc<Spool>,
    open: Option<OpenSegment>,
    disk_is_failing: bool,
}

impl SpoolWriter {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, open: None, disk_is_failing: false }
    }

    pub fn append(&mut self, database_id: Option<Uuid>, rows: &[u8], count: u64) {
        let section = seal(segment::ROWS, rows);
        let has_room =
            self.spool.metrics.clicks.spool_bytes.get() + section.len() as u64 <= self.spool.limit;
        let added = has_room.then(|| {
            self.append_to_disk(database_id, &section)
                .or_else(|| self.append_to_memory(database_id, &section))
        });
        let metrics = &self.spool.metrics.clicks;
        match added.flatten() {
            Some(bytes) => metrics.spool_bytes.add_shared(bytes),
            None => metrics.spool_overflow.add_shared(count),
        }
    }

    /// Returns the number of bytes that it added.
    fn append_to_disk(&mut self, database_id: Option<Uuid>, section: &[u8]) -> Option<u64> {
        if self
            .open
            .as_ref()
            .is_some_and(|it| it.database_id != database_id || it.segment.len >= SEGMENT_BYTES)
        {
            self.finish();
        }
        let appended = match (&mut self.open, &self.spool.directory) {
            (Some(open), _) => open.append(section),
            (None, Some(directory)) => OpenSegment::create(directory, database_id, section)
                .map(|it| self.open.insert(it).segment.len),
            (None, None) => Err(io::Error::other("there is no --state-dir")),
        };
        let was_failing = std::mem::replace(&mut self.disk_is_failing, appended.is_err());
        if let Err(error) = &appended {
            // Nothing may be appended after a torn section.
            self.finish();
            if !was_failing {
                warn!("cannot spool clicks to disk, so they wait in memory: {error}");
            }
        }
        appended.ok()
    }

    fn append_to_memory(&self, database_id: Option<Uuid>, section: &[u8]) -> Option<u64> {
        let segment = Segment::in_memory(database_id, section);
        let len = segment.len;
        let add = |used| Some(used + len).filter(|&it| it <= MEMORY_BYTES);
        self.spool.memory_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        self.spool.lock().push_back(segment);
        Some(len)
    }

    /// Whether the shipper is ready for the open segment. While it is behind, the segment keeps
    /// growing, so that an outage leaves few files.
    pub fn is_wanted(&self) -> bool {
        self.open.is_some() && self.spool.lock().len() < self.spool.writers
    }

    /// Hands over the open segment.
    pub fn finish(&mut self) {
        if let Some(open) = self.open.take() {
            self.spool.lock().push_back(open.segment);
        }
    }
}
