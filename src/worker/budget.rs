use std::cell::Cell;

/// Limits the memory that a worker's slow clients hold together.
pub(super) struct Budget {
    limit: usize,
    /// The total of every amount over `SMALL_BYTES` that a connection is holding.
    large_bytes: Cell<usize>,
}

impl Budget {
    /// A connection may always hold this much.
    const SMALL_BYTES: usize = 128 << 10;

    pub fn new(limit: usize) -> Self {
        Self { limit, large_bytes: Cell::new(0) }
    }

    /// Accounts for `len` bytes until the result is dropped. Returns `None` if that is a large
    /// amount, and the budget is used up.
    pub fn hold(&self, len: usize) -> Option<Held<'_>> {
        let bytes = if len > Self::SMALL_BYTES { len } else { 0 };
        if bytes > 0 && self.large_bytes.get() >= self.limit {
            return None;
        }
        self.large_bytes.update(|total| total + bytes);
        Some(Held { total: &self.large_bytes, bytes })
    }
}

pub(super) struct Held<'a> {
    total: &'a Cell<usize>,
    bytes: usize,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.total.update(|total| total - self.bytes);
    }
}
