//! Keeps origins' responses in a worker's cache, where they share the memory budget with links.
//!
//! Unlike a link, a response is fresh for a lifetime of its own, or until it is purged.

use std::{collections::VecDeque, time::Duration};

use super::{CachedResponse, OriginKey, OriginRules, Prefix, Purge};
use crate::{
    cache::{
        CLOCK_SLACK, Cache, CacheEntry, EXPENDABLE, Freshness, Metadata, Slot, UNCONFIRMED,
        dump::Dump,
    },
    link::Moment,
};

/// A response that was stored before the oldest remembered purge is dropped.
const REMEMBERED_PURGES: usize = 1024;

/// A purge does not walk the cache. Each entry records how many purges there had been when it was
/// last used, and is compared with the later ones when it is next used.
#[derive(Debug, Default)]
pub struct ResponseStorage {
    purge_count: u32,
    /// Newest first.
    recent_purges: VecDeque<Purge>,
}

impl ResponseStorage {
    pub fn purge(&mut self, purge: Purge) {
        self.recent_purges.truncate(REMEMBERED_PURGES);
        self.recent_purges.push_front(purge);
        self.purge_count = self.purge_count.wrapping_add(1);
    }

    /// A response that is not confirmed is never fresh: it is served only if a new fetch fails.
    pub fn store(
        &self,
        cache: &mut Cache,
        key: &[u8],
        payload: &[u8],
        read_at: Moment,
        is_confirmed: bool,
    ) {
        let is_not_found = CachedResponse::unpack(payload).is_none_or(|it| it.status == 404);
        let flags =
            if is_confirmed { 0 } else { UNCONFIRMED } | if is_not_found { EXPENDABLE } else { 0 };
        let metadata =
            Metadata { read_at: read_at.0, epoch: self.purge_count, touched_at: 0, flags };
        cache.fifo.renew(CacheEntry { key, payload, metadata });
    }

    /// Finds a response that is fresh or may be served stale, and gives its lifetime. Any other is
    /// removed.
    pub fn find(
        &self,
        cache: &mut Cache,
        key: &[u8],
        now: Moment,
    ) -> Option<(Slot, Freshness, Duration)> {
        let slot = cache.fifo.find(key)?;
        let entry = cache.fifo.entry(slot);
        let assess = |(metadata, response): (Metadata, CachedResponse)| {
            let read_at = Some(Moment(metadata.read_at)).filter(|&at| at <= now + CLOCK_SLACK)?;
            let expires_at = read_at + response.lifetime;
            let freshness = if now < expires_at && metadata.flags & UNCONFIRMED == 0 {
                Freshness::Fresh
            } else {
                (response.may_be_stale && now < expires_at + cache.lifetimes.outage)
                    .then_some(Freshness::Stale)?
            };
            Some((metadata, freshness, response.lifetime))
        };
        let Some((metadata, freshness, lifetime)) =
            self.after_purges(&entry).zip(CachedResponse::unpack(entry.payload)).and_then(assess)
        else {
            cache.fifo.remove(slot);
            return None;
        };
        *cache.fifo.metadata_mut(slot) = metadata;
        Some((slot, freshness, lifetime))
    }

    /// When the response was fetched, if it is worth writing to the dump.
    pub fn dump_time(&self, entry: &CacheEntry) -> Option<Moment> {
        self.after_purges(entry)
            .filter(|it| it.flags & EXPENDABLE == 0)
            .map(|it| Moment(it.read_at))
    }

    /// Puts the dump's responses in the cache, except those that were purged or whose rule has
    /// changed.
    pub fn restore(&self, cache: &mut Cache, dump: &Dump, rules: &OriginRules) {
        let purged: Vec<_> = dump.edited_keys().filter_map(Prefix::from_key).collect();
        // With a database, another replica may have received a purge while this one was down.
        let is_confirmed = dump.head.database_id.is_nil();
        for (key, payload, read_at) in dump.entries() {
            let Some(parts) = OriginKey::read(key) else { continue };
            if rules.get(parts.rule).is_some() && !purged.iter().any(|it| it.covers(key)) {
                match CachedResponse::verify(payload, &parts) {
                    Ok(()) => self.store(cache, key, payload, read_at, is_confirmed),
                    Err(damage) => {
                        tracing::warn!("an origin's answer in the dump is not used: {damage}")
                    }
                }
            }
        }
    }

    /// The entry's metadata once the purges since its last use are applied. `None` if one removes
    /// it.
    fn after_purges(&self, entry: &CacheEntry) -> Option<Metadata> {
        let mut metadata = entry.metadata;
        for index in 0..self.purge_count.wrapping_sub(metadata.epoch) as usize {
            match self.recent_purges.get(index)? {
                Purge::Below(prefix) if prefix.covers(entry.key) => return None,
                Purge::Below(_) => {}
                Purge::Revalidate => metadata.flags |= UNCONFIRMED,
            }
        }
        Some(Metadata { epoch: self.purge_count, ..metadata })
    }
}
