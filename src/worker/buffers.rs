use std::cell::{Cell, RefCell};

/// Large buffers that connections borrow while they are busy or pipeline, and the bound on larger ones.
#[derive(Default)]
pub(super) struct Buffers {
    spare: RefCell<Vec<Vec<u8>>>,
    /// Of answers too large for a kept buffer, while their clients read them.
    large_bytes: Cell<usize>,
}

impl Buffers {
    pub const BYTES: usize = 16 << 10;
    /// Past this many, or this large, a returned buffer is freed.
    const KEPT: usize = 128;
    const KEPT_BYTES: usize = 128 << 10;
    const MAX_LARGE_BYTES: usize = 256 << 20;

    /// Counts an answer until [`release`](Self::release). False if slow readers hold too much already.
    pub fn hold(&self, len: usize) -> bool {
        let has_room = len <= Self::KEPT_BYTES || self.large_bytes.get() < Self::MAX_LARGE_BYTES;
        if has_room && len > Self::KEPT_BYTES {
            self.large_bytes.update(|bytes| bytes + len);
        }
        has_room
    }

    pub fn release(&self, len: usize) {
        if len > Self::KEPT_BYTES {
            self.large_bytes.update(|bytes| bytes - len);
        }
    }

    pub fn borrow(&self) -> Vec<u8> {
        self.spare.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(Self::BYTES))
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        let mut spare = self.spare.borrow_mut();
        if spare.len() < Self::KEPT && buffer.capacity() <= Self::KEPT_BYTES {
            buffer.clear();
            spare.push(buffer);
        }
    }
}
