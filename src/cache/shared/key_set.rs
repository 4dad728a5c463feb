//! A set of keys that takes little memory, since it holds only their hashes. If two keys share a hash,
//! the one that is not in the set costs a needless lookup.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use hashbrown::HashSet;

use crate::link::StoredKey;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Debug)]
pub struct KeySet(HashSet<u64>);

impl KeySet {
    pub fn any_has<'a>(mut sets: impl Iterator<Item = &'a Self>, key: &[u8]) -> bool {
        let hash = HASHER.hash_one(key);
        sets.any(|set| set.0.contains(&hash))
    }
}

impl<'a> FromIterator<&'a StoredKey> for KeySet {
    fn from_iter<I: IntoIterator<Item = &'a StoredKey>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| HASHER.hash_one(key.as_bytes())).collect())
    }
}
