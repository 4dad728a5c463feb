use std::cell::RefCell;

/// Large buffers that connections borrow while they are busy. An idle connection holds none.
#[derive(Default)]
pub(super) struct Buffers(RefCell<Vec<Vec<u8>>>);

impl Buffers {
    const BYTES: usize = 16 << 10;
    /// Past this many, or this large, a returned buffer is freed.
    const KEPT: usize = 128;
    const KEPT_BYTES: usize = 128 << 10;

    pub fn borrow(&self) -> Vec<u8> {
        self.0.borrow_mut().pop().unwrap_or_else(|| Vec::with_capacity(Self::BYTES))
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        let mut spare = self.0.borrow_mut();
        if spare.len() < Self::KEPT && buffer.capacity() <= Self::KEPT_BYTES {
            buffer.clear();
            spare.push(buffer);
        }
    }
}
