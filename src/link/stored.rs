//! A link in the database, in the form that every tier keeps it.

use std::sync::Arc;

use uuid::Uuid;

use super::{
    Snapshot,
    packing::{put, take, take_array},
};

/// Names the packed form. Raise it whenever an older reader would miss a control, or a newer one
/// would take a missing field for a control that is off.
pub const PAYLOAD_VERSION: u32 = 1;
/// The longest path key that the database's index takes.
pub const MAX_KEY_BYTES: usize = 2000;

const COVERS_SUBTREE: u8 = 1;
const HAS_EXTENSION: u8 = 1 << 1;

/// A domain's id followed by a path's key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoredKey(Arc<[u8]>);

impl StoredKey {
    /// Stands in place of a domain's id in the key of an origin's response, which shares the cache with links.
    pub const RESPONSE_MARK: Uuid = Uuid::max();

    pub fn is_response(key: &[u8]) -> bool {
        key.starts_with(Self::RESPONSE_MARK.as_bytes())
    }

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
    /// Present for a link in another program's database. Only that program's router reads these bytes.
    pub extension: Option<&'a [u8]>,
    pub snapshot: Snapshot<'a>,
}

impl<'a> StoredLink<'a> {
    pub fn pack(&self) -> Vec<u8> {
        let flags = u8::from(self.covers_subtree) | self.extension.map_or(0, |_| HAS_EXTENSION);
        let mut payload = [&self.id.as_bytes()[..], &[flags]].concat();
        self.extension.iter().for_each(|it| put(it, &mut payload));
        self.snapshot.pack(&mut payload);
        payload
    }

    pub fn unpack(mut payload: &'a [u8]) -> Option<Self> {
        let (id, [flags]) = (take_array(&mut payload)?, take_array(&mut payload)?);
        let is_foreign = flags & HAS_EXTENSION != 0;
        Some(Self {
            id: Uuid::from_bytes(id),
            covers_subtree: flags & COVERS_SUBTREE != 0,
            extension: if is_foreign { Some(take(&mut payload)?) } else { None },
            snapshot: Snapshot::unpack(payload)?,
        })
    }

    /// Whether the payload is that of a link in another program's database.
    pub fn is_foreign(payload: &[u8]) -> bool {
        payload.get(size_of::<Uuid>()).is_some_and(|flags| flags & HAS_EXTENSION != 0)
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
