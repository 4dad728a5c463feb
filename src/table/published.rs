//! Shares the host table between threads. Writers replace the whole table atomically, and a reader
//! never has to free an old one.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, Cache};

use super::HostTable;

#[derive(Debug)]
pub struct Published {
    current: Arc<ArcSwap<HostTable>>,
    /// Replaced tables, kept until no reader holds them. This lock also serialises writers.
    retired: Mutex<Vec<Arc<HostTable>>>,
}

impl Published {
    pub fn new(table: HostTable) -> Self {
        Self { current: Arc::new(ArcSwap::from_pointee(table)), retired: Mutex::default() }
    }

    pub fn reader(&self) -> TableReader {
        TableReader(Cache::new(Arc::clone(&self.current)))
    }

    pub fn load(&self) -> Arc<HostTable> {
        self.current.load_full()
    }

    pub fn update(&self, change: impl FnOnce(&mut HostTable)) {
        let mut retired = self.retired.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = HostTable::clone(&self.current.load());
        change(&mut next);
        retired.push(self.current.swap(Arc::new(next)));
    }

    /// Frees, on the calling thread, the replaced tables that no reader holds. Returns true if some
    /// are still held.
    pub fn reclaim(&self) -> bool {
        let mut retired = self.retired.lock().unwrap_or_else(PoisonError::into_inner);
        let unused: Vec<_> =
            retired.extract_if(.., |table| Arc::strong_count(table) == 1).collect();
        let still_held = !retired.is_empty();
        drop(retired);
        drop(unused);
        still_held
    }
}

/// One thread's view of the table.
pub struct TableReader(Cache<Arc<ArcSwap<HostTable>>, Arc<HostTable>>);

impl TableReader {
    /// One atomic load, unless the table has changed.
    pub fn current(&mut self) -> &HostTable {
        self.0.load()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_never_the_one_to_free_a_table() {
        let published = Published::new(HostTable::default());
        let mut reader = published.reader();
        let old = Arc::downgrade(&published.load());
        published.update(|_| {});
        assert!(published.reclaim());
        reader.current();
        assert!(old.upgrade().is_some());
        assert!(!published.reclaim());
        assert!(old.upgrade().is_none());
    }
}
