//! What workers and the fetcher say to each other about origins.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Purge;
use crate::link::{Moment, StoredKey};

/// To the fetcher.
#[derive(Debug)]
pub enum FetchRequest {
    Fetch {
        key: StoredKey,
        /// The core has an entry, so all must hear what becomes of it.
        is_held: bool,
        /// `None` for a refresh.
        reply: Option<oneshot::Sender<FetchResult>>,
    },
    /// Answered once every purge so far is in the cores' mailboxes.
    Settle(oneshot::Sender<()>),
}

/// A [`Payload`](crate::origin::Payload), packed.
pub type FetchResult = Result<Arc<[u8]>, FetchError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchError {
    Broken,
    Late,
    /// Too many fetches are in hand already.
    Busy,
}

/// From the fetcher to every core, in one order, so that no answer overtakes the purge that outdates it.
#[derive(Debug, Clone)]
pub enum OriginUpdate {
    Stored {
        key: StoredKey,
        payload: Arc<[u8]>,
        read_at: Moment,
    },
    /// Its latest answer may not be cached.
    Dropped(StoredKey),
    /// Until this time, its stale answer is served without waiting for the origin.
    Failing(StoredKey, Moment),
    Purged(Purge),
}
