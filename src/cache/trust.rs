//! How long a cached entry can be trusted, given when edits could and could not be heard.

use std::{collections::VecDeque, time::Duration};

use crate::link::{Moment, StoredLink};

/// The longest that a link from another program's database is cached. That program's announcements
/// can be lost, and an edit by SQL has none.
const FOREIGN_LIFETIME: Duration = Duration::from_secs(300);

/// The lifetime of an entry that is read while no edit could reach it. It is within the time that an
/// edit may take anyway, and lets a busy link's visitors share their lookups.
const WHILE_SUBSCRIBING: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lifetimes {
    pub link: Duration,
    /// For a key that has no link.
    pub unknown: Duration,
    /// The limit for every entry while Postgres is reachable but its edits cannot be heard.
    pub unheard: Duration,
    /// How long one answered probe lets the cache be trusted.
    pub lease: Duration,
    /// The part of the lease that allows for the distance to Postgres.
    pub allowance: Duration,
    /// How long an entry may be served in an outage, counted from when it was last known to be
    /// current.
    pub outage: Duration,
    /// Until then, a subscription is expected at any moment, and nothing polls for edits.
    pub subscribing_until: Moment,
}

impl Default for Lifetimes {
    fn default() -> Self {
        let [link, unknown, unheard, lease, outage] =
            [24 * 3600, 60, 3, 3, 3600].map(Duration::from_secs);
        let (allowance, subscribing_until) = (Duration::ZERO, Moment(0));
        Self { link, unknown, unheard, lease, allowance, outage, subscribing_until }
    }
}

impl Lifetimes {
    pub fn set_allowance(&mut self, allowance: Duration) {
        self.lease = self.lease - self.allowance + allowance;
        self.allowance = allowance;
    }

    /// The longest that an entry is cached while edits cannot be heard.
    pub fn while_unheard(&self, read_at: Moment) -> Duration {
        if read_at < self.subscribing_until {
            self.unheard.min(WHILE_SUBSCRIBING) + self.allowance / 2
        } else {
            self.unheard + self.allowance
        }
    }

    /// The time until which a payload is known to be current, given that no edit of it was heard
    /// before `heard_at`. For a link from another program's database, this is never later than the
    /// end of its lifetime.
    pub fn current_until(&self, payload: &[u8], read_at: Moment, heard_at: Moment) -> Moment {
        if StoredLink::is_foreign(payload) {
            heard_at.min(read_at + self.of(payload))
        } else {
            heard_at
        }
    }

    /// The lifetime of an entry with this payload.
    pub fn of(&self, payload: &[u8]) -> Duration {
        match payload {
            [] => self.unknown,
            _ if StoredLink::is_foreign(payload) => self.link.min(FOREIGN_LIFETIME),
            _ => self.link,
        }
    }
}

/// An epoch is a period in which edits were either all heard or not heard at all. Only entries read
/// in the current epoch are confirmed, so starting a new one makes the whole cache unconfirmed in
/// constant time.
#[derive(Debug, Default)]
pub(super) struct Epochs {
    pub current: u32,
    /// Every edit made before this time has been applied. `None` while edits cannot be heard.
    pub heard_at: Option<Moment>,
    /// The last `heard_at` of each earlier epoch, newest first. Entries from epochs that are no
    /// longer listed are void.
    past: VecDeque<Option<Moment>>,
}

impl Epochs {
    /// Enough epochs to cover the default outage limit, even if the subscription fails every
    /// second.
    const REMEMBERED: usize = 8192;

    pub fn begin(&mut self, heard_at: Option<Moment>) {
        self.past.truncate(Self::REMEMBERED);
        self.past.push_front(std::mem::replace(&mut self.heard_at, heard_at));
        self.current = self.current.wrapping_add(1);
    }

    /// Makes every entry void, for when any of them may have been edited. None is then served, even
    /// in an outage.
    pub fn void(&mut self) {
        self.begin(self.heard_at);
        self.past.clear();
    }

    /// When an entry read in `epoch` was last known to be current. `None` if it is void.
    pub fn current_until(&self, epoch: u32, read_at: Moment) -> Option<Moment> {
        let heard_at = match self.current.wrapping_sub(epoch) {
            0 => self.heard_at,
            age => *self.past.get(age as usize - 1)?,
        };
        heard_at.max(Some(read_at))
    }
}
