//! The shared tier's dump. It is a journal, to which everything is appended as it happens, so that a
//! stop has nothing left to write.
//!
//! Its sections are framed as those of the [cache's dump](crate::cache::dump) are.
//!
//! | Section | Body |
//! | --- | --- |
//! | `TIER` | the versions of this format and of payloads |
//! | `RECS` | records to put in the tier |
//! | `EDIT` | keys that have been edited since the last `SYNC`, length-prefixed; empty means all |
//! | `SYNC` | JSON: a [`Checkpoint`]. The records before it have every edit before it |

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    num::NonZero,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use rustix::fs::{Advice, fadvise};
use serde::{Deserialize, Serialize};
use tracing::warn;
use uuid::Uuid;

use super::{Records, SharedStore, is_placeholder};
use crate::{
    cache::dump::{self, Retry},
    link::{
        Moment, PAYLOAD_VERSION, StoredKey, StoredLink,
        packing::{items, seal, unseal},
    },
    system::private_file,
};

const FORMAT_VERSION: u32 = 1;
const TIER: [u8; 4] = *b"TIER";
const RECS: [u8; 4] = *b"RECS";
const SYNC: [u8; 4] = *b"SYNC";
/// With more edits than this waiting for a checkpoint, all keys count as edited.
const MAX_UNSYNCED: usize = 16_384;
/// The file is written anew once it is this much more than twice the size of the tier.
const SLACK_BYTES: usize = 16 << 20;
const ERASURES_REMEMBERED: usize = 64;
const WRITE_BACK_BYTES: usize = 256 << 10;

/// The state of the database that the tier has reached.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Checkpoint {
    pub database_id: Uuid,
    pub position: i64,
    pub read_at: Moment,
    /// The budget, if it was too small for all the links.
    pub exceeded_budget: Option<usize>,
    /// Each link that did not fit has a placeholder among the records.
    #[serde(default)]
    pub has_all_keys: bool,
}

pub struct Restored {
    pub store: SharedStore,
    pub checkpoint: Checkpoint,
    /// The keys that were edited after the checkpoint. `None` stands for all.
    pub edited: Option<Vec<StoredKey>>,
}

/// How many edits the journal had been told of at some moment.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Mark(u64);

#[derive(Default)]
pub struct Journal {
    /// `None` if there is no state directory.
    path: Option<PathBuf>,
    /// `None` while the file cannot be kept current.
    file: Option<File>,
    retry: Retry,
    bytes: usize,
    /// The day of the last checkpoint.
    day: Option<i64>,
    /// The edits that no checkpoint has yet. An empty list stands for all keys.
    unsynced: VecDeque<(Mark, Arc<[StoredKey]>)>,
    mark: Mark,
    /// The domains that were erased lately. An edit from before may still be on its way here.
    erased: VecDeque<Uuid>,
    needs_rewrite: bool,
}

impl Journal {
    /// Returns what the file holds, if that can be used. With `suspends`, the file is unusable from before it
    /// is read until its next checkpoint, since edits that are served meanwhile cannot be recorded.
    pub fn open(path: &Path, budget: usize, suspends: bool) -> (Self, Option<Restored>) {
        let unused = |why: &dyn std::fmt::Display| warn!(file = %path.display(), "the shared tier's dump is not used: {why}");
        let file = match lock(path) {
            Ok(file) => file,
            Err(error) => {
                unused(&error);
                // This run's edits will be missing from it.
                if error.kind() != io::ErrorKind::WouldBlock {
                    dump::writer::invalidate(path);
                }
                return (Self { path: Some(path.into()), ..Self::default() }, None);
            }
        };
        let bytes = file.metadata().map_or(0, |it| it.len() as usize);
        let mut journal =
            Self { path: Some(path.into()), file: Some(file), bytes, ..Self::default() };
        if suspends {
            journal.suspend();
        }
        let restored = journal.file.as_ref().and_then(|file| {
            let mut reader = BufReader::new(file);
            let read = reader.rewind().map_err(Into::into).and_then(|()| restore(reader, budget));
            read.inspect_err(|why| unused(why)).ok()?
        });
        journal.day = restored.as_ref().map(|it| it.checkpoint.read_at.day());
        (journal, restored)
    }

    /// Empties the file. It is not used again before its next checkpoint.
    pub fn restart(&mut self) {
        (self.bytes, self.needs_rewrite) = (0, false);
        self.change(|file| file.set_len(0));
        self.append(&head());
    }

    pub fn add_records(&mut self, Records(bytes): Records) {
        if self.file.is_some() && !bytes.is_empty() {
            self.append(&seal(RECS, bytes));
        }
    }

