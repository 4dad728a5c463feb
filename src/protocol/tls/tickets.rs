//! The keys that session tickets are sealed with, and their rotation.
//!
//! Time is cut into periods, and each period has a random key. No key is derived from another, so
//! once a key is deleted, its tickets cannot be opened by anyone.

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::server::ProducesTickets;
use serde::{Deserialize, Serialize};

use crate::link::Moment;

const PERIOD_SECONDS: u32 = 6 * 3600;
const TAG_LEN: usize = 16;
/// A key still opens tickets for this many periods after its own.
const PERIODS_KEPT: u32 = 2;
pub(super) const LIFETIME_SECONDS: u32 = PERIODS_KEPT * PERIOD_SECONDS;
/// A ticket is tried with every key of its period. Beyond this many, the least preferred are dropped.
const MAX_KEYS_IN_PERIOD: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketKey {
    /// The number of whole periods since 1970.
    pub period: u32,
    pub secret: [u8; 32],
}

impl TicketKey {
    /// The first period whose key is still needed at `now`.
    pub fn oldest_period(now: Moment) -> u32 {
        period_of(now).saturating_sub(PERIODS_KEPT)
    }
}

fn period_of(now: Moment) -> u32 {
    (now.seconds() / i64::from(PERIOD_SECONDS)).try_into().unwrap_or(0)
}

/// The keys in use. Workers read them without a lock.
#[derive(Default)]
pub struct TicketKeys(ArcSwap<Ring>);

#[derive(Default)]
struct Ring {
    period: u32,
    /// A period has several keys if a replica made its own before it could read the database's. The
    /// first of them seals new tickets.
    keys: Vec<(TicketKey, LessSafeKey)>,
}

impl TicketKeys {
    /// Adds `preferred`, drops the keys that are too old, and makes any that this period and the
    /// next lack. The next period's key is needed early, since replicas' clocks differ a little.
    pub fn update(&self, preferred: &[TicketKey], now: Moment) {
        let period = period_of(now);
        let wanted = TicketKey::oldest_period(now)..=period + 1;
        self.0.rcu(|ring| {
            let mut keys: Vec<TicketKey> = Vec::new();
            for key in preferred.iter().chain(ring.keys.iter().map(|(key, _)| key)) {
                let in_period = keys.iter().filter(|it| it.period == key.period).count();
                if wanted.contains(&key.period)
                    && in_period < MAX_KEYS_IN_PERIOD
                    && !keys.contains(key)
                {
                    keys.push(*key);
                }
            }
            for period in [period, period + 1] {
                if keys.iter().all(|key| key.period != period) {
                    keys.push(TicketKey { period, secret: rand::random() });
                }
            }
            let with_cipher = |key: TicketKey| {
                Some((key, LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.secret).ok()?)))
            };
            Arc::new(Ring { period, keys: keys.into_iter().filter_map(with_cipher).collect() })
        });
    }

    /// Every key, the preferred ones first.
    pub fn list(&self) -> Vec<TicketKey> {
        self.0.load().keys.iter().map(|(key, _)| *key).collect()
    }
}

/// A ticket is its key's period, a nonce, and the session sealed by AES-256-GCM.
impl ProducesTickets for TicketKeys {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let (ring, nonce) = (self.0.load(), rand::random::<[u8; NONCE_LEN]>());
        let (_, cipher) = ring.keys.iter().find(|(key, _)| key.period == ring.period)?;
        let mut ticket = [&ring.period.to_be_bytes()[..], &nonce, session, &[0; TAG_LEN]].concat();
        let (sealed, tag) = ticket[size_of::<u32>() + NONCE_LEN..].split_at_mut(session.len());
        let nonce = Nonce::assume_unique_for_key(nonce);
        tag.copy_from_slice(
            cipher.seal_in_place_separate_tag(nonce, Aad::empty(), sealed).ok()?.as_ref(),
        );
        Some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (period, rest) = ticket.split_first_chunk()?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        let (ring, period) = (self.0.load(), u32::from_be_bytes(*period));
        ring.keys.iter().filter(|(key, _)| key.period == period).find_map(|(_, cipher)| {
            let (mut session, nonce) = (sealed.to_vec(), Nonce::assume_unique_for_key(*nonce));
            let len = cipher.open_in_place(nonce, Aad::empty(), &mut session).ok()?.len();
            session.truncate(len);
            Some(session)
        })
    }
}

/// Shows no secret.
impl fmt::Debug for TicketKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("TicketKeys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(hour: i64) -> Moment {
        Moment((500_004 + hour) * 3_600_000_000)
    }

    fn started_at(now: Moment) -> TicketKeys {
        let keys = TicketKeys::default();
        keys.update(&[], now);
        keys
    }

    #[test]
    fn a_ticket_opens_for_its_whole_lifetime_and_then_its_key_is_gone() {
        let keys = started_at(hour(5));
        let (ticket, first) = (keys.encrypt(b"session").unwrap(), keys.list()[0]);
        keys.update(&[], hour(5 + 12));
        assert_eq!(keys.decrypt(&ticket).unwrap(), b"session");
        assert_ne!(keys.encrypt(b"session").unwrap()[..4], ticket[..4]);
        keys.update(&[first], hour(18));
        assert!(keys.decrypt(&ticket).is_none() && !keys.list().contains(&first));
    }

    #[test]
    fn a_replica_adopts_shared_keys_and_still_opens_its_own_tickets() {
        let [one, other] = [hour(5); 2].map(started_at);
        let own = one.encrypt(b"own").unwrap();
        assert!(other.decrypt(&own).is_none());
        // This replica's clock is already in the next period.
        one.update(&other.list(), hour(6));
        assert_eq!(other.decrypt(&one.encrypt(b"shared").unwrap()).unwrap(), b"shared");
        assert_eq!(one.decrypt(&own).unwrap(), b"own");
    }

    #[test]
    fn a_changed_or_short_ticket_does_not_open() {
        let keys = started_at(hour(0));
        let ticket = keys.encrypt(b"session").unwrap();
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert!(keys.decrypt(&changed).is_none() && keys.decrypt(&ticket[..at]).is_none());
        }
    }
}
