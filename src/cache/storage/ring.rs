//! A first-in, first-out queue of records of any size, in a fixed range of memory.

use std::ops::Range;

/// The ring tracks only offsets, and its owner holds the bytes. A record is never split: if it does
/// not fit at the end of the range, it goes at the start.
#[derive(Debug)]
pub(super) struct Ring {
    pub bounds: Range<usize>,
    /// The oldest records.
    older: Range<usize>,
    /// The length of the newer records, which have wrapped round to the start of the range.
    newer_len: usize,
    /// The bytes in records that have not been removed. A removed record keeps its space until it
    /// reaches the front.
    pub live_bytes: usize,
}

impl Ring {
    pub fn new(bounds: Range<usize>) -> Self {
        Self { older: bounds.start..bounds.start, bounds, newer_len: 0, live_bytes: 0 }
    }

    pub fn front(&self) -> Option<usize> {
        (!self.older.is_empty()).then_some(self.older.start)
    }

    pub fn pop(&mut self, len: usize) {
        debug_assert!(len <= self.older.len(), "a record is never split");
        self.older.start += len;
        if self.older.is_empty() {
            self.older = self.bounds.start..self.bounds.start + std::mem::take(&mut self.newer_len);
        }
    }

    /// Reserves `len` bytes at the back, and returns their offset, or `None` if they do not fit.
    pub fn push(&mut self, len: usize) -> Option<usize> {
        let wrapped_end = self.bounds.start + self.newer_len;
        debug_assert!(wrapped_end <= self.older.start && self.older.end <= self.bounds.end);
        if self.newer_len == 0 && self.older.end + len <= self.bounds.end {
            self.older.end += len;
            Some(self.older.end - len)
        } else if wrapped_end + len <= self.older.start {
            self.newer_len += len;
            Some(wrapped_end)
        } else {
            None
        }
    }
}
