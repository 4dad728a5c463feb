//! Maps a key's hash to the offset of its record. The table uses linear probing and has a fixed
//! size, so an insertion never stalls to rehash it.

use std::io;

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;

use crate::system::memory;

/// Records start at multiples of this, which lets 32 bits address 32 GiB.
pub(super) const ALIGNMENT: usize = 8;

/// A hash, and an offset in units of [`ALIGNMENT`]. An offset of zero marks an empty bucket.
type Bucket = [u32; 2];

#[derive(Debug)]
pub(super) struct Index {
    memory: MmapMut,
    len: usize,
}

impl Index {
    /// The caller must keep fewer than [`capacity`](Self::capacity) records in the index.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let len = bytes / size_of::<Bucket>();
        Ok(Self { memory: memory::allocate(len * size_of::<Bucket>())?, len })
    }

    pub fn capacity(&self) -> usize {
        self.len
    }

    pub fn prefetch(&self, hash: u32) {
        memory::prefetch(self.buckets(), self.home(hash));
    }

    /// The offset of each record with this hash.
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = usize> {
        let buckets = self.buckets();
        let run = self.probe(hash).map(|at| buckets[at]).take_while(|&[_, units]| units != 0);
        run.filter(move |&[other, _]| other == hash).map(|[_, units]| units as usize * ALIGNMENT)
    }

    /// The offset of the record in this bucket, if any. Walking the buckets visits every record.
    pub fn offset_in(&self, bucket: usize) -> Option<usize> {
        Some(self.buckets()[bucket][1] as usize * ALIGNMENT).filter(|&offset| offset != 0)
    }

    pub fn insert(&mut self, hash: u32, offset: usize) {
        if let Some(vacant) = self.position(hash, 0) {
            self.buckets_mut()[vacant] = bucket(hash, offset);
        }
    }

    pub fn relocate(&mut self, hash: u32, from: usize, to: usize) {
        if let Some(at) = self.position(hash, from) {
            self.buckets_mut()[at] = bucket(hash, to);
        }
    }

    /// Uses backward-shift deletion: later buckets of the same run move up to close the gap, so no
    /// tombstones build up.
    pub fn remove(&mut self, hash: u32, offset: usize) {
        let Some(mut gap) = self.position(hash, offset) else { return };
        let len = self.len;
        for at in (gap + 1..len).chain(0..gap) {
            let next @ [hash, units] = self.buckets()[at];
            if units == 0 {
                break;
            }
            let behind = |other: usize| (at + len - other) % len;
            if behind(self.home(hash)) >= behind(gap) {
                self.buckets_mut()[gap] = next;
                gap = at;
            }
        }
        self.buckets_mut()[gap] = [0, 0];
    }

    fn position(&self, hash: u32, offset: usize) -> Option<usize> {
        let buckets = self.buckets();
        let found = self.probe(hash).find(|&at| buckets[at][1] as usize * ALIGNMENT == offset);
        debug_assert!(found.is_some(), "every record is in the index, which is never full");
        found
    }

    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.len as u64) >> u32::BITS) as usize
    }

    fn probe(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        (self.home(hash)..self.len).chain(0..self.home(hash))
    }

    fn buckets(&self) -> &[Bucket] {
        cast_slice(&self.memory)
    }

    fn buckets_mut(&mut self) -> &mut [Bucket] {
        cast_slice_mut(&mut self.memory)
    }
}

fn bucket(hash: u32, offset: usize) -> Bucket {
    [hash, (offset / ALIGNMENT) as u32]
}
