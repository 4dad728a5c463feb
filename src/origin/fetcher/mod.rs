//! The thread that asks origins: one fetch for each key however many want it, and purges in order with them.

mod client;
mod connection;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};

use self::client::OriginClient;
use super::{
    Cacheability, CachedResponse, OriginKey, OriginRules, Prefix, Purge, PurgeQueue,
    messages::{FetchError, FetchRequest, FetchResult, OriginUpdate},
};
use crate::{
    cache::{coherence::Mailbox, dump::writer::DumpHandle},
    link::{Moment, StoredKey},
    metrics::Metrics,
};

pub use client::MAX_CONNECTIONS;

/// Past this many fetches of one rule, a visitor gets 503. Refreshes get a quarter of it.
const MAX_IN_HAND: usize = 4096;
/// How long an answer waits here for the orders that crossed it on its way to the cores.
const LINGER: Duration = Duration::from_millis(100);
/// How long after a failure visitors are spared the wait for another, beyond the rule's timeout.
const FAILING_FOR: Duration = Duration::from_secs(5);

pub struct Fetcher {
    clients: HashMap<u64, OriginClient>,
    cores: Vec<Arc<Mailbox<OriginUpdate>>>,
    purges: PurgeQueue,
    dump_handle: DumpHandle,
    flights: RefCell<HashMap<StoredKey, Rc<Fetch>>>,
}

/// What the daemon gives the fetcher's thread.
pub struct FetcherConfig {
    pub rules: Arc<OriginRules>,
    pub orders: mpsc::Receiver<FetchRequest>,
    pub cores: Vec<Arc<Mailbox<OriginUpdate>>>,
    pub purges: PurgeQueue,
    pub dump_handle: DumpHandle,
    pub metrics: Arc<Metrics>,
    /// Whose pool of threads looks names up.
    pub resolver: tokio::runtime::Handle,
}

#[derive(Default)]
struct Fetch {
    waiters: RefCell<Vec<oneshot::Sender<FetchResult>>>,
    is_held: Cell<bool>,
    /// A purge overtook it. It is then not cached, and answers only those who asked earlier.
    is_outdated: Cell<bool>,
    landed: RefCell<Option<Arc<[u8]>>>,
}

/// Runs until the sender of `stop` is dropped.
pub async fn run(
    config: FetcherConfig,
    mut stop: oneshot::Receiver<()>,
    on_ready: impl FnOnce(),
) -> anyhow::Result<()> {
    let FetcherConfig { rules, mut orders, cores, purges, dump_handle, metrics, resolver } = config;
    let clients = rules.iter().map(|(id, rule)| {
        Ok((id, OriginClient::new(rule.clone(), resolver.clone(), Arc::clone(&metrics))?))
    });
    let clients = clients.collect::<anyhow::Result<_>>()?;
    let fetcher =
        Rc::new(Fetcher { clients, cores, purges, dump_handle, flights: RefCell::default() });
    on_ready();
    loop {
        let order = tokio::select! {
            order = orders.recv() => order,
            _ = &mut stop => None,
            () = fetcher.purges.0.arrival() => {
                fetcher.apply_purges();
                continue;
            }
        };
        fetcher.apply_purges();
        match order {
            Some(FetchRequest::Fetch { key, is_held, reply }) => fetcher.join(key, is_held, reply),
            Some(FetchRequest::Settle(reply)) => _ = reply.send(()),
            None => return Ok(()),
        }
    }
}

impl Fetcher {
    fn apply_purges(&self) {
        while let Some(purge) = self.purges.0.take() {
            let covers = |key: &StoredKey| !matches!(&purge, Purge::Below(prefix) if !prefix.covers(key.as_bytes()));
            self.flights
                .borrow_mut()
                .extract_if(|key, _| covers(key))
                .for_each(|(_, it)| it.is_outdated.set(true));
            self.post(&OriginUpdate::Purged(purge.clone()));
            // After the cores, so that no dump taken from one can come between.
            if let Purge::Below(prefix) = purge {
                self.dump_handle.edited([prefix.to_key()].into());
            }
        }
    }

