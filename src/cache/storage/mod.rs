mod fifo;
mod index;
mod ring;

pub use fifo::{BULKY, CacheEntry, EXPENDABLE, Fifo, MAX_BUDGET, MIN_BUDGET, Metadata, Slot};
