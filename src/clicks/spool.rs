//! The spool holds clicks until they are stored. Every click passes through it on its way to
//! Postgres, so an outage needs no special handling.
//!
//! The spool is a queue of segments, each stored in one transaction under its id. A segment is a
//! file of checksummed sections: `CLK2` with the id of its database, then a `ROWS` for each batch.
//! If the disk cannot be written, segments are kept in memory.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tracing::warn;
use uuid::Uuid;

use crate::{
    link::{
        Moment,
        packing::{seal, unseal},
    },
    metrics::Metrics,
};

const HEAD: [u8; 4] = *b"CLK2";
/// The head of the last release's segments, whose clicks have no UTM values.
const HEAD_WITHOUT_UTM: [u8; 4] = *b"CLK1";
const ROWS: [u8; 4] = *b"ROWS";
const EXTENSION: &str = "clicks";
const SEGMENT_BYTES: u64 = 4 << 20;
const MEMORY_BYTES: u64 = 64 << 20;

pub(super) struct Segment {
    pub id: Uuid,
    len: u64,
    /// `None` until the database has been reached, and for a file not yet read.
    database_id: Option<Uuid>,
    storage: Storage,
}

enum Storage {
    /// The file stays open and locked while it is written to, so that another daemon that shares
    /// the directory does not mistake it for the leftover of an earlier run.
    Disk(PathBuf, Option<File>),
    Memory(Vec<u8>),
}

#[derive(Default)]
struct SpoolState {
    /// Oldest first. Only the last may be open.
    segments: VecDeque<Segment>,
    disk_bytes: u64,
    memory_bytes: u64,
    disk_is_failing: bool,
}

pub(super) struct Spool {
    directory: Option<PathBuf>,
    limit: u64,
    state: Mutex<SpoolState>,
    metrics: Arc<Metrics>,
}

impl Spool {
    /// Opens the spool, and queues any segments that an earlier run left behind.
    pub fn open(directory: Option<PathBuf>, limit: u64, metrics: Arc<Metrics>) -> Self {
        let files = directory.iter().filter_map(|it| fs::read_dir(it).ok()).flatten().flatten();
        let mut segments: Vec<_> = files.filter_map(|file| Segment::recover(file.path())).collect();
        segments.sort_by_key(|segment| segment.id);
        let state = SpoolState {
            disk_bytes: segments.iter().map(|it| it.len).sum(),
            segments: segments.into(),
            ..SpoolState::default()
        };
        metrics.clicks.spool_bytes.set(state.disk_bytes);
        Self { directory, limit, state: Mutex::new(state), metrics }
    }

    pub fn append(&self, database_id: Option<Uuid>, rows: &[u8], count: u64) {
        let (mut state, section) = (self.lock(), seal(ROWS, rows));
        let len = section.len() as u64;
        let has_room = state.disk_bytes + state.memory_bytes + len <= self.limit;
        let is_kept = has_room
            && (self.append_to_disk(&mut state, database_id, &section)
                || state.append_to_memory(database_id, &section));
        if !is_kept {
            self.metrics.clicks.spool_overflow.add(count);
        }
        self.update_metrics(&state);
    }

    fn append_to_disk(
        &self,
        state: &mut SpoolState,
        database_id: Option<Uuid>,
        section: &[u8],
    ) -> bool {
        let appended = self
            .directory
            .as_deref()
            .ok_or_else(|| io::Error::other("there is no --state-dir"))
            .and_then(|it| state.append_to_disk(it, database_id, section));
        if let (Err(error), false) =
            (&appended, std::mem::replace(&mut state.disk_is_failing, appended.is_err()))
        {
            warn!("cannot spool clicks to disk, so they wait in memory: {error}");
        }
        appended.is_ok()
    }

    /// Removes the oldest segment from the queue, so no more clicks are added to it. Its size
    /// counts towards the limit until it is released.
    pub fn take(&self) -> Option<Segment> {
        self.lock().segments.pop_front()
    }

    pub fn put_back(&self, mut segment: Segment) {
        segment.close();
        self.lock().segments.push_front(segment);
    }

    /// Stops counting a segment towards the limit. With `remove`, also deletes its file.
    pub fn release(&self, segment: Segment, remove: bool) -> io::Result<()> {
        let mut state = self.lock();
        match segment.storage {
            Storage::Disk(..) => state.disk_bytes -= segment.len,
            Storage::Memory(_) => state.memory_bytes -= segment.len,
        }
        self.update_metrics(&state);
        drop(state);
        match &segment.storage {
            Storage::Disk(path, _) if remove => fs::remove_file(path),
            _ => Ok(()),
        }
    }

    /// Syncs and closes the files at shutdown. Returns the number of bytes that are only in memory,
    /// and so will be lost.
    pub fn close(&self) -> u64 {
        let mut state = self.lock();
        state.segments.iter_mut().for_each(Segment::close);
        state.memory_bytes
    }

    fn update_metrics(&self, state: &SpoolState) {
        self.metrics.clicks.spool_bytes.set(state.disk_bytes + state.memory_bytes);
    }

