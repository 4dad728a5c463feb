//! The backend's side of the cache protocol. It makes one lookup for each key, however many workers
//! ask for the key, and keeps the result of a lookup that raced an edit out of the caches.
//!
//! It has a cache of its own, with every fill. A link that one worker has fetched therefore costs the
//! others no query, and they can serve it in an outage.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{Fill, FoundIn, LookupKind, LookupRequest, Mailbox, Message, Outdated, Sequence};
use crate::{
    cache::{Cache, Freshness, Lifetimes, StoreValue, shared::Publication},
    link::{Moment, StoredKey},
};

/// The most keys in one lookup.
const BATCH: usize = 256;
/// The most keys that may be queued or in flight. A request for a further key fails at once.
/// Refreshes are refused at an eighth of this, which leaves capacity for visitors.
const MAX_KEYS: usize = 65_536;
/// Each worker lists the keys of a smaller edit for itself.
const MANY_KEYS: usize = 2048;

#[derive(Debug)]
enum Progress {
    Queued(LookupKind),
    InFlight { asked_at: Moment, asked_after: Sequence, outdated: Option<Outdated> },
}

/// The indexes of the workers that asked for a key.
type Askers = SmallVec<[usize; 2]>;

/// A fill, and who gets it.
pub struct Completed {
    pub fill: Fill,
    askers: Askers,
}

/// Keys being looked up together.
#[derive(Debug)]
pub struct LookupBatch {
    pub keys: Vec<(StoredKey, LookupKind)>,
    /// When the oldest of these keys was requested.
    pub since: Moment,
}

#[derive(Debug)]
pub struct Coordinator {
    mailboxes: Vec<Arc<Mailbox>>,
    sequence: Sequence,
    last_edit: Sequence,
    pub cache: Cache,
    keys: HashMap<StoredKey, (Progress, Askers)>,
    /// Queued keys that a visitor is waiting for, each with the time of its request.
    awaited: VecDeque<(StoredKey, Moment)>,
    /// Queued refreshes, which nobody is waiting for.
    background: VecDeque<(StoredKey, Moment)>,

    /// When the last answered probe was sent. `None` while edits cannot be heard.
    heard_at: Option<Moment>,
    outage: bool,
}

impl Coordinator {
    pub fn new(mailboxes: Vec<Arc<Mailbox>>, cache: Cache) -> Self {
        Self {
            mailboxes,
            sequence: Sequence::default(),
            last_edit: Sequence::default(),
            keys: HashMap::new(),
            awaited: VecDeque::new(),
            background: VecDeque::new(),
            cache,
            heard_at: None,
            outage: false,
        }
    }

    pub fn request(&mut self, LookupRequest { keys, kind, worker }: LookupRequest, now: Moment) {
        let mut answered = Vec::new();
        let mut answer = |fill| answered.push(Completed { fill, askers: smallvec![worker] });
        for key in keys {
            if let Some((value, asked_at)) = self.fresh_value(&key, kind, now) {
                answer(Fill {
                    key,
                    found: Some((FoundIn::Shared, value)),
                    asked_at,
                    asked_after: self.sequence,
                    outdated: None,
                });
                continue;
            }
            let has_capacity =
                self.keys.len() < if kind == LookupKind::Refresh { MAX_KEYS / 8 } else { MAX_KEYS };
            let Some((progress, askers)) = self.keys.get_mut(&key) else {
                if has_capacity {
                    self.keys.insert(key.clone(), (Progress::Queued(kind), smallvec![worker]));
                    let queue = if kind == LookupKind::Refresh {
                        &mut self.background
                    } else {
                        &mut self.awaited
                    };
                    queue.push_back((key, now));
                } else {
                    answer(Fill::failed(key));
                }
                continue;
            };
            if !askers.contains(&worker) {
                askers.push(worker);
            }
            match (progress, kind) {
                (
                    Progress::Queued(queued @ LookupKind::Refresh),
                    LookupKind::Miss | LookupKind::Recheck,
                ) => {
                    *queued = LookupKind::Recheck;
                    self.awaited.push_back((key, now));
                }
                (Progress::Queued(queued), LookupKind::Recheck) => *queued = LookupKind::Recheck,
                _ => {}
            }
        }
        debug_assert!(self.keys.len() <= MAX_KEYS);
        self.deliver(answered);
    }

