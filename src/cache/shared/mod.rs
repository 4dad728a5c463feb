//! The shared tier: one copy of the database's links for the whole process.
//!
//! The links are spread over shards, and each shard is immutable. One thread ([`SharedStore`])
//! makes new shards as links change, and sends the workers a new [`View`] of them through their
//! mailboxes. A worker ([`SharedReader`]) therefore reads plain memory, with no lock and no atomic.

pub mod journal;
mod key_set;
mod reader;
mod room;
mod segment;
mod store;

use std::{hash::BuildHasher, sync::Arc};

use bytes::Bytes;
use foldhash::quality::RandomState;
pub use key_set::KeySet;
pub(super) use reader::SharedReader;
pub use room::SMALL_BYTES;
pub use segment::{Record, Records};
pub use store::SharedStore;

use self::segment::Segment;
use super::coherence::Sequence;
use crate::{
    link::{Moment, StoredLink},
    system::memory::Prefetch,
};

/// The whole tier at one moment.
#[derive(Debug, Clone)]
pub struct View {
    shards: Vec<Shard>,
    hasher: RandomState,
}

#[derive(Debug, Clone, Default)]
struct Shard {
    base: Segment,
    /// Links that have changed since `base` was built, so that an edit rebuilds only this much. A
    /// deleted link has an empty payload here.
    recent: Segment,
    /// Links were left out for want of room, so a key that is not here may still exist.
    is_partial: bool,
}

/// Takes the place of a payload that was left out for want of room.
const NO_ROOM: &[u8] = &[1];

/// Whether this only says that the key has a link, which must be looked up.
#[inline(always)]
fn is_placeholder(payload: &[u8]) -> bool {
    payload == NO_ROOM || payload == StoredLink::TOO_LARGE
}

impl View {
    /// The key's hash, and the index of its shard.
    #[inline(always)]
    fn place(&self, key: &[u8]) -> (u64, usize) {
        let hash = self.hasher.hash_one(key);
        (hash, ((hash >> 48) as usize * self.shards.len()) >> 16)
    }

    /// The key's payload, which is empty if there is no such link. `None` if that is not known.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let (hash, index) = self.place(key);
        let Shard { base, recent, is_partial } = &self.shards[index];
        match recent.get(hash, key).or_else(|| base.get(hash, key)) {
            Some(payload) => (!is_placeholder(payload)).then_some(payload),
            None => (!is_partial).then_some(&[]),
        }
    }

    fn prefetch(&self, key: &[u8], what: Prefetch) {
        let (hash, index) = self.place(key);
        self.shards[index].base.table.prefetch(hash, what);
    }
}

/// A view, and how current it is.
#[derive(Debug, Clone)]
pub struct Publication {
    pub view: Arc<View>,
    /// The last message that had been posted when the database was read. The view has every edit up
    /// to that one, whether or not it was heard.
    pub as_of: Sequence,
    /// When that read began.
    pub read_at: Moment,
    /// False for a view that was restored from disk.
    pub is_confirmed: bool,
    /// The [`Records`] of the links that have lost their place since the last view. They move to the
    /// workers' caches, so that a link in use can still be served in an outage.
    pub evicted: Bytes,
}
