//! A first-in, first-out queue of records of any size, in a fixed stretch of memory.

use std::ops::Range;

/// Tracks offsets only. A record never wraps: the end of the stretch is skipped instead.
#[derive(Debug)]
pub(super) struct Ring {
    pub bounds: Range<usize>,
    /// The oldest records.
    older: Range<usize>,
    /// Newer ones that have wrapped round to the start.
    newer_len: usize,
    /// Removed records keep their place until they reach the front; these are the others.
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
        self.older.start += len;
        if self.older.is_empty() {
            self.older = self.bounds.start..self.bounds.start + std::mem::take(&mut self.newer_len);
        }
    }

    /// Where a record of this length goes, if there is room.
    pub fn push(&mut self, len: usize) -> Option<usize> {
        let wrapped_end = self.bounds.start + self.newer_len;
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