    /// The key's value, and when it was last known to be current. A refresh is answered only by an
    /// entry that is not due for one itself.
    fn fresh_value(
        &mut self,
        key: &StoredKey,
        kind: LookupKind,
        now: Moment,
    ) -> Option<(StoreValue, Moment)> {
        let slot = self.cache.fifo.find(key.as_bytes())?;
        self.cache.fifo.touch(slot, now);
        let entry = self.cache.fifo.entry(slot);
        let read_at = Moment(entry.metadata.read_at);
        let is_young = || now.since(read_at) < self.cache.lifetime(&entry) / 2;
        let is_usable = self.cache.freshness(&entry, now) == Freshness::Fresh
            && (kind != LookupKind::Refresh || is_young());
        let current_until = self.cache.current_until(&entry).filter(|_| is_usable)?;
        Some((StoreValue::confirmed(entry.payload.to_vec(), read_at), current_until))
    }

    /// What may be served for a key whose lookup has failed.
    fn stale_value(&self, key: &StoredKey, now: Moment) -> Option<StoreValue> {
        let entry = self
            .cache
            .find(key.as_bytes())
            .filter(|it| self.cache.freshness(it, now) == Freshness::Stale)?;
        Some(StoreValue {
            payload: entry.payload.to_vec().into(),
            read_at: self.cache.current_until(&entry)?,
            is_confirmed: false,
        })
    }

    /// The sequence number of the last message that was posted.
    pub fn sequence(&self) -> Sequence {
        self.sequence
    }

    /// The sequence number of the last message that outdated lookups. Every worker gets that message.
    pub fn last_edit(&self) -> Sequence {
        self.last_edit
    }

    /// How many keys are queued or in flight.
    pub fn depth(&self) -> usize {
        self.keys.len()
    }

    /// How many messages the fullest mailbox holds.
    pub fn deepest_mailbox(&self) -> usize {
        self.mailboxes.iter().map(|mailbox| mailbox.depth()).max().unwrap_or(0)
    }

    /// When the longest waiting visitor asked.
    pub fn waiting_since(&self) -> Option<Moment> {
        self.awaited.front().map(|(_, since)| *since)
    }

    pub fn take_awaited(&mut self, now: Moment) -> Option<LookupBatch> {
        Self::take(&mut self.awaited, &mut self.keys, self.sequence, now)
    }

    pub fn take_background(&mut self, now: Moment) -> Option<LookupBatch> {
        Self::take(&mut self.background, &mut self.keys, self.sequence, now)
    }

    fn take(
        queue: &mut VecDeque<(StoredKey, Moment)>,
        keys: &mut HashMap<StoredKey, (Progress, Askers)>,
        asked_after: Sequence,
        now: Moment,
    ) -> Option<LookupBatch> {
        let mut batch = LookupBatch { keys: Vec::new(), since: queue.front()?.1 };
        while batch.keys.len() < BATCH
            && let Some((key, _)) = queue.pop_front()
        {
            // A refresh that a visitor came to wait for is in both queues.
            if let Some(progress @ &mut Progress::Queued(kind)) =
                keys.get_mut(&key).map(|it| &mut it.0)
            {
                *progress = Progress::InFlight { asked_at: now, asked_after, outdated: None };
                batch.keys.push((key, kind));
            }
        }
        (!batch.keys.is_empty()).then_some(batch)
    }

    /// Puts a batch back at the front of the queue, after its connection turned out to be closed.
    pub fn requeue(&mut self, LookupBatch { keys, since }: LookupBatch) {
        for (key, kind) in keys {
            self.keys
                .entry(key.clone())
                .and_modify(|(progress, _)| *progress = Progress::Queued(kind));
            self.awaited.push_front((key, since));
        }
    }

    /// Ends a key's lookup. The fill must be delivered before any other message is posted, or it
    /// could reach the workers after an edit that outdates it.
    pub fn complete(
        &mut self,
        key: StoredKey,
        found: Option<(FoundIn, StoreValue)>,
        now: Moment,
    ) -> Completed {
        let (progress, askers) = self.keys.remove(&key).unzip();
        debug_assert!(matches!(progress, Some(Progress::InFlight { .. })), "it was not taken");
        let fill = match progress {
            Some(Progress::InFlight { asked_at, asked_after, outdated }) => {
                let found = found.or_else(|| Some((FoundIn::Shared, self.stale_value(&key, now)?)));
                Fill { key, found, asked_at, asked_after, outdated }
            }
            _ => Fill::failed(key),
        };
        Completed { fill, askers: askers.unwrap_or_default() }
    }

