//! A segment of the spool is a file of checksummed sections: `CLK2` with the id of its database, then
//! a `ROWS` for each batch.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use uuid::Uuid;

use crate::{
    link::{
        Moment,
        packing::{seal, unseal},
    },
    system::private_file,
};

const HEAD: [u8; 4] = *b"CLK2";
/// The head of hopd 0.1's segments, whose clicks have no UTM values.
const HEAD_WITHOUT_UTM: [u8; 4] = *b"CLK1";
pub(super) const ROWS: [u8; 4] = *b"ROWS";
const EXTENSION: &str = "clicks";

pub struct Segment {
    pub id: Uuid,
    pub len: u64,
    storage: Storage,
}

enum Storage {
    Disk(PathBuf),
    Memory(Vec<u8>),
}

/// A segment that is being written. Its file is locked, so that another daemon that shares the
/// directory does not mistake it for the leftover of an earlier run.
pub(super) struct OpenSegment {
    pub segment: Segment,
    /// `None` until the database has been reached.
    pub database_id: Option<Uuid>,
    file: File,
}

fn head(database_id: Option<Uuid>) -> Vec<u8> {
    seal(HEAD, database_id.unwrap_or_default().as_bytes())
}

impl OpenSegment {
    pub fn create(directory: &Path, database_id: Option<Uuid>, section: &[u8]) -> io::Result<Self> {
        private_file::create_directory(directory)?;
        let (id, bytes) =
            (Moment::now().new_id(), [head(database_id).as_slice(), section].concat());
        let path = directory.join(format!("{id}.{EXTENSION}"));
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()
            .and_then(|()| file.write_all(&bytes))
            .inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(Self {
            segment: Segment { id, len: bytes.len() as u64, storage: Storage::Disk(path) },
            database_id,
            file,
        })
    }

    /// Returns the number of bytes that it added.
    pub fn append(&mut self, section: &[u8]) -> io::Result<u64> {
        self.file.write_all(section).inspect_err(|_| _ = self.file.set_len(self.segment.len))?;
        self.segment.len += section.len() as u64;
        Ok(section.len() as u64)
    }
}

impl Segment {
    pub(super) fn in_memory(database_id: Option<Uuid>, section: &[u8]) -> Self {
        let bytes = [head(database_id).as_slice(), section].concat();
        Self {
            id: Moment::now().new_id(),
            len: bytes.len() as u64,
            storage: Storage::Memory(bytes),
        }
    }

    /// Adopts the segment file of an earlier run. `None` if the file is not a segment, or another
    /// daemon is still writing to it.
    pub(super) fn recover(path: PathBuf) -> Option<Self> {
        let id = path
            .file_stem()?
            .to_str()?
            .parse()
            .ok()
            .filter(|_| path.extension().is_some_and(|it| it == EXTENSION))?;
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;
        Some(Self { id, len: file.metadata().ok()?.len(), storage: Storage::Disk(path) })
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match &self.storage {
            Storage::Disk(path) => Some(path),
            Storage::Memory(_) => None,
        }
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        match &self.storage {
            Storage::Disk(path) => fs::read(path),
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
