//! Key exchanges that take their X25519 key from a stock, so that no visitor waits while it is made.
//!
//! Each key is used once, as usual. Each thread has its own stock, and one that has none left makes
//! the key during the handshake.

use std::cell::RefCell;

use rustls::{
    Error, NamedGroup, PeerMisbehaved, ProtocolVersion,
    crypto::{
        ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup,
        aws_lc_rs::kx_group::{MLKEM768, X25519, X25519MLKEM768},
    },
    ffdhe_groups::FfdheGroup,
};

/// A worker restocks twenty times a second, so this serves 5,000 handshakes a second.
const STOCK: usize = 256;
const X25519_SHARE_BYTES: usize = 32;

thread_local! {
    static KEYS: RefCell<Vec<Box<dyn ActiveKeyExchange>>> = const { RefCell::new(Vec::new()) };
}

pub fn are_short() -> bool {
    KEYS.with_borrow(Vec::len) < STOCK
}

/// Returns whether that worked.
pub fn make_one() -> bool {
    X25519.start().map(|key| KEYS.with_borrow_mut(|keys| keys.push(key))).is_ok()
}

/// The server's side of `group`, with keys from the stock if it has a use for them.
pub(super) fn in_place_of(group: &'static dyn SupportedKxGroup) -> &'static dyn SupportedKxGroup {
    match group.name() {
        NamedGroup::X25519 => &Classical,
        NamedGroup::X25519MLKEM768 => &Hybrid,
        _ => group,
    }
}

#[derive(Debug)]
struct Classical;

impl SupportedKxGroup for Classical {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        KEYS.with_borrow_mut(Vec::pop).map_or_else(|| X25519.start(), Ok)
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

/// rustls does not let the halves of its own hybrid be replaced. In both shares and in the secret,
/// ML-KEM's part comes first and X25519's follows.
#[derive(Debug)]
struct Hybrid;

impl SupportedKxGroup for Hybrid {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        X25519MLKEM768.start()
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let (first, second) = share
            .split_last_chunk::<X25519_SHARE_BYTES>()
            .ok_or(PeerMisbehaved::InvalidKeyShare)?;
        let (first, second) =
            (MLKEM768.start_and_complete(first)?, Classical.start_and_complete(second)?);
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [first.pub_key, second.pub_key].concat(),
            secret: [first.secret.secret_bytes(), second.secret.secret_bytes()].concat().into(),
        })
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        X25519MLKEM768.usable_for_version(version)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_client_gets_the_same_secret_and_never_the_same_key_with_a_stock_or_without() {
        for group in [X25519, X25519MLKEM768] {
            assert!((0..3).all(|_| make_one()));
            let mut keys = HashSet::new();
            for _ in 0..6 {
                let client = group.start().unwrap();
                let server = in_place_of(group).start_and_complete(client.pub_key()).unwrap();
                let secret = client.complete(&server.pub_key).unwrap();
                assert_eq!(secret.secret_bytes(), server.secret.secret_bytes());
                assert!(keys.insert(*server.pub_key.last_chunk::<X25519_SHARE_BYTES>().unwrap()));
            }
            assert_eq!(KEYS.with_borrow(Vec::len), 0);
        }
    }

    #[test]
    fn a_hybrid_share_of_the_wrong_length_is_refused() {
        let share = X25519MLKEM768.start().unwrap().pub_key().to_vec();
        for wrong in [&[][..], &share[..32], &share[1..], &[&share[..], &[9]].concat()] {
            assert!(Hybrid.start_and_complete(wrong).is_err());
        }
    }
}
