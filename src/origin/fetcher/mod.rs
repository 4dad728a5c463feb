//! The thread that fetches from origins. Concurrent requests for one key share a single fetch.
//! Purges also pass through this thread, so that workers get them in order with the responses.

mod client;
mod connection;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

pub use client::MAX_CONNECTIONS;
use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use self::client::OriginClient;
use super::{
    Cacheability, CachedResponse, OriginKey, OriginRules, Prefix, Purge, PurgeQueue,
    messages::{FetchError, FetchRequest, FetchResult, OriginUpdate},
};
use crate::{
    cache::{
        coherence::{Edited, Mailbox},
        dump::writer::DumpHandle,
    },
    link::{Moment, StoredKey},
    metrics::Metrics,
    system::control::Control,
};

/// With this many fetches in progress for one rule, a visitor gets 503. Background refreshes are
/// refused at a quarter of it.
const MAX_IN_PROGRESS: usize = 4096;
/// How long a completed fetch is kept, to answer the requests that workers sent before its response
/// reached their caches.
const LINGER: Duration = Duration::from_millis(100);
/// After a failed fetch, visitors get the stale copy without waiting for the origin, for this long
/// plus the rule's timeout.
const FAILING_FOR: Duration = Duration::from_secs(5);

struct Fetcher {
    clients: HashMap<u64, OriginClient>,
    mailboxes: Vec<Arc<Mailbox<OriginUpdate>>>,
    purges: PurgeQueue,
    dump_handle: DumpHandle,
    fetches: RefCell<HashMap<StoredKey, Rc<Fetch>>>,
}

/// What the daemon gives the fetcher's thread.
pub struct FetcherConfig {
    pub rules: Arc<OriginRules>,
    pub requests: mpsc::Receiver<FetchRequest>,
    pub mailboxes: Vec<Arc<Mailbox<OriginUpdate>>>,
    pub purges: PurgeQueue,
    pub dump_handle: DumpHandle,
    pub metrics: Arc<Metrics>,
    /// The runtime whose blocking threads do the DNS lookups.
    pub resolver: tokio::runtime::Handle,
}

/// One fetch, shared by all the requests for its key.
#[derive(Default)]
struct Fetch {
    waiters: RefCell<Vec<oneshot::Sender<FetchResult>>>,
    /// Whether a worker that asked has a cached copy.
    has_cached_copy: Cell<bool>,
    /// A purge covered the key after the fetch began. The response is then not cached, and goes
    /// only to the requests that joined before the purge.
    is_outdated: Cell<bool>,
    /// The payload, once it has been sent to the workers' caches.
    cached_payload: RefCell<Option<Arc<[u8]>>>,
}

pub async fn run(
    config: FetcherConfig,
    control: Control,
    on_ready: impl FnOnce(),
) -> anyhow::Result<()> {
    let FetcherConfig { rules, mut requests, mailboxes, purges, dump_handle, metrics, resolver } =
        config;
    let clients = rules.iter().map(|(id, rule)| {
        Ok((id, OriginClient::new(rule.clone(), resolver.clone(), Arc::clone(&metrics))?))
    });
    let clients = clients.collect::<anyhow::Result<_>>()?;
    let fetcher =
        Rc::new(Fetcher { clients, mailboxes, purges, dump_handle, fetches: RefCell::default() });
    on_ready();
    loop {
        let request = tokio::select! {
            request = requests.recv() => request,
            () = control.stopped() => None,
            () = fetcher.purges.0.arrival() => {
                fetcher.apply_purges();
                continue;
            }
        };
        fetcher.apply_purges();
        match request {
            Some(FetchRequest::Fetch { key, has_cached_copy, reply }) => {
                fetcher.join(key, has_cached_copy, reply)
            }
            Some(FetchRequest::Barrier(reply)) => _ = reply.send(()),
            None => return Ok(()),
        }
    }
}

impl Fetcher {
    fn apply_purges(&self) {
        while let Some(purge) = self.purges.0.take() {
            let covers = |key: &StoredKey| !matches!(&purge, Purge::Below(prefix) if !prefix.covers(key.as_bytes()));
            self.fetches
                .borrow_mut()
                .extract_if(|key, _| covers(key))
                .for_each(|(_, it)| it.is_outdated.set(true));
            self.post(&OriginUpdate::Purged(purge.clone()));
            // The workers are told first. Otherwise the purge could be appended to the old dump,
            // and a new dump then be taken from a worker that has not yet received it.
            if let Purge::Below(prefix) = purge {
                self.dump_handle.edited(&Edited::Keys([prefix.to_key()].into()));
            }
        }
    }

