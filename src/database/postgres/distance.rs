//! How far away a server is, by the pings that it has answered lately.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;

/// What is assumed of a server that has not answered lately.
const FURTHEST_EXPECTED: Duration = Duration::from_millis(400);
/// A longer round trip counts as this, so that every promise about time has a limit.
const FURTHEST: Duration = Duration::from_secs(1);
/// From here on, work that takes many round trips is done in another way, or left to a nearer replica.
const FAR: Duration = Duration::from_millis(20);
const PINGS_LAST: Duration = Duration::from_secs(10);
const MAX_PINGS: usize = 64;

/// The time that a statement takes to reach the server and its answer to return.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RoundTrip(pub Duration);

impl RoundTrip {
    /// What is added to a time limit: the round trip itself, and two more in which TCP can notice a
    /// lost packet and send it again. It is zero beside the server.
    pub fn allowance(self) -> Duration {
        Duration::from_millis(3 * self.0.as_millis() as u64 / 10 * 10)
    }

    /// What is added to the time limit of a large message. With one packet in a hundred lost, TCP
    /// carries about 16 KiB in a round trip. This allows twice as long, and a line as slow as 32 KiB a second.
    pub fn to_carry(self, bytes: usize) -> Duration {
        let each = if self.is_far() { self.0.max(Duration::from_millis(250)) } else { self.0 };
        each * u32::try_from(bytes / (8 << 10)).unwrap_or(u32::MAX)
    }

    pub fn is_far(self) -> bool {
        self.0 >= FAR
    }
}

pub(super) struct Ping {
    pub took: Duration,
    pub answered_at: Instant,
    /// What the server's clock said, some time before `answered_at`.
    pub server_time: Timestamp,
}

#[derive(Default)]
pub(super) struct Distance(Mutex<VecDeque<Ping>>);

impl Distance {
    pub fn record(&self, ping: Ping) {
        let mut pings = self.pings();
        pings.retain(|it| ping.answered_at - it.answered_at < PINGS_LAST);
        pings.truncate(MAX_PINGS);
        pings.push_front(ping);
    }

    /// The quickest of the pings, since a slow one may only show that either machine was busy.
    pub fn round_trip(&self) -> RoundTrip {
        RoundTrip(self.pings().iter().map(|it| it.took).min().unwrap_or_default().min(FURTHEST))
    }

    /// The round trip that a new connection has to allow for. After a silence, the route may be another.
    pub fn round_trip_to_expect(&self, now: Instant) -> Duration {
        let is_known = self.pings().front().is_some_and(|it| now - it.answered_at < PINGS_LAST);
        let least = if is_known { Duration::ZERO } else { FURTHEST_EXPECTED };
        self.round_trip().0.max(least)
    }

    /// The server's clock at the instant `at`. It is behind by about half a round trip.
    pub fn server_time(&self, at: Instant) -> Option<Timestamp> {
        let by_ping = |it: &Ping| it.server_time.checked_add(at - it.answered_at).ok();
        self.pings().iter().filter_map(by_ping).max()
    }

    fn pings(&self) -> MutexGuard<'_, VecDeque<Ping>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_ping_counts_only_once_the_quick_ones_are_old() {
        let (distance, start) = (Distance::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let ping = |second, millis| {
            let took = Duration::from_millis(millis);
            distance.record(Ping { took, answered_at: at(second), server_time: Timestamp::MIN });
            distance.round_trip().allowance().as_millis()
        };
        assert_eq!(distance.round_trip_to_expect(start), FURTHEST_EXPECTED);
        assert_eq!([ping(0, 2), ping(9, 300), ping(10, 350), ping(30, 9000)], [0, 0, 900, 3000]);
        ping(31, 1);
        let expected = [40, 41].map(|it| distance.round_trip_to_expect(at(it)).as_millis());
        assert_eq!(expected, [1, 400]);
    }
}