    /// An empty list stands for all keys.
    pub fn add_edit(&mut self, mut keys: Arc<[StoredKey]>) {
        if self.unsynced.len() >= MAX_UNSYNCED {
            (self.unsynced, keys) = Default::default();
        }
        if self.erased.iter().any(|&domain| names_domain(&keys, domain)) {
            keys = Arc::default();
        }
        if self.bytes > 0 {
            self.append(&dump::edit(&keys));
        }
        self.mark.0 += 1;
        self.unsynced.push_back((self.mark, keys));
    }

    /// The next checkpoint leaves nothing of this domain in the file.
    pub fn erase(&mut self, domain: Uuid) {
        self.erased.truncate(ERASURES_REMEMBERED);
        self.erased.push_front(domain);
        for (_, keys) in self.unsynced.iter_mut().filter(|(_, keys)| names_domain(keys, domain)) {
            *keys = Arc::default();
        }
        self.rewrite_at_next_checkpoint();
    }

    /// For when the file's records are no longer those of the tier. It stays usable until then.
    pub fn rewrite_at_next_checkpoint(&mut self) {
        self.needs_rewrite = true;
    }

    pub fn needs_rewrite(&self) -> bool {
        self.needs_rewrite
    }

    /// Whether the file is far larger than a tier of this size needs.
    pub fn has_outgrown(&self, tier_bytes: usize) -> bool {
        self.bytes > 2 * tier_bytes + SLACK_BYTES
    }

    /// Replaces the file's contents with those of `store`, which has been committed. The file is not
    /// used again before its next checkpoint.
    pub fn rewrite(&mut self, store: &SharedStore) {
        self.restart();
        let mut part = Vec::new();
        for record in store.export() {
            record.write(&mut part);
            if part.len() >= WRITE_BACK_BYTES {
                self.add_records(Records(&part));
                part.clear();
            }
        }
        self.add_records(Records(&part));
    }

    /// Makes the file unusable until its next checkpoint, and keeps its records.
    pub fn suspend(&mut self) {
        self.append(&dump::edit(&[]));
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// `store` has been committed, and has the edits up to `mark`.
    pub fn add_checkpoint(&mut self, checkpoint: &Checkpoint, mark: Mark, store: &SharedStore) {
        // Deleted links stay in the file until it is written anew, so that is done daily too.
        let today = checkpoint.read_at.day();
        let is_new_day = self.day.replace(today).is_some_and(|last| last != today);
        let is_reopened = self.reopen();
        if is_reopened || is_new_day || self.needs_rewrite || self.has_outgrown(store.bytes()) {
            self.rewrite(store);
        }
        self.unsynced.retain(|(added, _)| *added > mark);
        // The later edits are repeated in the same write, so that a crash cannot come between.
        let mut sections = seal(SYNC, &serde_json::to_vec(checkpoint).expect("its keys are text"));
        self.unsynced.iter().for_each(|(_, keys)| sections.extend(dump::edit(keys)));
        self.append(&sections);
        if self.file.is_some() {
            self.retry = Retry::default();
        }
    }

    /// Whether there should be a file, and there is none.
    pub fn is_failing(&self) -> bool {
        self.path.is_some() && self.file.is_none()
    }

    /// Tries again to have a file, if it is time to. Returns true if there is a new one to fill.
    fn reopen(&mut self) -> bool {
        let is_wanted = self.is_failing() && self.retry.take_turn(Instant::now());
        let Some(path) = self.path.as_ref().filter(|_| is_wanted) else { return false };
        self.file = lock(path).ok();
        self.file.is_some()
    }

    /// Empties the file, for a database whose links the tier cannot follow.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.bytes) > 0 {
            self.change(|file| file.set_len(0));
        }
    }

    fn append(&mut self, sections: &[u8]) {
        let (start, len) = (self.bytes as u64, NonZero::new(sections.len() as u64));
        self.bytes += sections.len();
        self.change(|mut file| {
            file.write_all(sections)?;
            // This starts the writing to disk. The kernel would otherwise do hundreds of megabytes at
            // once, which stalls other users of the disk for longer than a lookup may take.
            if sections.len() >= WRITE_BACK_BYTES {
                _ = fadvise(file, start, len, Advice::DontNeed);
            }
            Ok(())
        });
    }

    /// A file that has missed a write could bring back a link that was edited, so it is removed, and
    /// written anew at a later checkpoint.
    fn change(&mut self, change: impl FnOnce(&File) -> io::Result<()>) {
        if let (Some(file), Some(path)) = (&self.file, &self.path)
            && let Err(error) = change(file)
        {
            warn!(file = %path.display(), "cannot write the shared tier's dump: {error}");
            dump::writer::invalidate(path);
            self.file = None;
        }
    }
}

fn names_domain(keys: &[StoredKey], domain: Uuid) -> bool {
    keys.iter().any(|key| key.as_bytes().starts_with(domain.as_bytes()))
}

