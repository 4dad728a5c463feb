//! A read-only arena with its hash index, laid out for lookups that miss the CPU's caches.
//!
//! Such a lookup waits for memory only twice: once for the slot, which holds both part of the hash
//! and the record's offset, and once for the record.

use std::io;

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::Mmap;

use crate::system::memory::{self, Prefetch};

/// The record's offset in the upper 48 bits and 16 bits of its hash in the lower, or zero if
/// vacant.
type Slot = u64;
const TAG_BITS: u32 = 16;

#[derive(Debug)]
pub(super) struct FrozenArena {
    /// The slots, followed by the records. Offsets count from the start of the slots, so no record
    /// has offset zero.
    memory: Mmap,
    slots: usize,
}

impl FrozenArena {
    /// `records` gives each record's hash and its offset in `arena`.
    pub fn new(
        arena: Vec<u8>,
        records: impl ExactSizeIterator<Item = (u64, usize)>,
    ) -> io::Result<Self> {
        // The table is kept half empty, so that linear probing nearly always ends within one cache
        // line.
        let slots = records.len() * 2 + 1;
        let arena_start = slots * size_of::<Slot>();
        let mut memory = memory::allocate(arena_start + arena.len())?;
        memory[arena_start..][..arena.len()].copy_from_slice(&arena);
        drop(arena);
        let table: &mut [Slot] = cast_slice_mut(&mut memory[..arena_start]);
        for (hash, offset) in records {
            if let Some(vacant) = probe(hash, slots).find(|&at| table[at] == 0) {
                table[vacant] =
                    ((arena_start + offset) as u64) << TAG_BITS | u64::from(hash as u16);
            }
        }
        Ok(Self { memory: memory.make_read_only()?, slots })
    }

    /// Whether lookups are likely to miss the CPU's caches, which makes a prefetch worthwhile.
    pub fn is_large(&self) -> bool {
        self.memory.len() >= memory::HUGE_PAGE_BYTES
    }

    pub fn prefetch(&self, hash: u64, what: Prefetch) {
        match what {
            Prefetch::Slot => {
                probe(hash, self.slots).take(1).for_each(|at| memory::prefetch(self.table(), at))
            }
            Prefetch::Record => _ = self.candidates(hash).next(),
        }
    }

    /// The records that may have this hash. Each slice starts at a record and runs to the end of
    /// the arena.
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = &[u8]> {
        let table = self.table();
        let taken = probe(hash, self.slots).map(|at| table[at]).take_while(|&slot| slot != 0);
        let tagged = taken.filter(move |&slot| slot as u16 == hash as u16);
        tagged
            .map(|slot| &self.memory[(slot >> TAG_BITS) as usize..])
            .inspect(|it| memory::prefetch_record(it))
    }

    fn table(&self) -> &[Slot] {
        cast_slice(&self.memory[..self.slots * size_of::<Slot>()])
    }
}

/// The slots in linear probing order, starting from the one that `hash` maps to.
fn probe(hash: u64, slots: usize) -> impl Iterator<Item = usize> {
    let home = ((u128::from(hash) * slots as u128) >> u64::BITS) as usize;
    (home..slots).chain(0..home)
}
