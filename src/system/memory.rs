//! Huge pages and prefetching, for tables so large that CPU cache misses dominate a lookup's time.

use std::io;

use memmap2::{Advice, MmapMut};

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
const CACHE_LINE_BYTES: usize = 64;

/// The two CPU cache misses of a lookup, in order: the index's slot, then the record that it points
/// to. Prefetching the record has to read the slot, so the slot should be prefetched first.
#[derive(Debug, Clone, Copy)]
pub enum Prefetch {
    Slot,
    Record,
}

/// Maps at least `len` zeroed bytes, which become resident only once touched. Large mappings ask
/// for huge pages, which save most TLB misses.
pub fn allocate(len: usize) -> io::Result<MmapMut> {
    if len < HUGE_PAGE_BYTES {
        return MmapMut::map_anon(len);
    }
    let memory = MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE_BYTES))?;
    _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Prefetches all the cache lines that a typical record spans.
pub fn prefetch_record(record: &[u8]) {
    (0..3).for_each(|line| prefetch(record, line * CACHE_LINE_BYTES));
}

/// Starts loading an item's cache line. Unlike a read, this does not wait for the line to arrive.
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

/// Returns freed memory to the kernel. glibc would keep what lies below any block that is still in use.
pub fn release_freed() {
    // SAFETY: it takes no pointer, and may be called from any thread.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Fixes glibc's limits on the freed memory that it keeps, for the whole process. Each large block
/// that is freed would raise them otherwise, until a thread keeps up to 64 MiB at the end of its
/// heap, where [`release_freed`] does not reach.
pub fn keep_little_freed() {
    #[cfg(target_env = "gnu")]
    for (limit, bytes) in [(libc::M_TRIM_THRESHOLD, 512 << 10), (libc::M_MMAP_THRESHOLD, 4 << 20)] {
        // SAFETY: it takes no pointer, and it locks the allocator while it sets the limit.
        #[expect(unsafe_code)]
        unsafe {
            libc::mallopt(limit, bytes)
        };
    }
}
