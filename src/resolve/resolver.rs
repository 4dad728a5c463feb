//! The state that requests are resolved with.

use std::sync::Arc;

use super::{AltSvc, Pipeline, Stores, Throttle, handler::RequestHandler};
use crate::{
    access_log::Logger,
    clicks::Recorder,
    http::{Page, Pages, TrustedProxies},
    link::{AddedHeaders, Moment},
    metrics::{Features, Metrics, health::Health},
    table::{HostTable, Published, Scratch, TableReader},
    visitor::{RequestVisitor, VisitorCache},
};

/// What all workers share. A hit writes to none of it, apart from the worker's own metrics.
#[derive(Debug)]
pub struct Shared {
    pub table: Arc<Published>,
    pub pipeline: Pipeline,
    pub pages: Pages,
    pub trusted_proxies: TrustedProxies,
    pub throttle: Option<Throttle>,
    /// `None` if there is no QUIC listener.
    pub alt_svc: Option<AltSvc>,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
}

impl Shared {
    /// For one worker with the default settings, outside a daemon.
    pub fn standalone(table: HostTable) -> Self {
        Self {
            table: Arc::new(Published::new(table)),
            pipeline: Pipeline::default(),
            pages: Pages::default(),
            trusted_proxies: TrustedProxies::default(),
            throttle: None,
            alt_svc: None,
            metrics: Arc::new(Metrics::new(1, Features::default())),
            health: Arc::default(),
        }
    }

    /// Whether this visitor is over the not-found limit and the shared allowance is used up, so
    /// that their cache miss must not cause a lookup or a fetch.
    pub(super) fn is_throttled(&self, visitor: &RequestVisitor, now: Moment) -> bool {
        self.throttle.as_ref().is_some_and(|throttle| {
            visitor.rate_limit_address().is_some_and(|it| !throttle.admits(it, now))
        })
    }
}

/// The state that belongs to one worker.
pub struct Resolver {
    /// `None` if only files are served.
    pub stores: Option<Stores>,
    pub logger: Option<Logger>,
    shared: Arc<Shared>,
    worker: usize,
    table: TableReader,
    recorder: Option<Recorder>,
    scratch: Scratch,
    page: Page,
    added: AddedHeaders,
    merged_headers: Vec<u8>,
    visitors: VisitorCache,
}

impl Resolver {
    pub fn new(
        shared: Arc<Shared>,
        worker: usize,
        stores: Option<Stores>,
        recorder: Option<Recorder>,
    ) -> Self {
        if let Some(stores) = &stores {
            stores.update_metrics(&shared.metrics.workers[worker]);
        }
        Self {
            table: shared.table.reader(),
            shared,
            worker,
            stores,
            recorder,
            scratch: Scratch::default(),
            page: Page::default(),
            logger: None,
            added: AddedHeaders::default(),
            merged_headers: Vec::new(),
            visitors: VisitorCache::default(),
        }
    }

    /// A handler for the requests that have arrived by `now`. All of them see the same host table.
    #[inline(always)]
    pub fn handler(&mut self, now: Moment) -> RequestHandler<'_> {
        self.scratch.start_turn();
        RequestHandler {
            shared: &self.shared,
            metrics: &self.shared.metrics.workers[self.worker],
            table: self.table.current(),
            stores: self.stores.as_mut(),
            recorder: self.recorder.as_mut(),
            scratch: &mut self.scratch,
            page: &mut self.page,
            logger: self.logger.as_mut(),
            added: &self.added,
            merged_headers: &mut self.merged_headers,
            visitors: &self.visitors,
            now,
        }
    }

    /// The periodic work, which is done whether or not requests come.
    pub fn tick(&mut self, now: Moment) {
        // An idle worker would otherwise keep a replaced table from being freed.
        self.table.current();
        let workers = &self.shared.metrics.workers;
        if let Some(stores) = &mut self.stores {
            stores.tick(workers.len(), now, &workers[self.worker]);
        }
    }
}
