//! Read-only records with their hash index, laid out for lookups that miss the CPU's caches.
//!
//! Such a lookup waits for memory only twice: once for the slot, which holds both part of the hash
//! and the record's offset, and once for the record.

use std::io;

use bytes::Bytes;
use memmap2::{Advice, MmapMut};

use crate::system::memory::{self, Prefetch};

/// The record's offset, and below it the [`tag`] of its hash. A vacant one is all zeros.
type Slot = [u8; 8];
const TAG_BITS: u32 = 24;
/// From this size on, a table is mapped on its own, so that freeing it returns its memory.
const MAPPED_FROM_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Layout {
    /// Half of the slots are vacant, so that linear probing nearly always ends within one cache line.
    /// A large table takes whole huge pages.
    Fast,
    /// A quarter of the slots are vacant, and the table takes no more than its [size](FrozenTable::size).
    Compact,
}

#[derive(Debug, Clone, Default)]
pub struct FrozenTable {
    /// The slots, followed by the records. Offsets count from the start of the slots, so no record
    /// has offset zero.
    bytes: Bytes,
    slots: usize,
}

impl FrozenTable {
    /// A record's share of the index, in the compact layout.
    pub const COMPACT_INDEX_BYTES: usize = (size_of::<Slot>() * 4).div_ceil(3);

    /// `write` fills `record_bytes` with the records, and `places` gives each one's hash and its offset
    /// there. The highest 16 bits of a hash are not used, so they can choose among several tables.
    pub fn new(
        layout: Layout,
        record_bytes: usize,
        write: impl FnOnce(&mut [u8]),
        places: impl ExactSizeIterator<Item = (u64, usize)>,
    ) -> io::Result<Self> {
        let slots = match layout {
            Layout::Fast => places.len() * 2 + 1,
            Layout::Compact => places.len() * 4 / 3 + 1,
        };
        let start = slots * size_of::<Slot>();
        let len = start + record_bytes;
        let fill = |memory: &mut [u8]| {
            write(&mut memory[start..len]);
            let index: &mut [Slot] = memory[..start].as_chunks_mut().0;
            for (hash, offset) in places {
                let mut at = home(hash, slots);
                while index[at] != Slot::default() {
                    at = (at + 1) % slots;
                }
                index[at] = (((start + offset) as u64) << TAG_BITS | tag(hash)).to_le_bytes();
            }
        };
        if len < MAPPED_FROM_BYTES {
            let mut memory = vec![0; len];
            fill(&mut memory);
            return Ok(Self { bytes: memory.into(), slots });
        }
        let mut memory = match layout {
            Layout::Fast => memory::allocate(len)?,
            Layout::Compact => {
                MmapMut::map_anon(len).inspect(|it| _ = it.advise(Advice::HugePage))?
            }
        };
        fill(&mut memory);
        Ok(Self { bytes: Bytes::from_owner(memory).slice(..len), slots })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn records(&self) -> &[u8] {
        &self.bytes[self.slots * size_of::<Slot>()..]
    }

    pub fn prefetch(&self, hash: u64, what: Prefetch) {
        match what {
            Prefetch::Slot => memory::prefetch(self.index(), home(hash, self.slots)),
            Prefetch::Record => _ = self.candidates(hash).next(),
        }
    }

    /// The records that may have this hash. Each slice starts at a record and runs to the end of
    /// the table.
    #[inline(always)]
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = &[u8]> {
        let (before, from_home) = self.index().split_at(home(hash, self.slots));
        let slots = from_home.iter().chain(before).map(|slot| u64::from_le_bytes(*slot));
        slots
            .take_while(|&slot| slot != 0)
            .filter(move |slot| slot % (1 << TAG_BITS) == tag(hash))
            .map(|slot| &self.bytes[(slot >> TAG_BITS) as usize..])
            .inspect(|record| memory::prefetch_record(record))
    }

    #[inline(always)]
    fn index(&self) -> &[Slot] {
        &self.bytes.as_chunks().0[..self.slots]
    }
}

/// The slot at which the search for a hash begins.
#[inline(always)]
fn home(hash: u64, slots: usize) -> usize {
    ((u64::from(hash as u32) * slots as u64) >> 32) as usize
}

#[inline(always)]
fn tag(hash: u64) -> u64 {
    (hash >> 24) % (1 << TAG_BITS)
}
