//! An immutable hash table in one block of memory: an index, and then records from oldest to newest.

use std::{hash::BuildHasher, io};

use bytes::Bytes;
use foldhash::quality::RandomState;
use memmap2::{Advice, MmapMut};

use crate::{
    link::packing::take_array,
    system::memory::{self, Prefetch},
};

/// A slot has 32 bits of the key's hash, and then the record's offset. An empty one is all zeros.
type Slot = [u8; 8];

/// From this size on, a segment is mapped on its own, so that freeing it returns its memory.
const MAPPED_FROM_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = size_of::<u16>() + size_of::<u32>();

/// A key and its payload. Written out, it starts with their two lengths.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// The bytes that it takes in a segment, with its share of the index.
    pub(super) fn weight(self) -> usize {
        self.len() + (size_of::<Slot>() * 4).div_ceil(3)
    }

    pub(super) fn is_link(self) -> bool {
        !self.payload.is_empty() && !super::is_placeholder(self.payload)
    }

    fn len(self) -> usize {
        HEADER_BYTES + self.key.len() + self.payload.len()
    }

    pub fn write(self, out: &mut impl bytes::BufMut) {
        out.put_u16_le(self.key.len() as u16);
        out.put_u32_le(self.payload.len() as u32);
        out.put_slice(self.key);
        out.put_slice(self.payload);
    }
}

/// Records that were written one after another.
#[derive(Debug, Clone)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let key_len = u16::from_le_bytes(take_array(&mut self.0)?).into();
        let payload_len = u32::from_le_bytes(take_array(&mut self.0)?) as usize;
        Some(Record {
            key: self.0.split_off(..key_len)?,
            payload: self.0.split_off(..payload_len)?,
        })
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Segment {
    bytes: Bytes,
    slots: usize,
    /// How many of its records are links, and not deletions or placeholders.
    pub links: usize,
}

impl Segment {
    /// No two records may have the same key, and together they must be below 4 GiB.
    pub fn build(records: &[Record], hasher: &RandomState) -> io::Result<Self> {
        if records.is_empty() {
            return Ok(Self::default());
        }
        let slots = records.len() * 4 / 3 + 1;
        let len = slots * size_of::<Slot>() + records.iter().map(|it| it.len()).sum::<usize>();
        let bytes = if len < MAPPED_FROM_BYTES {
            let mut memory = vec![0; len];
            fill(&mut memory, slots, records, hasher);
            Bytes::from(memory)
        } else {
            let mut memory = MmapMut::map_anon(len)?;
            _ = memory.advise(Advice::HugePage);
            fill(&mut memory, slots, records, hasher);
            Bytes::from_owner(memory)
        };
        Ok(Self { bytes, slots, links: records.iter().filter(|it| it.is_link()).count() })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn records(&self) -> Records<'_> {
        Records(&self.bytes[self.slots * size_of::<Slot>()..])
    }

    #[inline(always)]
    fn index(&self) -> &[Slot] {
        &self.bytes.as_chunks().0[..self.slots]
    }

    /// The offsets of the records that may have a key with this hash.
    #[inline(always)]
    fn candidates(&self, hash: u64) -> impl Iterator<Item = usize> {
        let (before, from_home) = self.index().split_at(home(hash, self.slots));
        let slots = from_home.iter().chain(before).map(|slot| u64::from_le_bytes(*slot));
        slots
            .take_while(|&slot| slot != 0)
            .filter(move |slot| slot >> 32 == tag(hash))
            .map(|slot| slot as u32 as usize)
    }

    #[inline(always)]
    pub fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let mut records =
            self.candidates(hash).filter_map(|offset| Records(&self.bytes[offset..]).next());
        records.find(|record| record.key == key).map(|record| record.payload)
    }

    pub fn prefetch(&self, hash: u64, what: Prefetch) {
        match what {
            Prefetch::Slot => memory::prefetch(self.index(), home(hash, self.slots)),
            Prefetch::Record => self
                .candidates(hash)
                .take(1)
                .for_each(|offset| memory::prefetch_record(&self.bytes[offset..])),
        }
    }
}

fn fill(memory: &mut [u8], slots: usize, records: &[Record], hasher: &RandomState) {
    let mut offset = slots * size_of::<Slot>();
    let (index, mut rest) = memory.split_at_mut(offset);
    let index: &mut [Slot] = index.as_chunks_mut().0;
    for record in records {
        let hash = hasher.hash_one(record.key);
        let mut at = home(hash, slots);
        while index[at] != Slot::default() {
            at = (at + 1) % slots;
        }
        index[at] = (tag(hash) << 32 | offset as u64).to_le_bytes();
        record.write(&mut rest);
        offset += record.len();
    }
}

/// The slot at which the search for a key begins. The hash's highest 16 bits have chosen the shard.
#[inline(always)]
fn home(hash: u64, slots: usize) -> usize {
    ((u64::from(hash as u32) * slots as u64) >> 32) as usize
}

#[inline(always)]
fn tag(hash: u64) -> u64 {
    u64::from((hash >> 16) as u32)
}
