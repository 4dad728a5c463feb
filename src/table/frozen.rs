//! A read-only arena with its hash index, laid out for a lookup that finds nothing in the caches.
//!
//! In a large table a lookup's time is its waits for memory. Here there are two: a slot holds both
//! a piece of the hash and the offset, and a record's lines are asked for together. Huge pages
//! spare each wait a page-table walk.

use std::io;

use memmap2::{Advice, Mmap, MmapMut};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const CACHE_LINE_BYTES: usize = 64;
/// What a typical record spans.
const RECORD_LINES: usize = 3;
const SLOT_BYTES: usize = size_of::<u64>();
/// A slot is an offset above 16 bits of hash, or zero when vacant.
const TAG_BITS: u32 = 16;

/// The two waits of a lookup, in order. Asking for the record reads the slot.
#[derive(Debug, Clone, Copy)]
pub enum Prefetch {
    Slot,
    Record,
}

#[derive(Debug)]
pub(super) struct FrozenArena {
    /// The slots, then the records. Offsets count from the start, so none is zero.
    memory: Mmap,
    slots: usize,
}

impl FrozenArena {
    /// `records` gives each record's hash and its offset in `arena`.
    pub fn new(
        arena: Vec<u8>,
        records: impl ExactSizeIterator<Item = (u64, usize)>,
    ) -> io::Result<Self> {
        // Half empty, so a probe ends within its cache line nearly always.
        let slots = records.len() * 2 + 1;
        let arena_start = slots * SLOT_BYTES;
        let len = arena_start + arena.len();
        let is_large = len >= HUGE_PAGE_BYTES;
        let mut memory =
            MmapMut::map_anon(if is_large { len.next_multiple_of(HUGE_PAGE_BYTES) } else { len })?;
        if is_large {
            _ = memory.advise(Advice::HugePage);
        }
        memory[arena_start..len].copy_from_slice(&arena);
        drop(arena);
        let (table, _) = memory[..arena_start].as_chunks_mut::<SLOT_BYTES>();
        for (hash, offset) in records {
            if let Some(vacant) = probe(hash, slots).find(|&at| table[at] == [0; SLOT_BYTES]) {
                let slot = ((arena_start + offset) as u64) << TAG_BITS | u64::from(hash as u16);
                table[vacant] = slot.to_ne_bytes();
            }
        }
        Ok(Self { memory: memory.make_read_only()?, slots })
    }

    /// Whether lookups are likely to wait for memory, so that a prefetch pays.
    pub fn is_large(&self) -> bool {
        self.memory.len() >= HUGE_PAGE_BYTES
    }

    pub fn prefetch(&self, hash: u64, what: Prefetch) {
        match what {
            Prefetch::Slot => probe(hash, self.slots)
                .take(1)
                .for_each(|at| prefetch(&self.memory, at * SLOT_BYTES)),
            Prefetch::Record => _ = self.candidates(hash).next(),
        }
    }

    /// The arena from each record onwards that may have this hash.
    pub fn candidates(&self, hash: u64) -> impl Iterator<Item = &[u8]> {
        let (table, _) = self.memory.as_chunks::<SLOT_BYTES>();
        let taken = probe(hash, self.slots)
            .map(|at| u64::from_ne_bytes(table[at]))
            .take_while(|&slot| slot != 0);
        taken.filter(move |&slot| slot as u16 == hash as u16).map(|slot| {
            let record = &self.memory[(slot >> TAG_BITS) as usize..];
            (0..RECORD_LINES).for_each(|line| prefetch(record, line * CACHE_LINE_BYTES));
            record
        })
    }
}

/// Starts loading a byte's cache line, and unlike a read does not wait for it.
fn prefetch(bytes: &[u8], at: usize) {
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code)]
    // SAFETY: a prefetch accesses nothing, whatever its address, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(bytes.get(at).copied());
}

fn probe(hash: u64, slots: usize) -> impl Iterator<Item = usize> {
    let home = ((u128::from(hash) * slots as u128) >> u64::BITS) as usize;
    (home..slots).chain(0..home)
}
