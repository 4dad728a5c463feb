//! Answers a request on a worker: it takes the route that the pipeline gives, waits where it must, and counts.

use super::{
    Pending, Shared, Stores,
    answer::Answer,
    headers::Finish,
    pipeline::{Builtin, Route},
    search::NoDecision,
};
use crate::{
    access_log::{Exchange, Logger},
    clicks::Recorder,
    gates::{GateResults, GatedLink},
    http::{Handler, Page, Pages, Peer, Request, RequestError, Response},
    link::{
        AddedHeaders, Conventions, Domain, DomainPolicy, GateQuestion, Method, Moment, Scheme,
        Verdict, Visit,
    },
    metrics::{Outcome, Tier, WorkerMetrics},
    origin::{OriginAnswer, OriginRequest, OriginRule, messages::FetchError},
    system::memory::Prefetch,
    table::{HostTable, MatchSource, Scratch, StoredEntry},
    visitor::{Memo, RequestVisitor, VisitorCache},
};

/// Made by [`Resolver::handler`](super::Resolver::handler).
pub struct RequestHandler<'a> {
    pub(super) shared: &'a Shared,
    pub(super) metrics: &'a WorkerMetrics,
    pub(super) table: &'a HostTable,
    pub(super) stores: Option<&'a mut Stores>,
    pub(super) recorder: Option<&'a mut Recorder>,
    pub(super) logger: Option<&'a mut Logger>,
    pub(super) scratch: &'a mut Scratch,
    pub(super) added: &'a AddedHeaders,
    /// Holds the current response's headers, if they had to be merged.
    pub(super) merged_headers: &'a mut Vec<u8>,
    /// Holds a response that was built for the current request.
    pub(super) page: &'a mut Page,
    pub(super) visitors: &'a VisitorCache,
    pub(super) now: Moment,
}

impl Handler for RequestHandler<'_> {
    type Pending = Pending;

    #[inline(always)]
    fn respond(
        &mut self,
        request: &Request,
        peer: Peer,
        pending: &mut Pending,
    ) -> Option<Response<'_>> {
        let scheme = self.shared.trusted_proxies.scheme(peer, request.headers);
        self.added.clear();
        let (answer, tier) = self.resolve(request, peer, scheme, pending)?;
        Some(self.finish(answer, tier, Some(request), peer, scheme))
    }

    fn confirm(&mut self, pending: &Pending) {
        if let Some((waits, recorder)) = pending.0.as_ref().zip(self.recorder.as_mut())
            && !recorder.record_held(&waits.held_click)
        {
            self.metrics.click_queue_overflow.add(1);
        }
    }

    fn has_own_timeout(pending: &Pending) -> bool {
        pending.awaits_origin()
    }

    fn reject(&mut self, error: RequestError, peer: Peer) -> Response<'_> {
        let answer = Answer::Page(self.shared.pages.for_error(error), Outcome::BadRequest);
        self.added.clear();
        let scheme = if peer.is_secure { Scheme::Https } else { Scheme::Http };
        self.finish(answer, Tier::None, None, peer, scheme)
    }

    #[inline]
    fn prefetch(&mut self, path: &[u8], what: Prefetch) {
        self.table.prefetch(path, what);
        if let Some(stores) = &mut self.stores {
            stores.links.prefetch(path, what);
        }
    }

    #[inline(always)]
    fn has_used_its_turn(&self) -> bool {
        self.scratch.has_used_its_turn()
    }

    #[inline]
    fn is_draining(&self) -> bool {
        self.shared.health.is_draining()
    }
}

