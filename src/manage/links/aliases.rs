//! Random aliases.

use std::collections::HashSet;

use uuid::Uuid;

use crate::{
    database::{Transaction, native::history},
    manage::Error,
};

/// Lower case only, without the easily confused 0, o, 1, i and l.
const ALPHABET: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
const LEN: usize = 8;
const CHECKED_AT_ONCE: usize = 10_000;

/// Distinct paths that are free on a domain. None has been any link's before, since people may
/// still have the old link.
pub async fn random_paths(
    transaction: &Transaction<'_>,
    domain: Uuid,
    count: usize,
) -> Result<impl Iterator<Item = String> + use<>, Error> {
    let mut found = HashSet::new();
    while found.len() < count {
        let drawn =
            Vec::from_iter((found.len()..count).take(CHECKED_AT_ONCE).map(|_| random_alias()));
        found.extend(history::unused(transaction, domain, &drawn).await?);
    }
    Ok(found.into_iter().map(|alias| format!("/{alias}")))
}

fn random_alias() -> String {
    (0..LEN).map(|_| char::from(ALPHABET[rand::random_range(..ALPHABET.len())])).collect()
}
