use std::cell::{Cell, RefCell};

/// A worker's pool of large buffers, which connections borrow while they are busy or pipelining. It
/// also limits the memory that slow clients hold.
#[derive(Default)]
pub(super) struct Buffers {
    spare: RefCell<Vec<Vec<u8>>>,
    /// The total of every amount over `MAX_POOLED_BYTES` that a connection is holding.
    large_bytes: Cell<usize>,
}

impl Buffers {
    pub const BYTES: usize = 16 << 10;
    /// A returned buffer is freed if the pool already has this many, or if it has grown beyond
    /// `MAX_POOLED_BYTES`.
    const MAX_POOLED: usize = 128;
    const MAX_POOLED_BYTES: usize = 128 << 10;
    const MAX_LARGE_BYTES: usize = 256 << 20;

    /// Accounts for `len` bytes until the result is dropped. Returns `None` if that is an oversized
    /// amount, and slow clients already hold too much memory.
    pub fn hold(&self, len: usize) -> Option<Held<'_>> {
        let bytes = if len > Self::MAX_POOLED_BYTES { len } else { 0 };
        if bytes > 0 && self.large_bytes.get() >= Self::MAX_LARGE_BYTES {
            return None;
        }
        self.large_bytes.update(|total| total + bytes);
        Some(Held { total: &self.large_bytes, bytes })
    }

    pub fn borrow(&self) -> Vec<u8> {
        self.spare.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(Self::BYTES))
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        let mut spare = self.spare.borrow_mut();
        if spare.len() < Self::MAX_POOLED && buffer.capacity() <= Self::MAX_POOLED_BYTES {
            buffer.clear();
            spare.push(buffer);
        }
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
