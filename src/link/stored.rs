//! A link in the database, in the form that every tier keeps it.

use std::sync::Arc;

use uuid::Uuid;

use super::Snapshot;

/// Names the packed form. Raise it whenever an older reader would miss a control, or a newer one
/// would take a missing field for a control that is off.
pub const PAYLOAD_VERSION: u32 = 1;
/// The longest path key that the database's index takes.
pub const MAX_KEY_BYTES: usize = 2000;

/// A domain's id followed by a path's key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoredKey(Arc<[u8]>);

impl StoredKey {
    pub fn new(domain: Uuid, key: &[u8]) -> Self {
        Self([domain.as_bytes(), key].concat().into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn parts(&self) -> Option<(Uuid, &str)> {
        let (domain, key) = self.0.split_first_chunk()?;
        Some((Uuid::from_bytes(*domain), std::str::from_utf8(key).ok()?))
    }
}

impl std::borrow::Borrow<[u8]> for StoredKey {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// Packed, this is a payload. The payload of a key that has no link is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredLink<'a> {
    pub id: Uuid,
    /// It forwards its path and no other link lies below it, so deeper paths need no lookup.
    pub covers_subtree: bool,
    pub snapshot: Snapshot<'a>,
}

impl<'a> StoredLink<'a> {
    pub fn pack(&self) -> Vec<u8> {
        let mut payload = [&self.id.as_bytes()[..], &[self.covers_subtree.into()]].concat();
        self.snapshot.pack(&mut payload);
        payload
    }

    pub fn unpack(payload: &'a [u8]) -> Option<Self> {
        let (id, rest) = payload.split_first_chunk()?;
        let (&covers_subtree, snapshot) = rest.split_first()?;
        Some(Self {
            id: Uuid::from_bytes(*id),
            covers_subtree: covers_subtree != 0,
            snapshot: Snapshot::unpack(snapshot)?,
        })
    }

    /// Whether the payload may be served without knowing that it is current.
    pub fn may_be_stale(payload: &[u8]) -> bool {
        !payload.is_empty()
            && !StoredLink::unpack(payload).is_some_and(|link| link.snapshot.gates.any())
    }

    /// For payloads that come from outside the process.
    pub fn is_payload(bytes: &[u8]) -> bool {
        bytes.is_empty() || StoredLink::unpack(bytes).is_some_and(|link| link.snapshot.is_sound())
    }
}
