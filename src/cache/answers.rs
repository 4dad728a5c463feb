//! Origins' answers, among the links. They are trusted by their own lifetimes, and until purged.

use std::{collections::VecDeque, time::Duration};

use super::{
    CLOCK_SLACK, Cache, CacheEntry, Freshness, Metadata, Slot, UNCONFIRMED, storage::EXPENDABLE,
};
use crate::{
    link::Moment,
    origin::{CachedResponse, Prefix},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Purge {
    Below(Prefix),
    /// A purge may have gone unheard, so every answer is fetched again before it is served.
    Doubt,
}

/// A purge walks no cache. An entry meets those since its stamp's epoch when it is next looked at.
#[derive(Debug, Default)]
pub(super) struct Purges {
    count: u32,
    /// Newest first. An entry older than all of them is void.
    recent: VecDeque<Purge>,
}

impl Purges {
    const REMEMBERED: usize = 1024;

    /// The entry's stamp after them, if it outlives them.
    pub fn apply(&self, entry: &CacheEntry) -> Option<Metadata> {
        let (mut stamp, unmet) = (entry.stamp, self.count.wrapping_sub(entry.stamp.epoch) as usize);
        for at in 0..unmet {
            match self.recent.get(at)? {
                Purge::Below(prefix) if prefix.covers(entry.key) => return None,
                Purge::Below(_) => {}
                Purge::Doubt => stamp.flags |= UNCONFIRMED,
            }
        }
        Some(Metadata { epoch: self.count, ..stamp })
    }
}

impl Cache {
    pub fn purge(&mut self, purge: Purge) {
        self.purges.recent.truncate(Purges::REMEMBERED);
        self.purges.recent.push_front(purge);
        self.purges.count = self.purges.count.wrapping_add(1);
    }

    pub fn store_answer(
        &mut self,
        key: &[u8],
        payload: &[u8],
        read_at: Moment,
        is_confirmed: bool,
    ) {
        let is_not_found = CachedResponse::unpack(payload).is_none_or(|it| it.status == 404);
        let flags =
            if is_confirmed { 0 } else { UNCONFIRMED } | if is_not_found { EXPENDABLE } else { 0 };
        let stamp = Metadata { read_at: read_at.0, epoch: self.purges.count, touched_at: 0, flags };
        self.fifo.renew(CacheEntry { key, payload, stamp });
    }

    /// An answer that is fresh, or stale, with its lifetime.
    pub fn find_answer(&mut self, key: &[u8], now: Moment) -> Option<(Slot, Freshness, Duration)> {
        let place = self.fifo.find(key)?;
        let entry = self.fifo.entry(place);
        let judge = |(stamp, answer): (Metadata, CachedResponse)| {
            let read_at = Some(Moment(stamp.read_at)).filter(|&at| at <= now + CLOCK_SLACK)?;
            let expires_at = read_at + answer.lifetime;
            let standing = if now < expires_at && stamp.flags & UNCONFIRMED == 0 {
                Freshness::Fresh
            } else {
                (answer.may_be_stale && now < expires_at + self.lifetimes.outage)
                    .then_some(Freshness::Stale)?
            };
            Some((stamp, standing, answer.lifetime))
        };
        let Some((stamp, standing, lifetime)) =
            self.purges.apply(&entry).zip(CachedResponse::unpack(entry.payload)).and_then(judge)
        else {
            self.fifo.remove(place);
            return None;
        };
        *self.fifo.stamp_mut(place) = stamp;
        Some((place, standing, lifetime))
    }
}
