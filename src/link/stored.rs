//! A link from the database, in the form in which the caches, Redis and the dump hold it.

use std::sync::Arc;

use uuid::Uuid;

use super::{
    Snapshot,
    packing::{put, take, take_array},
};

/// The version of the packed form. Raise it whenever an older reader would overlook a control, or a
/// newer reader would mistake a missing field for a control that is switched off.
pub const PAYLOAD_VERSION: u32 = 1;
/// The longest path key that fits in the database's index.
pub const MAX_KEY_BYTES: usize = 2000;

const COVERS_SUBTREE: u8 = 1;
const HAS_EXTENSION: u8 = 1 << 1;

/// A domain's id followed by a path's key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StoredKey(Arc<[u8]>);

impl StoredKey {
    /// Takes the place of the domain's id in the key of an origin's response. Responses share the
    /// cache with links, and this keeps their keys apart.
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

/// A link with its id and lookup flags. Its packed form is called a payload. The payload of a key
/// that has no link is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredLink<'a> {
    pub id: Uuid,
    /// The link forwards its path and no other link lies below it, so deeper paths need no lookup.
    pub covers_subtree: bool,
    /// Present for a link in another program's database. Only that program's router reads these
    /// bytes.
    pub extension: Option<&'a [u8]>,
    pub snapshot: Snapshot<'a>,
}

impl<'a> StoredLink<'a> {
    /// Takes the place of a payload that was left out for its size. It is never served.
    pub const TOO_LARGE: &'static [u8] = &[0];

    pub fn pack(&self) -> Vec<u8> {
        let flags = u8::from(self.covers_subtree) | self.extension.map_or(0, |_| HAS_EXTENSION);
        let mut payload = [&self.id.as_bytes()[..], &[flags]].concat();
        if let Some(extension) = self.extension {
            put(extension, &mut payload);
        }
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

    /// Whether the payload may be served without confirmation that it is current. A link with a
    /// gate may not, and neither may a cached "not found".
    pub fn may_be_stale(payload: &[u8]) -> bool {
        !payload.is_empty()
            && !StoredLink::unpack(payload).is_some_and(|link| link.snapshot.gates.any())
    }

    /// Whether `bytes` are a valid payload. Used to check those that come from Redis or the dump.
    pub fn is_payload(bytes: &[u8]) -> bool {
        bytes.is_empty() || StoredLink::unpack(bytes).is_some_and(|link| link.snapshot.is_sound())
    }
}
