//! A worker's line to the fetcher, and its choice between the cache and the origin.

use std::sync::Arc;

use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use super::messages::{FetchRequest, FetchResult, OriginUpdate};
use crate::{
    cache::{Cache, Freshness, RefreshPolicy, Slot, coherence::Mailbox},
    link::{Moment, StoredKey},
};

#[derive(Clone)]
pub struct OriginChannels {
    pub news: Arc<Mailbox<OriginUpdate>>,
    /// When it is full, a visitor gets 503, and a refresh is left to a later use.
    pub orders: mpsc::Sender<FetchRequest>,
}

pub struct OriginCache {
    line: OriginChannels,
    /// Only keys that the cache held, so no more than it can.
    failing_until: HashMap<StoredKey, Moment>,
    /// That of the current request.
    pub key: Vec<u8>,
}

pub enum Cached {
    Fresh(Slot),
    /// The origin has just failed on it.
    Stale(Slot),
    /// It serves only if the origin fails.
    Aged(Slot),
    Nothing,
}

impl OriginCache {
    pub fn new(line: OriginChannels) -> Self {
        Self { line, failing_until: HashMap::new(), key: Vec::new() }
    }

    pub fn read_mail(&mut self, cache: &mut Cache) {
        while let Some(news) = self.line.news.take() {
            match news {
                OriginUpdate::Stored { key, payload, read_at } => {
                    self.failing_until.remove(&key);
                    cache.store_answer(key.as_bytes(), &payload, read_at, true);
                }
                OriginUpdate::Dropped(key) => _ = cache.invalidate(key.as_bytes()),
                OriginUpdate::Failing(key, until) => {
                    cache.abandon_refresh(key.as_bytes());
                    self.failing_until.insert(key, until);
                }
                OriginUpdate::Purged(purge) => cache.purge(purge),
            }
        }
    }

    pub fn tick(&mut self, now: Moment) {
        self.failing_until.retain(|_, until| now < *until);
    }

    /// Also asks for a refresh if one is due, and says so.
    pub fn look_up(
        &mut self,
        cache: &mut Cache,
        pace: RefreshPolicy,
        now: Moment,
    ) -> (Cached, bool) {
        let Some((place, standing, lifetime)) = cache.find_answer(&self.key, now) else {
            return (Cached::Nothing, false);
        };
        let is_failing =
            !self.failing_until.is_empty() && self.failing_until.contains_key(self.key.as_slice());
        let held = match standing {
            Freshness::Fresh => Cached::Fresh(place),
            _ if is_failing => Cached::Stale(place),
            _ => return (Cached::Aged(place), false),
        };
        let is_due = match is_failing {
            true => cache.use_failing(place, now),
            false => cache.use_ageing(place, lifetime, pace, now),
        };
        if is_due && self.line.orders.try_send(self.order(true, None)).is_err() {
            cache.abandon_refresh(&self.key);
        }
        (held, is_due)
    }

    /// An order that cannot be sent is dropped, which its receiver takes for a busy fetcher.
    pub fn fetch(&self, is_held: bool) -> oneshot::Receiver<FetchResult> {
        let (reply, fetched) = oneshot::channel();
        _ = self.line.orders.try_send(self.order(is_held, Some(reply)));
        fetched
    }

    fn order(&self, is_held: bool, reply: Option<oneshot::Sender<FetchResult>>) -> FetchRequest {
        FetchRequest::Fetch { key: StoredKey::from_bytes(&self.key), is_held, reply }
    }
}
