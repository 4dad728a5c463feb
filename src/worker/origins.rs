//! A worker's line to the fetcher, and its choice between the cache and the origin.

use std::sync::Arc;

use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use crate::{
    cache::{Cache, Place, Standing},
    link::{Moment, Pace, StoredKey},
    miss::{
        Mailbox,
        origin::{Fetched, News, Order},
    },
};

#[derive(Clone)]
pub struct OriginLine {
    pub news: Arc<Mailbox<News>>,
    /// When it is full, a visitor gets 503, and a refresh is left to a later use.
    pub orders: mpsc::Sender<Order>,
}

pub(super) struct Origins {
    line: OriginLine,
    /// Only keys that the cache held, so no more than it can.
    failing_until: HashMap<StoredKey, Moment>,
    /// That of the current request.
    pub key: Vec<u8>,
}

pub(super) enum Held {
    Fresh(Place),
    /// The origin has just failed on it.
    Stale(Place),
    /// It serves only if the origin fails.
    Aged(Place),
    Nothing,
}

impl Origins {
    pub fn new(line: OriginLine) -> Self {
        Self { line, failing_until: HashMap::new(), key: Vec::new() }
    }

    pub fn read_mail(&mut self, cache: &mut Cache) {
        while let Some(news) = self.line.news.take() {
            match news {
                News::Stored { key, payload, read_at } => {
                    self.failing_until.remove(&key);
                    cache.store_answer(key.as_bytes(), &payload, read_at, true);
                }
                News::Dropped(key) => _ = cache.invalidate(key.as_bytes()),
                News::Failing(key, until) => {
                    cache.abandon_refresh(key.as_bytes());
                    self.failing_until.insert(key, until);
                }
                News::Purged(purge) => cache.purge(purge),
            }
        }
    }

    pub fn tick(&mut self, now: Moment) {
        self.failing_until.retain(|_, until| now < *until);
    }

    /// Also asks for a refresh if one is due, and says so.
    pub fn look_up(&mut self, cache: &mut Cache, pace: Pace, now: Moment) -> (Held, bool) {
        let Some((place, standing, lifetime)) = cache.find_answer(&self.key, now) else {
            return (Held::Nothing, false);
        };
        let is_failing =
            !self.failing_until.is_empty() && self.failing_until.contains_key(self.key.as_slice());
        let held = match standing {
            Standing::Fresh => Held::Fresh(place),
            _ if is_failing => Held::Stale(place),
            _ => return (Held::Aged(place), false),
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
    pub fn fetch(&self, is_held: bool) -> oneshot::Receiver<Fetched> {
        let (reply, fetched) = oneshot::channel();
        _ = self.line.orders.try_send(self.order(is_held, Some(reply)));
        fetched
    }

    fn order(&self, is_held: bool, reply: Option<oneshot::Sender<Fetched>>) -> Order {
        Order::Fetch { key: StoredKey::from_bytes(&self.key), is_held, reply }
    }
}
