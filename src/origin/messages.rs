//! The messages between the workers and the fetcher.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Purge;
use crate::link::{Moment, StoredKey};

/// A message to the fetcher.
#[derive(Debug)]
pub enum FetchRequest {
    Fetch {
        key: StoredKey,
        /// The worker has a cached copy. All workers must then be told the outcome, even if the
        /// fetch fails or its response cannot be cached.
        has_cached_copy: bool,
        /// `None` for a background refresh, which no visitor waits for.
        reply: Option<oneshot::Sender<FetchResult>>,
    },
    /// Answered once every purge queued so far is in the workers' mailboxes.
    Barrier(oneshot::Sender<()>),
}

/// On success, the payload of a [`CachedResponse`](super::CachedResponse).
pub type FetchResult = Result<Arc<[u8]>, FetchError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchError {
    /// The origin could not be reached, or its response was unusable.
    Broken,
    TimedOut,
    /// Too many fetches are already queued or in progress.
    Busy,
}

/// A message from the fetcher to every worker. All workers get these in the same order, so a
/// response can never overtake the purge that outdates it.
#[derive(Debug, Clone)]
pub enum OriginUpdate {
    Stored {
        key: StoredKey,
        payload: Arc<[u8]>,
        read_at: Moment,
    },
    /// The latest response for this key must not be cached, so the cached copy is removed.
    Dropped(StoredKey),
    /// A fetch of this key failed. Until the given time, the stale copy is served without waiting
    /// for the origin.
    Failing(StoredKey, Moment),
    Purged(Purge),
}
