//! Memory for tables so large that a lookup's time is its waits for them.

use std::io;

use memmap2::{Advice, MmapMut};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
const CACHE_LINE_BYTES: usize = 64;

/// The two waits of a lookup, in order. Asking for the record reads the index's slot.
#[derive(Debug, Clone, Copy)]
pub enum Prefetch {
    Slot,
    Record,
}

/// At least `len` zeroed bytes, resident only once touched. Huge pages spare each wait a walk
/// through the page tables.
pub fn allocate(len: usize) -> io::Result<MmapMut> {
    if len < HUGE_PAGE_BYTES {
        return MmapMut::map_anon(len);
    }
    let memory = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE_BYTES))?;
    _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Asks at once for the lines that a typical record spans.
pub fn prefetch_record(record: &[u8]) {
    (0..3).for_each(|line| prefetch(record, line * CACHE_LINE_BYTES));
}

/// Starts loading an item's cache line, and unlike a read does not wait for it.
pub fn prefetch<T: Copy>(items: &[T], at: usize) {
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code)]
    // SAFETY: a prefetch accesses nothing, whatever its address, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(at).cast());
    }

    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(items.get(at).copied());
}
