//! A worker's part in origins: it answers from its cache where it can, and otherwise asks the
//! fetcher.

use std::{
    io::Write,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use super::{
    CachedResponse, OriginKey, OriginRule, ResponseStorage,
    messages::{FetchError, FetchRequest, FetchResult, OriginUpdate},
};
use crate::{
    cache::{Cache, Freshness, coherence::Mailbox},
    http::{Page, Request},
    link::{Moment, Scheme, StoredKey},
    metrics::WorkerMetrics,
};

#[derive(Clone)]
pub struct OriginChannels {
    pub updates: Arc<Mailbox<OriginUpdate>>,
    /// When this queue is full, a visitor gets 503, and a refresh is left to a later request.
    pub fetches: mpsc::Sender<FetchRequest>,
}

pub struct OriginCache {
    pub storage: ResponseStorage,
    channels: OriginChannels,
    /// Cached responses whose origin has just failed. Until the given time they are served stale at
    /// once, so that visitors do not each wait for another failure.
    failing_until: HashMap<StoredKey, Moment>,
    /// The key of the current request.
    key: Vec<u8>,
}

/// A request that an origin is to answer.
pub struct OriginRequest<'a> {
    /// The rule's fingerprint, and the rule.
    pub rule: (u64, &'a OriginRule),
    pub request: &'a Request<'a>,
    pub scheme: Scheme,
    /// The result of the fetch, once the request has waited for one.
    pub fetched: Option<&'a FetchResult>,
    pub now: Moment,
}

pub enum OriginAnswer {
    /// The page holds the response that was just fetched.
    Fetched,
    /// The page holds a response from the cache.
    Cached,
    Failed(FetchError),
    /// Call [`OriginCache::fetch`], and ask again when it is done.
    NeedsFetch {
        has_expired_copy: bool,
    },
}

impl OriginCache {
    pub fn new(channels: OriginChannels) -> Self {
        Self {
            storage: ResponseStorage::default(),
            channels,
            failing_until: HashMap::new(),
            key: Vec::new(),
        }
    }

    pub fn apply_updates(&mut self, cache: &mut Cache) {
        while let Some(update) = self.channels.updates.take() {
            match update {
                OriginUpdate::Stored { key, payload, read_at } => {
                    self.failing_until.remove(&key);
                    self.storage.store(cache, key.as_bytes(), &payload, read_at, true);
                }
                OriginUpdate::Dropped(key) => _ = cache.invalidate(key.as_bytes()),
                OriginUpdate::Failing(key, until) => {
                    cache.abandon_refresh(key.as_bytes());
                    self.failing_until.insert(key, until);
                }
                OriginUpdate::Purged(purge) => self.storage.purge(purge),
            }
        }
    }

    pub fn tick(&mut self, now: Moment) {
        self.failing_until.retain(|_, until| now < *until);
    }

    /// Copies the response into `page`, if there is one. It also starts a refresh when one is due.
    pub fn answer(
        &mut self,
        cache: &mut Cache,
        OriginRequest { rule, request, scheme, fetched, now }: OriginRequest,
        metrics: &WorkerMetrics,
        page: &mut Page,
    ) -> OriginAnswer {
        let fetched_response = fetched.and_then(|it| CachedResponse::unpack(it.as_ref().ok()?));
        if let Some(response) = fetched_response.filter(|it| !it.is_failure()) {
            render(&response, now, now, page);
            return OriginAnswer::Fetched;
        }
        OriginKey::write(rule, request, scheme, &mut self.key);
        let Some((slot, freshness, lifetime)) = self.storage.find(cache, &self.key, now) else {
            return match (fetched_response, fetched) {
                (Some(error_response), _) => {
                    render(&error_response, now, now, page);
                    OriginAnswer::Fetched
                }
                (None, Some(result)) => {
                    OriginAnswer::Failed(result.clone().err().unwrap_or(FetchError::Broken))
                }
                (None, None) => OriginAnswer::NeedsFetch { has_expired_copy: false },
            };
        };

        let is_failing =
            !self.failing_until.is_empty() && self.failing_until.contains_key(self.key.as_slice());
        let needs_refresh = match freshness {
            _ if is_failing => cache.record_failing_use(slot, now),
            Freshness::Fresh => cache.record_use_with(slot, lifetime, rule.1.refresh, now),
            _ if fetched.is_none() => return OriginAnswer::NeedsFetch { has_expired_copy: true },
            // This request's own fetch has failed, so the expired copy is served.
            _ => false,
        };
        if needs_refresh && !self.send(true, None) {
            cache.abandon_refresh(&self.key);
        }
        metrics.cache_refreshes.add(needs_refresh.into());
        metrics.stale_answers.add((freshness != Freshness::Fresh).into());

        let entry = cache.fifo.entry(slot);
        let Some(response) = CachedResponse::unpack(entry.payload) else {
            return OriginAnswer::Failed(FetchError::Broken);
        };
        render(&response, Moment(entry.metadata.read_at), now, page);
        OriginAnswer::Cached
    }

    /// Fetches the response that the last call to [`answer`](Self::answer) lacked.
    pub fn fetch(&self, has_expired_copy: bool) -> PendingFetch {
        let (reply, result) = oneshot::channel();
        self.send(has_expired_copy, Some(reply));
        PendingFetch::Waiting(result)
    }

    /// Returns false if the fetcher's queue is full.
    fn send(&self, has_cached_copy: bool, reply: Option<oneshot::Sender<FetchResult>>) -> bool {
        let key = StoredKey::from_bytes(&self.key);
        self.channels.fetches.try_send(FetchRequest::Fetch { key, has_cached_copy, reply }).is_ok()
    }
}

/// One request's wait for the fetcher.
#[derive(Default)]
pub enum PendingFetch {
    #[default]
    NotAsked,
    Waiting(oneshot::Receiver<FetchResult>),
    Done(FetchResult),
}

impl PendingFetch {
    pub fn result(&self) -> Option<&FetchResult> {
        if let Self::Done(result) = self { Some(result) } else { None }
    }

    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        if let Self::Waiting(result) = self {
            // The channel closes with no result if the fetcher's queue was full.
            *self =
                Self::Done(ready!(Pin::new(result).poll(context)).unwrap_or(Err(FetchError::Busy)));
        }
        Poll::Ready(())
    }
}

/// Reuses the page's buffers, so that a hit allocates nothing.
fn render(response: &CachedResponse, read_at: Moment, now: Moment, page: &mut Page) {
    page.status = response.status;
    response.headers.0.clone_into(&mut page.headers);
    let age = now.since(read_at).as_secs() + u64::from(response.age_seconds);
    _ = write!(page.headers, "Age: {age}\r\n");
    page.body.copy_from(response.body);
}
