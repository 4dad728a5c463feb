//! Purging cached responses by the start of their URL.

use std::sync::Arc;

use percent_encoding::{CONTROLS, percent_decode, utf8_percent_encode};
use uuid::Uuid;

use super::OriginKey;
use crate::{
    cache::coherence::{EditObserver, Mailbox},
    link::{Host, Invalid, MAX_KEY_BYTES, Scheme, StoredKey},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purge {
    /// Removes the responses that this prefix covers.
    Below(Prefix),
    /// A purge may have been missed, so every response has to be fetched again. Until then it can
    /// still be served if its origin fails.
    Revalidate,
}

/// Purges on their way to the fetcher, which passes them on to the workers in order with its
/// fetches.
#[derive(Clone)]
pub struct PurgeQueue(pub(super) Arc<Mailbox<Purge>>);

impl PurgeQueue {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mailbox::new(capacity)))
    }

    /// If the queue is full, its contents are replaced by one purge of everything.
    pub fn push(&self, purge: Purge) {
        self.0.post(&purge, &Purge::Below(Prefix::default()));
    }
}

impl EditObserver for PurgeQueue {
    fn edited(&self, keys: &[StoredKey]) {
        let prefixes = keys.iter().filter_map(|key| Prefix::from_key(key.as_bytes()));
        prefixes.for_each(|prefix| self.push(Purge::Below(prefix)));
    }

    fn may_have_missed_edits(&self) {
        self.push(Purge::Revalidate);
    }
}

/// Selects the responses whose `host/path?query` starts with this text. A prefix that starts with a
/// slash applies to every host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    /// Parses the start of a URL or of a path.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let (host, local) = match Scheme::split_url(text) {
            Some((_, authority, local)) => (Some(Host::parse(authority)?), local),
            None if text.starts_with('/') => (None, text),
            None => return Err(Invalid::new(text, "starts with neither https:// nor /")),
        };
        let local = utf8_percent_encode(local.strip_prefix('/').unwrap_or(local), CONTROLS);
        let prefix = format!("{}/{local}", host.as_ref().map_or("", Host::as_str));
        if prefix.len() > MAX_KEY_BYTES {
            return Err(Invalid::new(text, "is longer than 2000 bytes; purge a prefix of it"));
        }
        Ok(Self(prefix))
    }

    /// The prefix in the form of a link's stored key, so that a purge can be announced like an
    /// edit.
    pub fn into_edit(self) -> (Uuid, String) {
        (StoredKey::RESPONSE_MARK, self.0)
    }

    pub fn to_key(&self) -> StoredKey {
        StoredKey::new(StoredKey::RESPONSE_MARK, self.0.as_bytes())
    }

    pub fn from_key(key: &[u8]) -> Option<Self> {
        String::from_utf8(key.strip_prefix(StoredKey::RESPONSE_MARK.as_bytes())?.to_vec())
            .ok()
            .map(Self)
    }

    /// Whether the response under `key` is to be purged. Both sides are percent-decoded first,
    /// which can match too much, but purging too much is harmless.
    pub fn covers(&self, key: &[u8]) -> bool {
        let Some(key) = OriginKey::read(key) else { return false };
        let host = if self.0.starts_with('/') { &[] } else { key.host };
        let mut url = [host, key.path, b"?", key.query].into_iter().flat_map(percent_decode);
        percent_decode(self.0.as_bytes()).all(|byte| url.next() == Some(byte))
    }
}
