//! The protocol that keeps the workers' caches consistent with the database, written as state
//! machines that do no I/O.
//!
//! A worker's [`WorkerCache`] asks for the keys that it lacks. The backend's [`Coordinator`] merges
//! those requests into as few lookups as it can. It sends each fill to the workers that asked, and
//! edits and the shared tier's views to all, in one order. So a fill can never overtake the edit that
//! outdates it.

mod coordinator;
mod mailbox;
#[cfg(test)]
mod rekeying;
#[cfg(test)]
mod simulation;
mod worker;

use std::sync::Arc;

pub use coordinator::{Completed, Coordinator, LookupBatch};
pub use mailbox::Mailbox;
pub use worker::{Lookups, PendingLookup, WorkerCache};

use super::{
    Cache, EntryInfo, Lifetimes, StoreValue,
    shared::{KeySet, Publication},
};
use crate::link::{Moment, StoredKey};

/// A message's sequence number. All workers see the messages in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(u64);

impl Sequence {
    pub fn number(self) -> u64 {
        self.0
    }
}

/// A worker's request that the backend look up some keys.
#[derive(Debug)]
pub struct LookupRequest {
    pub keys: Vec<StoredKey>,
    pub kind: LookupKind,
    /// The index of the worker that asks.
    pub worker: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LookupKind {
    /// A visitor is waiting, and either Redis or Postgres may answer.
    Miss,
    /// A visitor is waiting, and the key has a cached entry that only Postgres can confirm.
    Recheck,
    /// A background refresh, which no visitor is waiting for.
    Refresh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FoundIn {
    /// The shared tier, or the coordinator's own cache.
    Shared,
    Redis,
    Postgres,
}

/// The result of looking up one key, on its way to the workers' caches.
#[derive(Debug, Clone)]
pub struct Fill {
    pub key: StoredKey,
    /// `None` if the lookup failed.
    pub found: Option<(FoundIn, StoreValue)>,
    /// When the lookup started. The result is at least as recent as this.
    pub asked_at: Moment,
    /// The last message that had been posted by then.
    pub asked_after: Sequence,
    pub outdated: Option<Outdated>,
}

/// What happened while a lookup ran.
#[derive(Debug, Clone, Copy)]
pub struct Outdated {
    /// The first message that outdated the lookup. The result answers only requests that missed before it.
    pub by: Sequence,
    /// False if only a new epoch began, so that no edit of the key is known.
    pub is_edited: bool,
}

impl Fill {
    fn failed(key: StoredKey) -> Self {
        Self {
            key,
            found: None,
            asked_at: Moment(i64::MAX),
            asked_after: Sequence(u64::MAX),
            outdated: None,
        }
    }

    /// A result from an earlier epoch is unconfirmed, like all that was cached in it. It is kept, so
    /// that a link which has just been served can be served in an outage.
    fn store_in(&self, cache: &mut Cache) {
        if let Some((_, it)) = &self.found
            && !self.outdated.is_some_and(|it| it.is_edited)
        {
            let is_confirmed = it.is_confirmed && self.outdated.is_none();
            cache.store(self.key.as_bytes(), &it.payload, it.read_at, is_confirmed);
        }
    }
}

/// A message from the backend to the workers. All but fills go to every worker.
#[derive(Debug, Clone)]
pub enum Message {
    Fills(Arc<[Fill]>),
    Edited(Arc<[StoredKey]>),
    /// An edit of so many keys that the workers share one set of them.
    ManyEdited(Arc<[StoredKey]>, Arc<KeySet>),
    AllEdited,
    /// A new view of the shared tier. `None` withdraws the last one.
    Shared(Option<Publication>),
    /// A new epoch begins. With a time, a subscription to edits was proved to work by a probe sent
    /// at that time. With `None`, the subscription was lost.
    Epoch(Option<Moment>),
    /// A probe sent at this time was answered.
    Heard(Moment),
    /// Whether Postgres is unreachable.
    Outage(bool),
    /// They change with the distance to Postgres, and while a subscription is made.
    Lifetimes(Lifetimes),
    /// Replaces the messages that were dropped from a full mailbox. The worker invalidates its
    /// whole cache, and takes the current state from these fields.
    Overflow {
        heard_at: Option<Moment>,
        outage: bool,
        lifetimes: Lifetimes,
    },
}

/// Which keys have been edited, for the two dumps.
#[derive(Debug, Clone)]
pub enum Edited {
    Keys(Arc<[StoredKey]>),
    All,
}

impl Edited {
    /// The list that a dump stores, which is empty for all keys.
    pub fn stored(&self) -> Arc<[StoredKey]> {
        match self {
            Self::Keys(keys) => Arc::clone(keys),
            Self::All => Arc::default(),
        }
    }
}

/// The dumper's request for one piece of a worker's cache. See
/// [`dump::collect`](crate::cache::dump::collect).
#[derive(Debug)]
pub struct DumpRequest {
    pub position: usize,
    pub reply: tokio::sync::oneshot::Sender<(Vec<u8>, Option<usize>)>,
}

/// The admin listener's request for a worker's entry under `key`. The reply also shows that the
/// worker has applied the messages in its mailbox.
#[derive(Debug)]
pub struct InspectRequest {
    pub key: Option<StoredKey>,
    pub reply: tokio::sync::oneshot::Sender<Option<EntryInfo>>,
}

/// Receives the database's edits from the backend, for cached data that the [`Coordinator`] does
/// not manage.
pub trait EditObserver: Send {
    fn edited(&self, keys: &[StoredKey]);

    /// Edits may have been made that `edited` was not called for.
    fn may_have_missed_edits(&self);
}