    /// Posts each fill to the workers that asked for it, and wakes no other.
    pub fn deliver(&mut self, completed: Vec<Completed>) {
        let mut by_worker = BTreeMap::<usize, Vec<Fill>>::new();
        for Completed { fill, askers } in completed {
            if matches!(fill.found, Some((FoundIn::Redis | FoundIn::Postgres, _))) {
                fill.store_in(&mut self.cache);
            }
            askers
                .into_iter()
                .for_each(|worker| by_worker.entry(worker).or_default().push(fill.clone()));
        }
        for (worker, fills) in by_worker {
            self.post_to(worker..worker + 1, Message::Fills(fills.into()));
        }
    }

    pub fn publish(&mut self, publication: Option<Publication>) {
        self.post(Message::Shared(publication));
    }

    pub fn edited(&mut self, keys: Arc<[StoredKey]>) {
        self.post(if keys.len() > MANY_KEYS {
            Message::ManyEdited(Arc::clone(&keys), Arc::new(keys.iter().collect()))
        } else {
            Message::Edited(Arc::clone(&keys))
        });
        self.last_edit = self.sequence;
        for key in keys.iter() {
            self.cache.invalidate(key.as_bytes());
            if let Some((progress, _)) = self.keys.get_mut(key) {
                progress.outdate(Outdated { by: self.sequence, is_edited: true });
            }
        }
    }

    pub fn all_edited(&mut self) {
        self.cache.invalidate_all();
        self.post(Message::AllEdited);
        self.outdate_all(Outdated { by: self.sequence, is_edited: true });
    }

    /// See [`Message::Epoch`]. Every lookup in flight is marked as outdated, since an edit may have
    /// been missed while it ran.
    pub fn begin_epoch(&mut self, heard_at: Option<Moment>) {
        self.heard_at = heard_at;
        self.cache.begin_epoch(heard_at);
        self.post(Message::Epoch(heard_at));
        self.outdate_all(Outdated { by: self.sequence, is_edited: false });
    }

    pub fn heard(&mut self, at: Moment) {
        self.heard_at = Some(at);
        self.cache.heard(at);
        self.post(Message::Heard(at));
    }

    pub fn is_hearing(&self) -> bool {
        self.heard_at.is_some()
    }

    /// Records whether Postgres is unreachable. Returns true if that is a change.
    pub fn set_outage(&mut self, outage: bool) -> bool {
        let has_changed = std::mem::replace(&mut self.outage, outage) != outage;
        if has_changed {
            self.post(Message::Outage(outage));
        }
        has_changed
    }

    pub fn change_lifetimes(&mut self, change: impl FnOnce(&mut Lifetimes)) {
        let before = self.cache.lifetimes;
        change(&mut self.cache.lifetimes);
        if self.cache.lifetimes != before {
            self.post(Message::Lifetimes(self.cache.lifetimes));
        }
    }

    pub fn is_outage(&self) -> bool {
        self.outage
    }

    fn outdate_all(&mut self, cause: Outdated) {
        self.last_edit = cause.by;
        self.keys.values_mut().for_each(|(progress, _)| progress.outdate(cause));
    }

    fn post(&mut self, message: Message) {
        self.post_to(0..self.mailboxes.len(), message);
    }

    fn post_to(&mut self, workers: Range<usize>, message: Message) {
        self.sequence.0 += 1;
        let lifetimes = self.cache.lifetimes;
        let overflow =
            Message::Overflow { heard_at: self.heard_at, outage: self.outage, lifetimes };
        let [message, overflow] = [message, overflow].map(|it| (self.sequence, it));
        self.mailboxes[workers].iter().for_each(|mailbox| mailbox.post(&message, &overflow));
    }
}

impl Progress {
    fn outdate(&mut self, cause: Outdated) {
        if let Self::InFlight { outdated, .. } = self {
            outdated.get_or_insert(cause).is_edited |= cause.is_edited;
        }
    }
}