    /// Adds a request to the fetch for `key`, and starts one if there is none.
    fn join(
        self: &Rc<Self>,
        key: StoredKey,
        has_cached_copy: bool,
        reply: Option<oneshot::Sender<FetchResult>>,
    ) {
        let mut fetches = self.fetches.borrow_mut();
        // A refresh never joins a completed fetch, since its worker already has that response.
        let joined = fetches
            .get(&key)
            .filter(|it| reply.is_some() || it.cached_payload.borrow().is_none())
            .cloned();
        let fetch = joined.unwrap_or_else(|| {
            let fetch = Rc::<Fetch>::default();
            fetches.insert(key.clone(), Rc::clone(&fetch));
            monoio::spawn(Rc::clone(self).run_fetch(key, Rc::clone(&fetch)));
            fetch
        });
        fetch.has_cached_copy.update(|had_copy| had_copy || has_cached_copy);
        match (fetch.cached_payload.borrow().clone(), reply) {
            (Some(payload), Some(reply)) => _ = reply.send(Ok(payload)),
            (_, reply) => fetch.waiters.borrow_mut().extend(reply),
        }
    }

    async fn run_fetch(self: Rc<Self>, key: StoredKey, fetch: Rc<Fetch>) {
        let capacity =
            if fetch.waiters.borrow().is_empty() { MAX_IN_PROGRESS / 4 } else { MAX_IN_PROGRESS };
        let outcome = self.fetch(&key, capacity).await;
        self.apply_purges();
        let lifetime =
            outcome.as_ref().map_or(Duration::ZERO, |(_, cacheability)| cacheability.lifetime);
        let response =
            outcome.as_ref().ok().and_then(|(payload, _)| CachedResponse::unpack(payload));
        let is_failure = response.is_none_or(|it| it.is_failure());
        // If the origin has withdrawn a cached response, the dump must be told too, or a restart
        // after a crash would bring the response back.
        let is_withdrawn =
            !is_failure && (lifetime.is_zero() || response.is_some_and(|it| it.status == 404));
        match &outcome {
            _ if fetch.is_outdated.get() => {}
            Ok((payload, _)) if !lifetime.is_zero() => {
                fetch.cached_payload.replace(Some(Arc::clone(payload)));
                self.post(&OriginUpdate::Stored {
                    key: key.clone(),
                    payload: Arc::clone(payload),
                    read_at: Moment::now(),
                });
            }
            _ if !fetch.has_cached_copy.get() => {}
            _ if is_failure => {
                let timeout =
                    self.client(&key).map_or(Duration::ZERO, |(_, client)| client.rule.timeout);
                self.post(&OriginUpdate::Failing(
                    key.clone(),
                    Moment::now() + timeout + FAILING_FOR,
                ));
            }
            _ => self.post(&OriginUpdate::Dropped(key.clone())),
        }

        if is_withdrawn && fetch.has_cached_copy.get() {
            self.dump_handle.edited(&Edited::Keys([key.clone()].into()));
        }

        // A response that cannot be shared goes to the first waiter, and each of the others gets a
        // fetch of its own.
        let is_shareable = !lifetime.is_zero()
            || (is_failure
                && !outcome.as_ref().is_ok_and(|(_, cacheability)| cacheability.is_private));
        for (index, waiter) in fetch.waiters.take().into_iter().enumerate() {
            if is_shareable || index == 0 {
                _ = waiter.send(outcome.clone().map(|(payload, _)| payload));
            } else {
                let (fetcher, key) = (Rc::clone(&self), key.clone());
                monoio::spawn(async move {
                    _ = waiter.send(
                        fetcher.fetch(&key, MAX_IN_PROGRESS).await.map(|(payload, _)| payload),
                    )
                });
            }
        }

        if fetch.cached_payload.borrow().is_some() {
            monoio::time::sleep(LINGER.min(lifetime / 4)).await;
        }
        let mut fetches = self.fetches.borrow_mut();
        if fetches.get(&key).is_some_and(|it| Rc::ptr_eq(it, &fetch)) {
            fetches.remove(&key);
        }
    }

    async fn fetch(
        &self,
        key: &StoredKey,
        capacity: usize,
    ) -> Result<(Arc<[u8]>, Cacheability), FetchError> {
        let (key, client) = self.client(key).ok_or(FetchError::Broken)?;
        let response = client.fetch(&key, capacity).await?;
        let cacheability = Cacheability::of(&client.rule, &response, Moment::now());
        Ok((
            CachedResponse::pack(&key, &client.rule, &response, &cacheability).into(),
            cacheability,
        ))
    }

    fn client<'a>(&self, key: &'a StoredKey) -> Option<(OriginKey<'a>, &OriginClient)> {
        let key = OriginKey::read(key.as_bytes())?;
        Some((key, self.clients.get(&key.rule)?))
    }

    fn post(&self, update: &OriginUpdate) {
        let overflow = OriginUpdate::Purged(Purge::Below(Prefix::default()));
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(update, &overflow));
    }
}
