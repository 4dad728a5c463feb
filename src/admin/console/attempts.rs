//! Limits how many wrong keys an address may try.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::{Mutex, PoisonError},
};

use crate::link::Moment;

const WRONG_KEYS_PER_MINUTE: u8 = 10;
/// Once this many addresses have tried within a minute, all further ones share one count.
const MAX_ADDRESSES: usize = 10_000;

/// The current minute, and each address's attempts in it.
#[derive(Default)]
pub(super) struct Attempts(Mutex<(i64, HashMap<Option<IpAddr>, u8>)>);

impl Attempts {
    /// Counts an attempt before it is checked, so that simultaneous ones count too. Returns false if
    /// the address has none left.
    pub fn take(&self, address: IpAddr, now: Moment) -> bool {
        self.with_count(address, now, |count| {
            let has_any_left = *count < WRONG_KEYS_PER_MINUTE;
            *count += u8::from(has_any_left);
            has_any_left
        })
    }

    /// The key was right.
    pub fn give_back(&self, address: IpAddr, now: Moment) {
        self.with_count(address, now, |count| *count = count.saturating_sub(1));
    }

    fn with_count<T>(&self, address: IpAddr, now: Moment, change: impl FnOnce(&mut u8) -> T) -> T {
        let (minute, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(minute, now.seconds() / 60) != *minute {
            counts.clear();
        }
        let network = match address.to_canonical() {
            IpAddr::V6(it) => Ipv6Addr::from_bits(it.to_bits() >> 64 << 64).into(),
            v4 => v4,
        };
        let has_room = counts.len() < MAX_ADDRESSES || counts.contains_key(&Some(network));
        change(counts.entry(has_room.then_some(network)).or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wrong_keys_count_for_one_network_and_one_minute() {
        let (attempts, now) = (Attempts::default(), Moment::from_seconds(600));
        let address = |text: &str| text.parse::<IpAddr>().unwrap();
        for _ in 0..50 {
            assert!(attempts.take(address("2001:db8::1"), now));
            attempts.give_back(address("2001:db8::1"), now);
        }
        let allowed = (0..50).filter(|n| attempts.take(address(&format!("2001:db8::{n}")), now));
        assert_eq!(allowed.count(), 10);
        assert!(attempts.take(address("2001:db8:1::1"), now));
        assert!(attempts.take(address("2001:db8::1"), Moment::from_seconds(660)));
    }
}
