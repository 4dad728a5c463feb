//! A worker's line to the backend: its mailbox, its wants, and its part in the dump.

use std::{io, rc::Rc, sync::Arc, time::Duration};

use tokio::sync::mpsc;

use crate::{
    cache::{
        Cache, Lifetimes,
        coherence::{
            DumpRequest, GateRequest, InspectRequest, LookupRequest, Mailbox, PendingLookup,
            WorkerCache,
        },
        dump::{self, Dump},
    },
    link::{Host, Moment},
    metrics::WorkerMetrics,
    origin::{OriginCache, OriginChannels, OriginRules},
    worker::Worker,
};

/// Keys a tick that all workers together may ask to have refreshed.
const BACKGROUND_KEYS: usize = 512;

/// What a worker is given to serve a database or an origin.
pub struct StoreChannels {
    pub mailbox: Arc<Mailbox>,
    /// When it is full, a miss fails at once.
    pub wants: mpsc::Sender<LookupRequest>,
    /// When it is full, a gate is undecided.
    pub petitions: mpsc::Sender<GateRequest>,
    /// When it is full, a visitor counts as new.
    pub best_effort: mpsc::Sender<GateRequest>,
    /// When it is full, the name stays pending until it is asked about again.
    pub certificate_asks: mpsc::Sender<Host>,
    pub origin: Option<OriginChannels>,
    pub dump_requests: mpsc::Receiver<DumpRequest>,
    pub inspections: mpsc::Receiver<InspectRequest>,
    pub dump: Option<Arc<Vec<u8>>>,
    pub cache_bytes: usize,
    pub lifetimes: Lifetimes,
    /// How long a request waits before it gives the backend up.
    pub patience: Duration,
}

pub struct Stores {
    pub core: WorkerCache,
    pub(super) origins: Option<OriginCache>,
    pub(super) petitions: mpsc::Sender<GateRequest>,
    pub(super) best_effort: mpsc::Sender<GateRequest>,
    pub(super) certificate_asks: mpsc::Sender<Host>,
    mailbox: Arc<Mailbox>,
    wants: mpsc::Sender<LookupRequest>,
    patience: Duration,
}

impl Stores {
    pub fn new(line: &mut StoreChannels, rules: &OriginRules) -> io::Result<Self> {
        let mut cache = Cache::new(line.cache_bytes, line.lifetimes, fastrand::u64(..))?;
        if let Some(bytes) = line.dump.take()
            && let Ok(dump) = Dump::read(&bytes)
        {
            dump.restore(&mut cache, rules);
        }
        let mut tiers = Self {
            core: WorkerCache::new(cache),
            origins: line.origin.clone().map(OriginCache::new),
            mailbox: Arc::clone(&line.mailbox),
            wants: line.wants.clone(),
            petitions: line.petitions.clone(),
            best_effort: line.best_effort.clone(),
            certificate_asks: line.certificate_asks.clone(),
            patience: line.patience,
        };
        tiers.read_mail();
        Ok(tiers)
    }

    pub fn read_mail(&mut self) {
        while let Some((sequence, message)) = self.mailbox.take() {
            self.core.receive(sequence, &message);
        }
        self.origins.iter_mut().for_each(|it| it.read_mail(&mut self.core.cache));
    }

    pub(super) fn wait(&mut self, inquiry: &Rc<PendingLookup>, now: Moment) {
        let want = self.core.wait(inquiry, now);
        self.send(want);
    }

    pub(super) fn tick(&mut self, workers: usize, now: Moment, metrics: &WorkerMetrics) {
        // Also makes up for a wake-up lost between threads.
        self.read_mail();
        self.origins.iter_mut().for_each(|it| it.tick(now));
        self.core.give_up(self.patience, now);
        let want = self.core.background(BACKGROUND_KEYS.div_ceil(workers));
        metrics.cache_refreshes.add(want.as_ref().map_or(0, |want| want.keys.len() as u64));
        self.send(want);
        self.publish(metrics);
    }

    pub(super) fn publish(&self, metrics: &WorkerMetrics) {
        let fifo = &self.core.cache.fifo;
        metrics.cache_entries.set(fifo.entries() as u64);
        metrics.cache_bytes.set(fifo.bytes() as u64);
        metrics.cache_evictions.set(fifo.evictions());
    }

    fn send(&mut self, want: Option<LookupRequest>) {
        if let Some(Err(unsent)) = want.map(|want| self.wants.try_send(want)) {
            self.core.fail(unsent.into_inner().keys);
        }
    }
}

/// Reads the mailbox for as long as the worker lives. The future ends with the last dump.
pub fn attend(
    worker: &Rc<Worker>,
    StoreChannels { mailbox, origin, mut dump_requests, mut inspections, .. }: StoreChannels,
) -> impl Future<Output = ()> + use<> {
    let [inspected, dumped] = [worker; 2].map(Rc::clone);
    monoio::spawn(async move {
        while let Some(InspectRequest { key, reply }) = inspections.recv().await {
            if let Some(tiers) = inspected.responder.borrow_mut().tiers() {
                tiers.read_mail();
                _ = reply.send(
                    key.and_then(|key| tiers.core.cache.holding(key.as_bytes(), Moment::now())),
                );
            }
        }
    });
    monoio::spawn(read_on_arrival(Rc::clone(worker), mailbox));
    origin.map(|line| monoio::spawn(read_on_arrival(Rc::clone(worker), line.news)));
    monoio::spawn(async move {
        while let Some(DumpRequest { position, reply }) = dump_requests.recv().await {
            if let Some(tiers) = dumped.responder.borrow_mut().tiers() {
                // An edit that the dumper has already put behind it must be applied first.
                tiers.read_mail();
                _ = reply.send(dump::collect(&tiers.core.cache, position));
            }
        }
    })
}

async fn read_on_arrival<M: Clone>(worker: Rc<Worker>, mailbox: Arc<Mailbox<M>>) {
    loop {
        mailbox.arrival().await;
        worker.responder.borrow_mut().tiers().map(Stores::read_mail);
    }
}
