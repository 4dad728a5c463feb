//! Visitors are told apart by a salted hash of their address and user agent. Each salt is used for
//! one day and later destroyed.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{Mutex, MutexGuard, PoisonError},
};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use uuid::Uuid;

use crate::link::Moment;

/// The salts, by day. If a day's stored salt is unavailable, a random one is used, so a visitor may
/// be counted twice.
#[derive(Default)]
pub struct Salts(Mutex<BTreeMap<i64, Hmac<Sha256>>>);

impl Salts {
    pub fn set(&self, day: i64, salt: &[u8]) {
        self.lock().insert(day, keyed(salt));
    }

    /// Drops the salts from before yesterday. Yesterday's is kept for the clicks that were still
    /// queued at midnight.
    pub fn forget_old(&self, now: Moment) {
        self.lock().retain(|&day, _| day >= now.day() - 1);
    }

    /// The salt of the day that `at` is in.
    pub fn at(&self, at: Moment) -> Salt {
        Salt(
            self.lock()
                .entry(at.day())
                .or_insert_with(|| keyed(&rand::random::<[u8; 32]>()))
                .clone(),
        )
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<i64, Hmac<Sha256>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Salt(Hmac<Sha256>);

impl Salt {
    /// `scope` keeps the hashes of two databases apart.
    pub fn visitor_hash(&self, client: Option<IpAddr>, user_agent: &[u8], scope: Uuid) -> [u8; 16] {
        let mut mac = self.0.clone();
        match client {
            Some(IpAddr::V4(address)) => mac.update(&address.octets()),
            Some(IpAddr::V6(address)) => mac.update(&address.octets()),
            None => {}
        }
        for part in [&[0], user_agent, &[0], scope.as_bytes()] {
            mac.update(part);
        }
        let digest = mac.finalize().into_bytes();
        std::array::from_fn(|at| digest[at])
    }
}

fn keyed(salt: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(salt).expect("HMAC takes a key of any length")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_the_known_values_and_change_with_the_day() {
        let (salts, scope) =
            (Salts::default(), "22222222-2222-4222-8222-222222222222".parse().unwrap());
        salts.set(0, &Vec::from_iter(0..32));
        for (address, user_agent, expected) in [
            ("203.0.113.7", "Mozilla/5.0", 0x8ce106f3f891dbf71ed7d66840beae88),
            ("2001:db8::1", "Mozilla/5.0", 0xa62f36f0655a2aa5244f21f756378171),
            ("", "", 0x74818b0ac4dcca323e2386a2dd2b3255),
        ] {
            let hash = |at| {
                u128::from_be_bytes(salts.at(Moment(at)).visitor_hash(
                    address.parse().ok(),
                    user_agent.as_bytes(),
                    scope,
                ))
            };
            assert_eq!(hash(86_399_999_999), expected);
            assert_ne!(hash(86_400_000_000), expected);
        }
    }
}
