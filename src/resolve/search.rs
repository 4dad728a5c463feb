//! Routes a request with the worker's cache standing in for the database, and starts a
//! lookup if the cache cannot tell.

use super::{Pending, handler::RequestHandler, pending::Waits, pipeline::Route};
use crate::{
    cache::coherence::FoundIn,
    link::Visit,
    metrics::Tier,
    table::{DomainState, MatchSource, NeedsLookup},
    visitor::RequestVisitor,
};

pub(super) enum NoDecision {
    /// A lookup is under way, or may not start before the handshake completes.
    Waiting,
    /// The lookup failed, or the database has never been reached.
    Unavailable,
    /// The visitor is over the not-found limit, so no lookup was started.
    Throttled,
}

impl<'a> RequestHandler<'a> {
    #[inline(always)]
    pub(super) fn search(
        &mut self,
        visit: &Visit,
        visitor: &RequestVisitor,
        pending: &mut Pending,
        is_early: bool,
    ) -> Result<(Route<'a>, Tier), NoDecision> {
        let (pipeline, table) = (&self.shared.pipeline, self.table);
        let with_tier = |route: Route<'a>, stored: Tier| {
            let tier = match &route {
                Route::Builtin(_) => Tier::None,
                Route::Entry(decision) | Route::Origin(decision, _) => match decision.matched {
                    MatchSource::File(..) => Tier::File,
                    MatchSource::Root | MatchSource::Path => Tier::None,
                    MatchSource::Link(..) | MatchSource::Nothing => stored,
                },
            };
            (route, tier)
        };
        let Some(stores) = self.stores.as_deref_mut() else {
            let route = pipeline.route(table, visit, self.scratch, &mut ());
            return Ok(with_tier(
                route.map_err(|NeedsLookup| NoDecision::Unavailable)?,
                Tier::None,
            ));
        };
        let fills = pending.0.as_ref().and_then(|waits| Some(waits.lookup.as_ref()?.fills()));
        let mut lookups = stores.links.lookups(fills.as_ref().map_or(&[], |fills| fills), self.now);
        if let Ok(route) = pipeline.route(table, visit, self.scratch, &mut lookups) {
            if lookups.served_stale {
                self.metrics.stale_answers.add(1);
            }
            let tier = match lookups.fetched_from {
                None if lookups.was_asked => Tier::Cache,
                None => Tier::None,
                Some(FoundIn::Shared) => Tier::Shared,
                Some(FoundIn::Redis) => Tier::Redis,
                Some(FoundIn::Postgres) => Tier::Postgres,
            };
            return Ok(with_tier(route, tier));
        }
        if is_early {
            return Err(NoDecision::Waiting);
        }
        // The visitor's click is already spent, so they get the link as it was when they were
        // admitted.
        if lookups.failed
            && let Some(waits) = pending.0.as_ref().filter(|it| it.gate.results.is_granted())
        {
            let mut copies = stores.links.lookups(&waits.read_before_gate, self.now);
            let route = pipeline.route(table, visit, self.scratch, &mut copies);
            return Ok(with_tier(
                route.map_err(|NeedsLookup| NoDecision::Unavailable)?,
                Tier::Cache,
            ));
        }
        if lookups.failed || matches!(self.table.database, DomainState::Unread) {
            return Err(NoDecision::Unavailable);
        }
        // The throttle is meant for scanners. It exempts rechecks of cached links, requests that it
        // has already let through, and requests that only join a lookup in progress.
        let is_exempt =
            lookups.rechecks_link || pending.0.is_some() || !stores.links.needs_new_lookup();
        drop(fills);
        if !is_exempt && self.shared.is_throttled(visitor, self.now) {
            return Err(NoDecision::Throttled);
        }
        let lookup = pending
            .waits(self.now)
            .lookup
            .get_or_insert_with(|| stores.links.pending_lookup(self.now));
        stores.look_up(lookup, self.now);
        Err(NoDecision::Waiting)
    }

    /// Copies the cache entries that this visit reads, since they may be evicted while its gate is
    /// decided.
    pub(super) fn copy_entries_read(&mut self, visit: &Visit, waits: &mut Waits) {
        let Some(stores) = self.stores.as_deref_mut() else { return };
        let fills = waits.lookup.as_ref().map(|lookup| lookup.fills());
        let mut recording =
            stores.links.lookups(fills.as_ref().map_or(&[], |fills| fills), self.now).recording();
        _ = self.shared.pipeline.route(self.table, visit, self.scratch, &mut recording);
        waits.read_before_gate = recording.values;
    }
}
