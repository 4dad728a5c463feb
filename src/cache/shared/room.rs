//! Decides which links lose their place in a shard that is full.

use std::{cmp::Reverse, mem};

use bytes::Bytes;
use hashbrown::HashMap;

use super::{NO_ROOM, Record, is_placeholder};

/// A link that weighs more than this is large, and loses its place before any that is not.
pub const SMALL_BYTES: usize = 1024;

/// What a shard has given up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    #[default]
    Nothing,
    /// The payloads of large links. The shard still knows which keys have a link.
    LargePayloads,
    LargeLinks,
    SmallLinks,
}

/// The links that have lost their place since they were last taken.
#[derive(Default)]
pub(super) struct Evicted {
    payloads: HashMap<Vec<u8>, Vec<u8>>,
    /// Of the small links, and of the large ones, which must not take their room.
    bytes: [usize; 2],
}

impl Evicted {
    /// Every worker copies these links, so there may not be many. A shard pushes out about as much as
    /// it keeps free for recent changes, and this is enough for sixteen shards at once.
    const MAX_BYTES: usize = 2 << 20;

    pub fn add(&mut self, record: Record) {
        let bytes = &mut self.bytes[usize::from(record.weight() > SMALL_BYTES)];
        if *bytes < Self::MAX_BYTES {
            *bytes += record.weight();
            self.payloads.insert(record.key.into(), record.payload.into());
        }
    }

    /// Drops a link that has changed since it lost its place.
    pub fn forget(&mut self, key: &[u8]) {
        self.payloads.remove(key);
    }

    /// The links as written records.
    pub fn take(&mut self) -> Bytes {
        let mut records = Vec::new();
        for (key, payload) in &mem::take(self).payloads {
            Record { key, payload }.write(&mut records);
        }
        records.into()
    }
}

/// Makes `records`, which are listed from oldest to newest, fit in `room`.
pub(super) fn make_fit(records: &mut Vec<Record>, room: usize, evicted: &mut Evicted) -> Loss {
    let mut weight = records.iter().map(|it| it.weight()).sum::<usize>();
    if weight <= room {
        return Loss::Nothing;
    }
    // The largest go first, and of those that are within a factor of two, the oldest.
    let mut large =
        Vec::from_iter((0..records.len()).filter(|&at| records[at].weight() > SMALL_BYTES));
    large.sort_by_key(|&at| Reverse(records[at].weight().ilog2()));
    for &at in &large {
        let record = &mut records[at];
        if !is_placeholder(record.payload) {
            weight -= record.payload.len() - NO_ROOM.len();
            evicted.add(*record);
            record.payload = NO_ROOM;
        }
        if weight <= room {
            return Loss::LargePayloads;
        }
    }
    // Once any key is left out, every key that is not here is looked up, so placeholders are of no use.
    records.retain(|it| !is_placeholder(it.payload));
    let mut rest = room;
    let fits = |record: &&Record| rest.checked_sub(record.weight()).map(|it| rest = it).is_some();
    let left_out = records.len() - records.iter().rev().take_while(fits).count();
    records.drain(..left_out).for_each(|record| evicted.add(record));
    if left_out == 0 { Loss::LargeLinks } else { Loss::SmallLinks }
}
