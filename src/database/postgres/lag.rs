//! Remembers which hosts lacked an edit, so that another is tried first.

use std::{
    sync::{Mutex, PoisonError},
    time::Instant,
};

#[derive(Default)]
pub(super) struct Lag(Mutex<Option<Instant>>);

impl Lag {
    pub fn note(&self, is_behind: bool) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = is_behind.then(Instant::now);
    }

    /// When the host was last found to be behind, unless it has caught up since. In this order, hosts
    /// that are all behind take turns.
    pub fn found_at(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
