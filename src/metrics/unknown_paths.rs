//! Tracks the most requested paths that match no link, in a fixed amount of memory.
//!
//! The table is set-associative: each path hashes to a set of a few slots. If a new path finds them
//! all taken, it decrements the lowest count, and takes that slot only when the count runs out.
//! Paths that recur therefore stay, a scanner's one-off paths do not, and a count is never too
//! high.

use std::{hash::BuildHasher, sync::Mutex};

use foldhash::quality::RandomState;

const SLOTS: usize = 1024;
const WAYS: usize = 4;
/// The host and the path are each cut to this length.
const PATH_BYTES: usize = 200;

#[derive(Debug, Clone, Default)]
struct Slot {
    hash: u64,
    count: u64,
    authority: Vec<u8>,
    path: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct UnknownPaths {
    slots: Mutex<Vec<Slot>>,
    hasher: RandomState,
}

impl UnknownPaths {
    /// Counts a request for `path`. It is skipped if a reader holds the lock, so that a worker
    /// never waits.
    pub fn count(&self, authority: &[u8], path: &[u8]) {
        let Ok(mut slots) = self.slots.try_lock() else { return };
        slots.resize(SLOTS, Slot::default());
        let [authority, path] = [authority, path].map(|it| &it[..it.len().min(PATH_BYTES)]);
        let hash = self.hasher.hash_one((authority, path));
        let ways = &mut slots[hash as usize % (SLOTS / WAYS) * WAYS..][..WAYS];
        match ways.iter_mut().min_by_key(|slot| (slot.hash != hash, slot.count)) {
            Some(slot) if slot.hash == hash => slot.count += 1,
            Some(slot) if slot.count > 1 => slot.count -= 1,
            Some(slot) => {
                (slot.hash, slot.count) = (hash, 1);
                authority.clone_into(&mut slot.authority);
                path.clone_into(&mut slot.path);
            }
            None => {}
        }
    }

    /// Drops the paths of the authorities that `is_dropped` selects.
    pub fn forget(&self, is_dropped: impl Fn(&[u8]) -> bool) {
        let Ok(mut slots) = self.slots.lock() else { return };
        for slot in slots.iter_mut().filter(|slot| is_dropped(&slot.authority)) {
            *slot = Slot::default();
        }
    }

    /// Each authority and path, with its count.
    pub fn counts(&self) -> Vec<([Vec<u8>; 2], u64)> {
        let slots = self.slots.lock().map(|slots| slots.clone()).unwrap_or_default();
        slots
            .into_iter()
            .filter(|slot| slot.count > 0)
            .map(|slot| ([slot.authority, slot.path], slot.count))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_recurs_outlasts_a_scan() {
        let paths = UnknownPaths::default();
        for n in 0..100_000 {
            paths.count(
                b"h",
                if n % 100 == 0 { "/forgotten".into() } else { format!("/scan{n}") }.as_bytes(),
            );
        }
        let ([_, path], count) =
            paths.counts().into_iter().max_by_key(|(_, count)| *count).unwrap();
        assert!(path == b"/forgotten" && (900..=1000).contains(&count), "{count}");
    }
}
