use std::cell::{Cell, RefCell};

/// A worker's pool of large buffers, which connections borrow while they are busy or pipelining. It
/// also limits the memory that oversized responses hold.
#[derive(Default)]
pub(super) struct Buffers {
    spare: RefCell<Vec<Vec<u8>>>,
    /// The total size of the responses over `MAX_POOLED_BYTES` that clients are still reading.
    large_bytes: Cell<usize>,
}

impl Buffers {
    pub const BYTES: usize = 16 << 10;
    /// A returned buffer is freed if the pool already has this many, or if it has grown beyond
    /// `MAX_POOLED_BYTES`.
    const MAX_POOLED: usize = 128;
    const MAX_POOLED_BYTES: usize = 128 << 10;
    const MAX_LARGE_BYTES: usize = 256 << 20;

    /// Accounts for a response of `len` bytes until [`release`](Self::release) is called. Returns
    /// false if it is oversized and slow readers already hold too much memory.
    pub fn hold(&self, len: usize) -> bool {
        let fits = len <= Self::MAX_POOLED_BYTES || self.large_bytes.get() < Self::MAX_LARGE_BYTES;
        if fits && len > Self::MAX_POOLED_BYTES {
            self.large_bytes.update(|bytes| bytes + len);
        }
        fits
    }

    pub fn release(&self, len: usize) {
        if len > Self::MAX_POOLED_BYTES {
            self.large_bytes.update(|bytes| bytes - len);
        }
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