    fn join(
        self: &Rc<Self>,
        key: StoredKey,
        is_held: bool,
        reply: Option<oneshot::Sender<FetchResult>>,
    ) {
        let mut flights = self.flights.borrow_mut();
        // A refresh is asked for by a core that has the answer which lingers here.
        let joined =
            flights.get(&key).filter(|it| reply.is_some() || it.landed.borrow().is_none()).cloned();
        let flight = joined.unwrap_or_else(|| {
            let flight = Rc::<Fetch>::default();
            flights.insert(key.clone(), Rc::clone(&flight));
            monoio::spawn(Rc::clone(self).fly(key, Rc::clone(&flight)));
            flight
        });
        flight.is_held.update(|was_held| was_held || is_held);
        match (flight.landed.borrow().clone(), reply) {
            (Some(payload), Some(reply)) => _ = reply.send(Ok(payload)),
            (_, reply) => flight.waiters.borrow_mut().extend(reply),
        }
    }

    async fn fly(self: Rc<Self>, key: StoredKey, flight: Rc<Fetch>) {
        let room = if flight.waiters.borrow().is_empty() { MAX_IN_HAND / 4 } else { MAX_IN_HAND };
        let outcome = self.fetch(&key, room).await;
        self.apply_purges();
        let lifetime = outcome.as_ref().map_or(Duration::ZERO, |(_, terms)| terms.lifetime);
        let answer = outcome.as_ref().ok().and_then(|(payload, _)| CachedResponse::unpack(payload));
        let is_failure = answer.is_none_or(|it| it.is_failure());
        // No crash may bring back an answer that the origin has withdrawn.
        let is_withdrawn =
            !is_failure && (lifetime.is_zero() || answer.is_some_and(|it| it.status == 404));
        match &outcome {
            _ if flight.is_outdated.get() => {}
            Ok((payload, _)) if !lifetime.is_zero() => {
                flight.landed.replace(Some(Arc::clone(payload)));
                self.post(&OriginUpdate::Stored {
                    key: key.clone(),
                    payload: Arc::clone(payload),
                    read_at: Moment::now(),
                });
            }
            _ if !flight.is_held.get() => {}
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

        if is_withdrawn && flight.is_held.get() {
            self.dump_handle.edited([key.clone()].into());
        }

        let is_for_all = !lifetime.is_zero()
            || (is_failure && !outcome.as_ref().is_ok_and(|(_, terms)| terms.is_private));
        for (index, waiter) in flight.waiters.take().into_iter().enumerate() {
            if is_for_all || index == 0 {
                _ = waiter.send(outcome.clone().map(|(payload, _)| payload));
            } else {
                let (fetcher, key) = (Rc::clone(&self), key.clone());
                monoio::spawn(async move {
                    _ = waiter
                        .send(fetcher.fetch(&key, MAX_IN_HAND).await.map(|(payload, _)| payload))
                });
            }
        }

        if flight.landed.borrow().is_some() {
            monoio::time::sleep(LINGER.min(lifetime / 4)).await;
        }
        let mut flights = self.flights.borrow_mut();
        if flights.get(&key).is_some_and(|it| Rc::ptr_eq(it, &flight)) {
            flights.remove(&key);
        }
    }

    async fn fetch(
        &self,
        key: &StoredKey,
        room: usize,
    ) -> Result<(Arc<[u8]>, Cacheability), FetchError> {
        let (key, client) = self.client(key).ok_or(FetchError::Broken)?;
        let response = client.fetch(&key, room).await?;
        let terms = Cacheability::of(&client.rule, &response, Moment::now());
        Ok((CachedResponse::pack(&key, &client.rule, &response, &terms).into(), terms))
    }

    fn client<'a>(&self, key: &'a StoredKey) -> Option<(OriginKey<'a>, &OriginClient)> {
        let key = OriginKey::read(key.as_bytes())?;
        Some((key, self.clients.get(&key.rule)?))
    }

    fn post(&self, news: &OriginUpdate) {
        let overflow = OriginUpdate::Purged(Purge::Below(Prefix::default()));
        self.cores.iter().for_each(|core| core.post(news, &overflow));
    }
}