    fn lock(&self) -> MutexGuard<'_, SpoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SpoolState {
    fn append_to_disk(
        &mut self,
        directory: &Path,
        database_id: Option<Uuid>,
        section: &[u8],
    ) -> io::Result<()> {
        let is_open = |it: &Segment| {
            matches!(it.storage, Storage::Disk(_, Some(_)))
                && it.database_id == database_id
                && it.len < SEGMENT_BYTES
        };
        if !self.segments.back().is_some_and(is_open) {
            let segment = Segment::create(directory, database_id, section)?;
            self.segments.back_mut().map(Segment::close);
            self.disk_bytes += segment.len;
            self.segments.push_back(segment);
        } else if let Some(Segment { len, storage: Storage::Disk(_, open), .. }) =
            self.segments.back_mut()
            && let Some(mut file) = open.take()
        {
            // After a failed write the file stays closed, so nothing is appended after a torn
            // section.
            file.write_all(section).inspect_err(|_| _ = file.set_len(*len))?;
            *open = Some(file);
            *len += section.len() as u64;
            self.disk_bytes += section.len() as u64;
        }
        Ok(())
    }

    fn append_to_memory(&mut self, database_id: Option<Uuid>, section: &[u8]) -> bool {
        let bytes = [head(database_id).as_slice(), section].concat();
        let has_room = self.memory_bytes + bytes.len() as u64 <= MEMORY_BYTES;
        if has_room {
            self.memory_bytes += bytes.len() as u64;
            self.segments.push_back(Segment {
                id: Moment::now().new_id(),
                len: bytes.len() as u64,
                database_id,
                storage: Storage::Memory(bytes),
            });
        }
        has_room
    }
}

fn head(database_id: Option<Uuid>) -> Vec<u8> {
    seal(HEAD, database_id.unwrap_or_default().as_bytes())
}

impl Segment {
    fn create(directory: &Path, database_id: Option<Uuid>, section: &[u8]) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let (id, bytes) =
            (Moment::now().new_id(), [head(database_id).as_slice(), section].concat());
        let path = directory.join(format!("{id}.{EXTENSION}"));
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()
            .and_then(|()| file.write_all(&bytes))
            .inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(Self {
            id,
            len: bytes.len() as u64,
            database_id,
            storage: Storage::Disk(path, Some(file)),
        })
    }

    /// Adopts the segment file of an earlier run. `None` if the file is not a segment, or another
    /// daemon is still writing to it.
    fn recover(path: PathBuf) -> Option<Self> {
        let id = path
            .file_stem()?
            .to_str()?
            .parse()
            .ok()
            .filter(|_| path.extension().is_some_and(|it| it == EXTENSION))?;
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        Some(Self {
            id,
            len: file.metadata().ok()?.len(),
            database_id: None,
            storage: Storage::Disk(path, None),
        })
    }

    fn close(&mut self) {
        if let Storage::Disk(_, open) = &mut self.storage
            && let Some(file) = open.take()
        {
            _ = file.sync_data();
        }
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        match &self.storage {
            Storage::Disk(path, _) => fs::read(path),
            Storage::Memory(bytes) => Ok(bytes.clone()),
        }
    }
}

/// What a segment holds.
pub struct SegmentContents<'a> {
    /// The database that the clicks belong to. Nil if they were recorded before it was known, and
    /// `None` if the head is damaged or from another version.
    pub install: Option<Uuid>,
    pub has_utm: bool,
    pub batches: Vec<&'a [u8]>,
    pub damaged_bytes: usize,
}

impl<'a> SegmentContents<'a> {
    /// Skips a damaged section, and continues at the next intact one.
    pub fn of(mut bytes: &'a [u8]) -> Self {
        let has_utm = !bytes.starts_with(&HEAD_WITHOUT_UTM);
        let install = unseal(if has_utm { HEAD } else { HEAD_WITHOUT_UTM }, &mut bytes)
            .and_then(|id| Uuid::from_slice(id).ok());
        let mut contents = Self { install, has_utm, batches: Vec::new(), damaged_bytes: 0 };
        while !bytes.is_empty() {
            match unseal(ROWS, &mut bytes) {
                Some(batch) => contents.batches.push(batch),
                None => {
                    let skipped =
                        memchr::memmem::find(&bytes[1..], &ROWS).map_or(bytes.len(), |at| at + 1);
                    contents.damaged_bytes += skipped;
                    bytes = &bytes[skipped..];
                }
            }
        }
        contents
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_costs_only_its_own_section() {
        let mut bytes = [
            head(None),
            seal(ROWS, b"one"),
            seal(ROWS, b"two"),
            seal(ROWS, b"three"),
            seal(ROWS, b"four"),
        ]
        .concat();
        let at = memchr::memmem::find(&bytes, b"two").unwrap();
        bytes[at] ^= 1;
        let contents = SegmentContents::of(&bytes[..bytes.len() - 1]);
        assert_eq!(
            (contents.batches, contents.damaged_bytes),
            (vec![&b"one"[..], b"three"], 15 + 15)
        );
    }
}