impl<'a> RequestHandler<'a> {
    /// Counts the answer, adds its headers, and logs it. `request` is `None` if it was rejected.
    #[inline(always)]
    fn finish(
        &mut self,
        answer: Answer<'a>,
        tier: Tier,
        request: Option<&Request>,
        peer: Peer,
        scheme: Scheme,
    ) -> Response<'_> {
        self.metrics.answers(answer.outcome(), tier).add(1);
        let authority = request.map_or(&[][..], |it| it.authority);
        let alt_svc = self.shared.alt_svc.as_ref().filter(|_| peer.is_offered_http3);
        let finish = Finish {
            general: self.table.headers_for(authority, self.scratch),
            alt_svc: alt_svc.map_or(&[], |it| it.line(authority)),
            operators: &self.table.answers.headers,
            added: self.added,
            is_from_file: tier == Tier::File,
            is_secure: scheme == Scheme::Https,
            permanent_max_age: self.table.answers.permanent_max_age,
        };
        let response = finish
            .apply(answer.into_response(&self.scratch.location, self.page), self.merged_headers);
        if let Some(logger) = &mut self.logger {
            let client = || {
                self.shared
                    .trusted_proxies
                    .client(peer.address, request.map(|it| it.headers).unwrap_or_default())
            };
            let exchange = Exchange { at: self.now, scheme, request, response, tier };
            if !logger.log(&exchange, client) {
                self.metrics.access_log_overflow.add(1);
            }
        }
        response
    }

    /// Returns `None` if the request has to wait for `pending`.
    #[inline(always)]
    fn resolve(
        &mut self,
        request: &Request,
        peer: Peer,
        scheme: Scheme,
        pending: &mut Pending,
    ) -> Option<(Answer<'a>, Tier)> {
        let Request { method, authority, path, query, .. } = *request;
        let (pages, proxies) =
            (self.shared.pages.for_host(authority), &self.shared.trusted_proxies);

        let visitor = RequestVisitor {
            request,
            peer: peer.address,
            proxies,
            geo: self.table.geo.as_deref(),
            read_language: self.table.serving_policy().read_language,
            cache: self.visitors,
            memo: Memo::default(),
            notes: None,
        };
        let gate_results =
            pending.0.as_ref().map_or_else(GateResults::default, |waits| waits.gate.results);
        let visit = Visit {
            method,
            scheme,
            authority,
            path,
            query,
            now: self.now,
            visitor: &visitor,
            gatekeeper: &gate_results,
            conventions: Conventions::HOPD,
            policy: DomainPolicy::NONE,
            added: Some(self.added),
        };
        let found = self.search(&visit, &visitor, pending, peer.is_early);
        self.scratch.add_to_turn(&mut visitor.memo.work.borrow_mut());
        let (route, mut tier) = match found {
            Ok((route, _)) if peer.is_early && !route.is_harmless_to_repeat(method) => return None,
            Ok(found) => found,
            Err(NoDecision::Waiting) => return None,
            Err(NoDecision::Unavailable) => return Some((Answer::unavailable(pages), Tier::None)),
            Err(NoDecision::Throttled) => return Some((Answer::too_many(pages, 1), Tier::None)),
        };

        let (decision, origin) = match route {
            Route::Builtin(builtin) => return Some((self.answer_builtin(builtin, pages), tier)),
            Route::Entry(decision) => (decision, None),
            Route::Origin(decision, rule) => (decision, Some(rule)),
        };
        if let MatchSource::Link(domain, link) = decision.matched {
            self.consult_backend(decision.verdict, (domain, link), &visit, &visitor, pending)?;
        }

        // If the origin answers 404, its page is used unless the domain has a not-found target.
        let mut origin_not_found = None;
        if let Some(rule) = origin {
            let answer;
            (answer, tier) = self.ask_origin(rule, &visit, &visitor, pending)?;
            if answer.outcome() != Outcome::NotFound {
                return Some((answer, tier));
            }
            origin_not_found = decision.policy.not_found_target.is_none().then_some(answer);
        }

        match (decision.matched, &mut self.logger) {
            (MatchSource::File(file, entry), Some(logger)) => {
                logger.set_entry(entry.source, Some((self.table.files[file].name.text, entry.line)))
            }
            (MatchSource::Link(domain, link), Some(logger)) => {
                logger.set_entry(self.scratch.name_of(domain, link, path), None)
            }
            _ => {}
        }
        match (decision.matched, &mut self.recorder) {
            // Visits to an erased domain must not bring its paths back.
            (MatchSource::Nothing, _)
                if method.is_get_or_head() && !self.table.is_withheld(authority) =>
            {
                self.metrics.unknown_paths.count(authority, path)
            }
            (_, Some(recorder)) if method != Method::Head && !gate_results.is_repeat() => {
                let arrived_at = pending.0.as_ref().map_or(self.now, |waits| waits.since);
                let times = (arrived_at, self.now);
                let held = peer.is_early.then(|| &mut pending.waits(self.now).held_click);
                if !recorder.record_decision(
                    &decision,
                    self.table,
                    self.scratch,
                    &visitor,
                    times,
                    held,
                ) {
                    self.metrics.click_queue_overflow.add(1);
                }
            }
            _ => {}
        }
        if matches!(decision.verdict, Verdict::NotFound)
            && !matches!(tier, Tier::File | Tier::None)
            && let Some((throttle, client)) =
                self.shared.throttle.as_ref().zip(visitor.rate_limit_address())
        {
            throttle.count_not_found(client, self.now);
        }

        let from_verdict = || {
            Answer::to(decision.verdict, &visit, decision.policy, pages, &mut self.scratch.location)
        };
        Some((origin_not_found.unwrap_or_else(from_verdict), tier))
    }

    #[inline(never)]
    fn answer_builtin(&self, builtin: Builtin<'a>, pages: &'a Pages) -> Answer<'a> {
        if let (Builtin::TlsCheck(Some(host)), Some(stores)) = (&builtin, &self.stores) {
            _ = stores.channels.certificate_asks.try_send(host.clone());
        }
        builtin.answer(pages, |probe| {
            let report = self.shared.health.report(probe, &self.shared.metrics);
            Page::json(if report.ok { 200 } else { 503 }, &report.json())
        })
    }

    /// Returns `None` if the verdict is not final, so the request has to wait and be decided again.
    #[inline(always)]
    fn consult_backend(
        &mut self,
        verdict: Verdict,
        (domain, link): (&Domain, StoredEntry),
        visit: &Visit,
        visitor: &RequestVisitor,
        pending: &mut Pending,
    ) -> Option<()> {
        if pending.0.as_mut().is_some_and(|waits| waits.gate.discard_unless_about(link.id)) {
            return None;
        }
        let Some(stores) = &self.stores else { return Some(()) };
        let mut gated = || GatedLink {
            id: link.id,
            key: self.scratch.key_of(domain, link, visit.path),
            tenant: self.scratch.attribution.map(|it| it.tenant()),
        };
        match verdict {
            Verdict::Ask(question) => {
                let waits = pending.waits(self.now);
                waits.gate.ask(&stores.channels.gates, question, gated(), visitor);
                if let GateQuestion::MayPass(_) = question {
                    self.copy_entries_read(visit, waits);
                }
                return None;
            }
            Verdict::Redirect(..) | Verdict::Admitted(_)
                if link.asks_if_returning && visit.method != Method::Head =>
            {
                stores.channels.gates.remember(gated(), visitor)
            }
            _ => {}
        }
        Some(())
    }

    /// Returns `None` if the request has to wait for a fetch.
    fn ask_origin(
        &mut self,
        rule: (u64, &OriginRule),
        visit: &Visit,
        visitor: &RequestVisitor,
        pending: &mut Pending,
    ) -> Option<(Answer<'a>, Tier)> {
        let (shared, now) = (self.shared, self.now);
        let pages = shared.pages.for_host(visit.authority);
        let Some(Stores { links, origins: Some(origins), .. }) = &mut self.stores else {
            return Some((Answer::unavailable(pages), Tier::None));
        };
        let fetched = pending.0.as_ref().and_then(|waits| waits.fetch.result());
        let request =
            OriginRequest { rule, request: visitor.request, scheme: visit.scheme, fetched, now };
        Some(match origins.answer(&mut links.cache, request, self.metrics, self.page) {
            OriginAnswer::Fetched => (Answer::relayed(self.page), Tier::Origin),
            OriginAnswer::Cached => (Answer::relayed(self.page), Tier::OriginCache),
            OriginAnswer::Failed(FetchError::Busy) => (Answer::unavailable(pages), Tier::None),
            OriginAnswer::Failed(FetchError::TimedOut) => {
                (Answer::Page(&pages.gateway_timeout, Outcome::BadGateway), Tier::Origin)
            }
            OriginAnswer::Failed(FetchError::Broken) => {
                (Answer::Page(&pages.bad_gateway, Outcome::BadGateway), Tier::Origin)
            }
            // A request that has waited for the database has already passed the throttle.
            OriginAnswer::NeedsFetch { has_expired_copy: false }
                if pending.0.is_none() && shared.is_throttled(visitor, now) =>
            {
                (Answer::too_many(pages, 1), Tier::None)
            }
            OriginAnswer::NeedsFetch { has_expired_copy } => {
                pending.waits(now).fetch = origins.fetch(has_expired_copy);
                return None;
            }
        })
    }
}
