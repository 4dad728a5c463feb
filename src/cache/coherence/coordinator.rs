//! The backend's side of the cache protocol. It makes one lookup for each key, however many workers
//! ask for the key, and keeps the result of a lookup that raced an edit out of the caches.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::HashMap;

use super::{Fill, FoundIn, LookupKind, LookupRequest, Mailbox, Message, Sequence};
use crate::{
    cache::StoreValue,
    link::{Moment, StoredKey},
};

/// The most keys in one lookup.
const BATCH: usize = 256;
/// The most keys that may be queued or in flight. A request for a further key fails at once.
/// Refreshes are refused at an eighth of this, which leaves capacity for visitors.
const MAX_KEYS: usize = 65_536;
/// How many batches of fills are remembered. A worker may ask for a key whose fill is already in
/// its mailbox, and that request needs no new lookup.
const RECENT: usize = 16;

#[derive(Debug)]
enum Progress {
    Queued(LookupKind),
    InFlight { asked_at: Moment, outdated_by: Option<Sequence> },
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
    keys: HashMap<StoredKey, Progress>,
    /// Queued keys that a visitor is waiting for, each with the time of its request.
    awaited: VecDeque<(StoredKey, Moment)>,
    /// Queued refreshes, which nobody is waiting for.
    background: VecDeque<(StoredKey, Moment)>,
    /// The latest batches of fills, newest first.
    recent: VecDeque<(Sequence, Arc<[Fill]>)>,
    /// When the last answered probe was sent. `None` while edits cannot be heard.
    heard_at: Option<Moment>,
    outage: bool,
}

impl Coordinator {
    pub fn new(mailboxes: Vec<Arc<Mailbox>>) -> Self {
        Self {
            mailboxes,
            sequence: Sequence::default(),
            keys: HashMap::new(),
            awaited: VecDeque::new(),
            background: VecDeque::new(),
            recent: VecDeque::new(),
            heard_at: None,
            outage: false,
        }
    }

    pub fn request(&mut self, LookupRequest { keys, kind, seen }: LookupRequest, now: Moment) {
        let mut refused = Vec::new();
        for key in keys {
            if self.has_unread_fill(&key, seen) {
                continue;
            }
            let has_capacity =
                self.keys.len() < if kind == LookupKind::Refresh { MAX_KEYS / 8 } else { MAX_KEYS };
            match (self.keys.get_mut(&key), kind) {
                (
                    Some(Progress::Queued(queued @ LookupKind::Refresh)),
                    LookupKind::Miss | LookupKind::Recheck,
                ) => {
                    *queued = LookupKind::Recheck;
                    self.awaited.push_back((key, now));
                }
                (Some(Progress::Queued(queued)), LookupKind::Recheck) => {
                    *queued = LookupKind::Recheck
                }
                (Some(_), _) => {}
                (None, _) if !has_capacity => refused.push(Fill::failed(key)),
                (None, _) => {
                    self.keys.insert(key.clone(), Progress::Queued(kind));
                    let queue = if kind == LookupKind::Refresh {
                        &mut self.background
                    } else {
                        &mut self.awaited
                    };
                    queue.push_back((key, now));
                }
            }
        }
        self.deliver(refused);
    }

    fn has_unread_fill(&self, key: &StoredKey, seen: Sequence) -> bool {
        let unseen = self.recent.iter().take_while(|(sequence, _)| *sequence > seen);
        unseen.flat_map(|(_, fills)| fills.iter()).any(|fill| fill.key == *key)
    }

    /// The sequence number of the last message that was posted.
    pub fn sequence(&self) -> Sequence {
        self.sequence
    }

    /// How many keys are queued or in flight.
    pub fn depth(&self) -> usize {
        self.keys.len()
    }

    /// When the longest waiting visitor asked.
    pub fn waiting_since(&self) -> Option<Moment> {
        self.awaited.front().map(|(_, since)| *since)
    }

    pub fn take_awaited(&mut self, now: Moment) -> Option<LookupBatch> {
        Self::take(&mut self.awaited, &mut self.keys, now)
    }

    pub fn take_background(&mut self, now: Moment) -> Option<LookupBatch> {
        Self::take(&mut self.background, &mut self.keys, now)
    }

    fn take(
        queue: &mut VecDeque<(StoredKey, Moment)>,
        keys: &mut HashMap<StoredKey, Progress>,
        now: Moment,
    ) -> Option<LookupBatch> {
        let mut batch = LookupBatch { keys: Vec::new(), since: queue.front()?.1 };
        while batch.keys.len() < BATCH
            && let Some((key, _)) = queue.pop_front()
        {
            // A refresh that a visitor came to wait for is in both queues.
            if let Some(progress @ &mut Progress::Queued(kind)) = keys.get_mut(&key) {
                *progress = Progress::InFlight { asked_at: now, outdated_by: None };
                batch.keys.push((key, kind));
            }
        }
        (!batch.keys.is_empty()).then_some(batch)
    }

    /// Puts a batch back at the front of the queue, after its connection turned out to be closed.
    pub fn requeue(&mut self, LookupBatch { keys, since }: LookupBatch) {
        for (key, kind) in keys {
            self.keys.insert(key.clone(), Progress::Queued(kind));
            self.awaited.push_front((key, since));
        }
    }

    /// Ends a key's lookup. The fill must be delivered before any other message is posted, or it
    /// could reach the workers after an edit that outdates it.
    pub fn complete(&mut self, key: StoredKey, found: Option<(FoundIn, StoreValue)>) -> Fill {
        match self.keys.remove(&key) {
            Some(Progress::InFlight { asked_at, outdated_by }) => {
                Fill { key, found, asked_at, outdated_by }
            }
            _ => Fill::failed(key),
        }
    }

    /// Posts the fills to every worker, since the next visitor may come to any of them.
    pub fn deliver(&mut self, fills: Vec<Fill>) {
        if !fills.is_empty() {
            let fills = Arc::from(fills);
            self.post(Message::Fills(Arc::clone(&fills)));
            self.recent.truncate(RECENT);
            self.recent.push_front((self.sequence, fills));
        }
    }

    pub fn edited(&mut self, keys: Arc<[StoredKey]>) {
        self.post(Message::Edited(Arc::clone(&keys)));
        for key in keys.iter() {
            if let Some(progress) = self.keys.get_mut(key) {
                progress.outdate(self.sequence);
            }
        }
    }

    pub fn all_edited(&mut self) {
        self.post(Message::AllEdited);
        self.outdate_all();
    }

    /// See [`Message::Epoch`]. Every lookup in flight is marked as outdated, since an edit may have
    /// been missed while it ran.
    pub fn begin_epoch(&mut self, heard_at: Option<Moment>) {
        self.heard_at = heard_at;
        self.post(Message::Epoch(heard_at));
        self.outdate_all();
    }

    pub fn heard(&mut self, at: Moment) {
        self.heard_at = Some(at);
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

    pub fn is_outage(&self) -> bool {
        self.outage
    }

    fn outdate_all(&mut self) {
        self.keys.values_mut().for_each(|progress| progress.outdate(self.sequence));
    }

    fn post(&mut self, message: Message) {
        self.sequence.0 += 1;
        let overflow = Message::Overflow { heard_at: self.heard_at, outage: self.outage };
        let [message, overflow] = [message, overflow].map(|it| (self.sequence, it));
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(&message, &overflow));
    }
}

impl Progress {
    fn outdate(&mut self, by: Sequence) {
        if let Self::InFlight { outdated_by, .. } = self {
            outdated_by.get_or_insert(by);
        }
    }
}
