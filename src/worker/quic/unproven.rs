//! Counts the handshakes of clients whose address may be forged.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A handshake that ends unfinished has cost as much as any other, so it counts for this much
/// longer. Otherwise a flood could close each one at once, and never reach the limit.
const ABANDONED_COUNTS_FOR: Duration = Duration::from_secs(1);

pub(super) struct Unproven {
    limit: usize,
    open: usize,
    /// When each abandoned handshake stops counting, the earliest first.
    abandoned: VecDeque<Instant>,
}

impl Unproven {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: 0, abandoned: VecDeque::new() }
    }

    /// Returns false at the limit. Otherwise the handshake counts until it is proven or abandoned.
    pub fn admit(&mut self, now: Instant) -> bool {
        while self.abandoned.pop_front_if(|until| *until <= now).is_some() {}
        let has_room = self.open + self.abandoned.len() < self.limit;
        self.open += usize::from(has_room);
        has_room
    }

    pub fn prove(&mut self) {
        self.open -= 1;
    }

    pub fn abandon(&mut self, now: Instant) {
        self.open -= 1;
        self.abandoned.push_back(now + ABANDONED_COUNTS_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proven_handshake_frees_its_place_at_once_and_an_abandoned_one_later() {
        let (mut unproven, now) = (Unproven::new(1), Instant::now());
        assert_eq!([unproven.admit(now), unproven.admit(now)], [true, false]);
        unproven.prove();
        assert!(unproven.admit(now));
        unproven.abandon(now);
        assert_eq!(
            [unproven.admit(now), unproven.admit(now + ABANDONED_COUNTS_FOR)],
            [false, true]
        );
    }
}
