use std::{cell::Cell, time::Instant};

use crate::link::Moment;

/// Derives the wall clock from the monotonic one, so that a request reads only the latter.
pub(super) struct Clock(Cell<(Instant, Moment)>);

impl Clock {
    pub fn new() -> Self {
        Self(Cell::new(read_both_clocks()))
    }

    /// Reads both clocks again, to follow any step of the wall clock. Returns the monotonic time.
    pub fn resynchronise(&self) -> Instant {
        self.0.set(read_both_clocks());
        self.0.get().0
    }

    pub fn wall(&self, at: Instant) -> Moment {
        let (instant, moment) = self.0.get();
        moment + at.saturating_duration_since(instant)
    }
}

fn read_both_clocks() -> (Instant, Moment) {
    (Instant::now(), Moment::now())
}
