//! The shared tier's records, and a frozen table of them, in which they are from oldest to newest.

use std::{hash::BuildHasher, io};

use foldhash::quality::RandomState;

use crate::{
    link::packing::take_array,
    table::frozen::{FrozenTable, Layout},
};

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
        self.len() + FrozenTable::COMPACT_INDEX_BYTES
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
    pub table: FrozenTable,
    /// How many of its records are links, and not deletions or placeholders.
    pub links: usize,
}

impl Segment {
    /// No two records may have the same key.
    pub fn build(records: &[Record], hasher: &RandomState) -> io::Result<Self> {
        if records.is_empty() {
            return Ok(Self::default());
        }
        let mut end = 0;
        let places = records.iter().map(|record| {
            end += record.len();
            (hasher.hash_one(record.key), end - record.len())
        });
        let write = |mut out: &mut [u8]| records.iter().for_each(|it| it.write(&mut out));
        let len = records.iter().map(|it| it.len()).sum();
        let table = FrozenTable::new(Layout::Compact, len, write, places)?;
        Ok(Self { table, links: records.iter().filter(|it| it.is_link()).count() })
    }

    pub fn records(&self) -> Records<'_> {
        Records(self.table.records())
    }

    #[inline(always)]
    pub fn get(&self, hash: u64, key: &[u8]) -> Option<&[u8]> {
        let mut records = self.table.candidates(hash).filter_map(|it| Records(it).next());
        records.find(|record| record.key == key).map(|record| record.payload)
    }
}
