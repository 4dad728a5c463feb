//! Keeps scanners from overloading the database and the origins. One throttle serves the whole
//! process, and a cache hit never touches it.

use std::{
    hash::BuildHasher,
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::quality::RandomState;

use crate::{http::network_of, link::Moment};

const ADDRESSES: usize = 1 << 16;
/// The low 12 bits of an address's slot are a tag taken from the address's hash. The other bits are
/// the time, in microseconds, at which its token bucket will be full again.
const TAG_BITS: u32 = 12;
const TAG_MASK: u64 = (1 << TAG_BITS) - 1;
const SECOND: u64 = 1_000_000;

/// The parameters of a token bucket whose whole state is one time: when it will be full again. A
/// token is added every `step`, and an empty bucket fills in `period`, both in microseconds.
#[derive(Debug, Clone, Copy)]
struct Rate {
    period: u64,
    step: u64,
}

impl Rate {
    fn new(count: u32, period: u64) -> Self {
        Self { period, step: period.checked_div(count.into()).unwrap_or(u64::MAX) }
    }

    /// Takes one token, and returns the new `full_at`, or `None` if no token is left. A `full_at`
    /// more than two periods ahead means that the clock was set back, and counts as a full bucket.
    fn spend(self, full_at: u64, now: u64) -> Option<u64> {
        let debt =
            Some(full_at.saturating_sub(now)).filter(|&debt| debt <= 2 * self.period).unwrap_or(0);
        Some(debt.saturating_add(self.step))
            .filter(|&debt| debt <= self.period)
            .map(|debt| now + debt)
    }
}

#[derive(Debug)]
pub struct Throttle {
    /// One bucket of not-founds for each address. Addresses that share a slot replace each other,
    /// so a collision resets a count, and does not charge it to another address.
    addresses: Box<[AtomicU64]>,
    /// The one bucket of lookups that all addresses over the not-found limit share.
    allowance: AtomicU64,
    not_founds: Rate,
    lookups: Rate,
    hasher: RandomState,
}

impl Throttle {
    pub fn new(not_founds_per_minute: u32, shared_lookups_per_second: u32) -> Self {
        Self {
            addresses: (0..ADDRESSES).map(|_| AtomicU64::new(0)).collect(),
            allowance: AtomicU64::new(0),
            not_founds: Rate::new(not_founds_per_minute, 60 * SECOND),
            lookups: Rate::new(shared_lookups_per_second, SECOND),
            hasher: RandomState::default(),
        }
    }

    pub fn count_not_found(&self, client: IpAddr, now: Moment) {
        let (slot, tag) = self.slot(client);
        _ = slot.fetch_update(Relaxed, Relaxed, |slot_value| {
            Some(self.spend(slot_value, tag, now)? << TAG_BITS | tag)
        });
    }

    /// Whether this client's cache miss may cause a lookup. For a client over the not-found limit,
    /// this takes a token from the shared allowance.
    pub fn admits(&self, client: IpAddr, now: Moment) -> bool {
        let (slot, tag) = self.slot(client);
        let from_allowance = |full_at| self.lookups.spend(full_at, now.0 as u64);
        self.spend(slot.load(Relaxed), tag, now).is_some()
            || self.allowance.fetch_update(Relaxed, Relaxed, from_allowance).is_ok()
    }

    fn spend(&self, slot_value: u64, tag: u64, now: Moment) -> Option<u64> {
        self.not_founds.spend(
            if slot_value & TAG_MASK == tag { slot_value >> TAG_BITS } else { 0 },
            now.0 as u64,
        )
    }

    fn slot(&self, client: IpAddr) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one(network_of(client).to_bits());
        (&self.addresses[(hash >> TAG_BITS) as usize % ADDRESSES], hash & TAG_MASK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scanners_share_one_allowance_and_others_are_untouched() {
        let (throttle, now) = (Throttle::new(60, 100), Moment(1_900_000_000_000_000));
        let admitted = |client: &str, now| {
            (0..500).filter(|_| throttle.admits(client.parse().unwrap(), now)).count()
        };
        for client in ["203.0.113.7", "2001:db8::1"] {
            (0..59).for_each(|_| throttle.count_not_found(client.parse().unwrap(), now));
            assert_eq!(admitted(client, now), 500);
            throttle.count_not_found(client.parse().unwrap(), now);
        }
        assert_eq!(admitted("2001:db8::ffff", now), 100);
        assert_eq!(admitted("2001:db8::1", now), 0);
        assert_eq!(admitted("2001:db8:0:1::1", now), 500);
        assert_eq!(admitted("2001:db8::1", Moment(now.0 + 100_000)), 10);
        assert_eq!(admitted("2001:db8::1", Moment(now.0 + 1_000_000)), 500);
    }
}
