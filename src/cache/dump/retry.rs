//! When to try again to write a dump, or to load the shared tier anew.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The pauses double, since each attempt is costly. On a full disk, it briefly takes the room that clicks need.
#[derive(Default)]
pub struct Retry {
    pause: Duration,
    not_before: Option<Instant>,
}

impl Retry {
    /// Whether it is time for an attempt. If so, the next one has to wait longer.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        let is_due = self.not_before.is_none_or(|at| now >= at);
        if is_due {
            self.not_before = Some(now + self.next_pause());
        }
        is_due
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.pause
    }
}
