//! Lets a long call share its thread with the others.

use std::time::{Duration, Instant};

const LONGEST_RUN: Duration = Duration::from_millis(5);

/// When the call last let the others run.
pub struct Pace(Instant);

impl Default for Pace {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Pace {
    /// To be called after each item. Items differ too much in cost for a count of them to do.
    pub async fn keep(&mut self) {
        if self.0.elapsed() >= LONGEST_RUN {
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
    }
}
