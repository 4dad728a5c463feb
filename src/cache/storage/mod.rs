mod fifo;
mod index;
mod ring;

pub use fifo::{CacheEntry, EXPENDABLE, Fifo, MAX_BUDGET, MIN_BUDGET, Metadata, Slot};
