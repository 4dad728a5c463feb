use std::cell::RefCell;

/// A worker's pool of large buffers, which connections borrow while they are busy or pipelining.
#[derive(Default)]
pub(super) struct Buffers {
    spare: RefCell<Vec<Vec<u8>>>,
}

impl Buffers {
    pub const BYTES: usize = 16 << 10;
    /// A returned buffer is freed if the pool already has this many, or if it has grown beyond
    /// `MAX_POOLED_BYTES`.
    const MAX_POOLED: usize = 128;
    const MAX_POOLED_BYTES: usize = 128 << 10;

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
