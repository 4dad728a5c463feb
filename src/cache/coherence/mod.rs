//! What workers and the backend say to each other about the database, as pure state machines.
//!
//! A worker's [`WorkerCache`] asks for the keys that it lacks. The backend's [`Coordinator`] turns those
//! into as few lookups as it can, and tells every core of fills and edits in one order. So a fill
//! can never overtake the eviction that outdates it.

mod coordinator;
mod mailbox;
#[cfg(test)]
mod simulation;
mod worker;

use std::sync::Arc;

use super::{EntryInfo, StoreValue};
use crate::link::{Moment, StoredKey};

pub use coordinator::{Coordinator, LookupBatch};
pub use mailbox::Mailbox;
pub use worker::{Lookups, PendingLookup, WorkerCache};

/// A message's place in the one order that all cores see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(u64);

/// From a core to the backend.
#[derive(Debug)]
pub struct LookupRequest {
    pub keys: Vec<StoredKey>,
    pub kind: LookupKind,
    /// The last message that the core had seen, so that a fill on its way there is not repeated.
    pub seen: Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LookupKind {
    /// A visitor waits, and any tier may answer.
    Miss,
    /// A visitor waits, and only Postgres can confirm the entry.
    Recheck,
    /// Nobody waits.
    Refresh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FoundIn {
    Redis,
    Postgres,
}

#[derive(Debug, Clone)]
pub struct Fill {
    pub key: StoredKey,
    /// `None` if the lookup failed.
    pub found: Option<(FoundIn, StoreValue)>,
    /// What was found is no older than this.
    pub asked_at: Moment,
    /// An edit overtook the lookup. It is then not cached, and answers only those who asked earlier.
    pub outdated_by: Option<Sequence>,
}

impl Fill {
    fn failed(key: StoredKey) -> Self {
        Self { key, found: None, asked_at: Moment(i64::MAX), outdated_by: None }
    }
}

/// From the backend to every core.
#[derive(Debug, Clone)]
pub enum Message {
    Fills(Arc<[Fill]>),
    Edited(Arc<[StoredKey]>),
    AllEdited,
    /// A subscription began with a probe sent at this time or, with `None`, was lost.
    Epoch(Option<Moment>),
    /// A probe sent at this time was answered.
    Heard(Moment),
    /// Whether Postgres is out of reach.
    Outage(bool),
    /// Stands for all that a full mailbox held.
    Overflow {
        heard_at: Option<Moment>,
        outage: bool,
    },
}

/// From the dumper to a core, for one piece of its cache: see [`dump::collect`](crate::cache::dump::collect).
#[derive(Debug)]
pub struct DumpRequest {
    pub position: usize,
    pub reply: tokio::sync::oneshot::Sender<(Vec<u8>, Option<usize>)>,
}

/// From the admin listener to a core. Its answer also shows that the core has read its mail.
#[derive(Debug)]
pub struct InspectRequest {
    pub key: Option<StoredKey>,
    pub reply: tokio::sync::oneshot::Sender<Option<EntryInfo>>,
}

/// Told of the database's edits by the backend, for cached data that the [`Coordinator`] does not manage.
pub trait EditObserver: Send {
    fn edited(&self, keys: &[StoredKey]);

    /// Edits may have been made that `edited` was not called for.
    fn may_have_missed_edits(&self);
}
