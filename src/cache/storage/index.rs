//! From a key's hash to its record: open addressing in a table that never grows, so never stalls.

use std::io;

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;

use crate::system::memory;

/// Records start at multiples of this, which lets 32 bits address 32 GiB.
pub(super) const ALIGNMENT: usize = 8;

/// A hash, and an offset in units of [`ALIGNMENT`]. Offset zero marks a vacancy.
type Bucket = [u32; 2];

#[derive(Debug)]
pub(super) struct Index {
    memory: MmapMut,
    len: usize,
}

impl Index {
    /// The caller keeps fewer than [`capacity`](Self::capacity) records in it.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let len = bytes / size_of::<Bucket>();
        Ok(Self { memory: memory::allocate(len * size_of::<Bucket>())?, len })
    }

    pub fn capacity(&self) -> usize {
        self.len
    }

    pub fn prefetch(&self, hash: u32) {
        memory::prefetch(self.slots(), self.home(hash));
    }

    /// The offset of each record with this hash.
    pub fn candidates(&self, hash: u32) -> impl Iterator<Item = usize> {
        let slots = self.slots();
        let run = self.probe(hash).map(|at| slots[at]).take_while(|&[_, units]| units != 0);
        run.filter(move |&[other, _]| other == hash).map(|[_, units]| units as usize * ALIGNMENT)
    }

    /// The record in this slot. Walking the slots visits every record.
    pub fn offset_in(&self, slot: usize) -> Option<usize> {
        Some(self.slots()[slot][1] as usize * ALIGNMENT).filter(|&offset| offset != 0)
    }

    pub fn insert(&mut self, hash: u32, offset: usize) {
        if let Some(vacant) = self.position(hash, 0) {
            self.slots_mut()[vacant] = slot(hash, offset);
        }
    }

    pub fn relocate(&mut self, hash: u32, from: usize, to: usize) {
        if let Some(at) = self.position(hash, from) {
            self.slots_mut()[at] = slot(hash, to);
        }
    }

    /// Closes the gap with the rest of its run, so that no tombstones build up.
    pub fn remove(&mut self, hash: u32, offset: usize) {
        let Some(mut gap) = self.position(hash, offset) else { return };
        let len = self.len;
        for at in (gap + 1..len).chain(0..gap) {
            let next @ [hash, units] = self.slots()[at];
            if units == 0 {
                break;
            }
            let behind = |other: usize| (at + len - other) % len;
            if behind(self.home(hash)) >= behind(gap) {
                self.slots_mut()[gap] = next;
                gap = at;
            }
        }
        self.slots_mut()[gap] = [0, 0];
    }

    fn position(&self, hash: u32, offset: usize) -> Option<usize> {
        let slots = self.slots();
        self.probe(hash).find(|&at| slots[at][1] as usize * ALIGNMENT == offset)
    }

    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.len as u64) >> u32::BITS) as usize
    }

    fn probe(&self, hash: u32) -> impl Iterator<Item = usize> + use<> {
        (self.home(hash)..self.len).chain(0..self.home(hash))
    }

    fn slots(&self) -> &[Bucket] {
        cast_slice(&self.memory)
    }

    fn slots_mut(&mut self) -> &mut [Bucket] {
        cast_slice_mut(&mut self.memory)
    }
}

fn slot(hash: u32, offset: usize) -> Bucket {
    [hash, (offset / ALIGNMENT) as u32]
}