fn lock(path: &Path) -> io::Result<File> {
    private_file::create_directory(path.parent().unwrap_or(path))?;
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let taken = |_| {
        io::Error::new(
            io::ErrorKind::WouldBlock,
            "another daemon has it; give each its own --state-dir",
        )
    };
    file.try_lock().map_err(taken)?;
    Ok(file)
}

fn head() -> Vec<u8> {
    seal(TIER, [FORMAT_VERSION, PAYLOAD_VERSION].map(u32::to_le_bytes).as_flattened())
}

/// Any damage makes the whole file unusable, since the damaged part may have recorded an edit.
/// `None` if the file has no checkpoint.
pub fn restore(mut file: impl BufRead, budget: usize) -> anyhow::Result<Option<Restored>> {
    let (mut store, mut checkpoint, mut edited) = (SharedStore::new(budget), None, None::<Vec<_>>);
    let (mut section, mut is_first) = (Vec::new(), true);
    while !file.fill_buf()?.is_empty() {
        let (name, body) = read_section(&mut file, &mut section).context("it is damaged")?;
        match name {
            TIER if is_first && seal(TIER, body) == head() => is_first = false,
            _ if is_first => bail!("it was written by another version of hopd"),
            RECS => {
                for record in Records(body) {
                    ensure!(
                        is_placeholder(record.payload) || StoredLink::is_payload(record.payload),
                        "it is damaged"
                    );
                    store.put(record)?;
                }
            }
            dump::EDIT if body.is_empty() => edited = None,
            dump::EDIT => {
                if let Some(edited) = &mut edited {
                    edited.extend(items(body).map(StoredKey::from_bytes));
                }
            }
            SYNC => {
                (checkpoint, edited) =
                    (Some(serde_json::from_slice::<Checkpoint>(body)?), Some(Vec::new()))
            }
            _ => bail!("it is damaged"),
        }
    }
    if checkpoint.is_some_and(|it| it.exceeded_budget.is_some() && !it.has_all_keys) {
        store.set_partial();
    }
    Ok(checkpoint.map(|checkpoint| Restored { store, checkpoint, edited }))
}

fn read_section<'a>(file: &mut impl Read, buffer: &'a mut Vec<u8>) -> Option<([u8; 4], &'a [u8])> {
    let mut start = [[0; 4]; 2];
    file.read_exact(start.as_flattened_mut()).ok()?;
    start.as_flattened().clone_into(buffer);
    let [name, len] = start;
    file.take(u64::from(u32::from_le_bytes(len)) + size_of::<u32>() as u64)
        .read_to_end(buffer)
        .ok()?;
    Some((name, unseal(name, &mut &buffer[..])?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cache::shared::Record, link::Snapshot};

    const BUDGET: usize = 1 << 20;

    #[test]
    fn it_restores_the_links_and_the_edits_that_came_after_them_and_notices_damage() {
        let directory = tempfile::tempdir().unwrap();
        let (path, mut records) = (directory.path().join("dump"), Vec::new());
        let payload = StoredLink {
            id: Uuid::nil(),
            covers_subtree: false,
            extension: None,
            snapshot: Snapshot::DISABLED,
        }
        .pack();
        Record { key: b"a", payload: &payload }.write(&mut records);
        let [before, during, after] = [b"1", b"2", b"3"].map(|it| StoredKey::from_bytes(it));
        let read = || restore(&std::fs::read(&path).unwrap()[..], BUDGET).unwrap();

        let (mut journal, _) = Journal::open(&path, BUDGET, false);
        journal.restart();
        journal.add_edit([before].into());
        let mark = journal.mark();
        journal.add_records(Records(&records));
        journal.add_edit([during.clone()].into());
        assert!(read().is_none());
        let checkpoint = Checkpoint {
            database_id: Uuid::nil(),
            position: 1,
            read_at: Moment(2),
            exceeded_budget: None,
            has_all_keys: true,
        };
        journal.add_checkpoint(&checkpoint, mark, &SharedStore::new(BUDGET));
        journal.add_edit([after.clone()].into());
        let Restored { mut store, edited, .. } = read().unwrap();
        assert_eq!(
            (store.commit().unwrap().get(b"a"), edited),
            (Some(&payload[..]), Some(vec![during, after]))
        );
        journal.add_edit([].into());
        assert_eq!(read().unwrap().edited, None);

        let bytes = std::fs::read(&path).unwrap();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x40;
            assert!(restore(&flipped[..], BUDGET).is_err(), "{at}");
        }

        let next_day = Checkpoint { read_at: Moment(86_400_000_000), ..checkpoint };
        journal.add_checkpoint(&next_day, journal.mark(), &SharedStore::new(BUDGET));
        assert_eq!(read().unwrap().checkpoint.read_at, next_day.read_at);
        assert!(memchr::memmem::find(&std::fs::read(&path).unwrap(), &RECS).is_none());
    }
}
