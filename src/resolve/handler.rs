//! The steps that every request goes through, in order.

use super::{Pending, Shared, Stores, answer::Answer, search::NoDecision};
use crate::{
    clicks::Recorder,
    gates::{GateResults, GatedLink},
    http::{Handler, Page, Peer, Request, RequestError, Response},
    link::{
        Conventions, Domain, DomainPolicy, GateQuestion, Method, Moment, Scheme, Verdict, Visit,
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
    pub(super) scratch: &'a mut Scratch,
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
        let (answer, tier) = self.resolve(request, peer, pending)?;
        self.metrics.answers(answer.outcome(), tier).add(1);
        Some(answer.into_response(&self.scratch.location, self.page))
    }

    fn has_own_timeout(pending: &Pending) -> bool {
        pending.awaits_origin()
    }

    fn reject(&mut self, error: RequestError) -> Response<'_> {
        self.metrics.answers(Outcome::BadRequest, Tier::None).add(1);
        self.shared.pages.for_error(error).as_response()
    }

    #[inline]
    fn prefetch(&mut self, path: &[u8], what: Prefetch) {
        self.table.prefetch(path, what);
        self.stores.iter_mut().for_each(|stores| stores.links.prefetch(path, what));
    }

    #[inline]
    fn is_draining(&self) -> bool {
        self.shared.health.is_draining()
    }
}

impl<'a> RequestHandler<'a> {
    /// Returns `None` if the request has to wait for `pending`.
    #[inline(always)]
    fn resolve(
        &mut self,
        request: &Request,
        peer: Peer,
        pending: &mut Pending,
    ) -> Option<(Answer<'a>, Tier)> {
        let Request { method, authority, path, query, .. } = *request;
        let (pages, proxies) = (&self.shared.pages, &self.shared.trusted_proxies);

        // 1. Health checks, challenges and other reserved paths, and then the redirect to HTTPS.
        if let Some(answer) = self.answer_operational(request) {
            return Some((answer, Tier::None));
        }
        let scheme = if peer.is_secure {
            Scheme::Https
        } else {
            proxies.scheme(peer.address, request.headers)
        };
        if let (Some(redirect), Scheme::Http) = (self.shared.https_redirect, scheme)
            && let Some(answer) = redirect.answer(request, &mut self.scratch.location)
        {
            return Some((answer, Tier::None));
        }

        // 2. The files and the database's links.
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
        };
        let (decision, mut tier) = match self.search(&visit, &visitor, pending) {
            Ok(found) => found,
            Err(NoDecision::Waiting) => return None,
            Err(NoDecision::Unavailable) => return Some((Answer::unavailable(pages), Tier::None)),
            Err(NoDecision::Throttled) => return Some((Answer::too_many(pages, 1), Tier::None)),
        };

        // 3. Whatever a stored link's gates need from the backend.
        if let MatchSource::Link(domain, link) = decision.matched {
            self.consult_backend(decision.verdict, (domain, link), &visit, &visitor, pending)?;
        }

        // 4. An origin, if nothing matched.
        // If the origin answers 404, its page is used unless the domain has a not-found target.
        let mut origin_not_found = None;
        if let Some(rule) = self.shared.origins.for_unmatched(self.table, &decision, &visit) {
            let answer;
            (answer, tier) = self.ask_origin(rule, &visit, &visitor, pending)?;
            if answer.outcome() != Outcome::NotFound {
                return Some((answer, tier));
            }
            origin_not_found = decision.policy.not_found_target.is_none().then_some(answer);
        }

        // 5. Counting: the click, or the unknown path and the not-found limit.
        match (decision.matched, &mut self.recorder) {
            (MatchSource::Nothing, _) if method.is_get_or_head() => {
                self.metrics.unknown_paths.count(path)
            }
            (_, Some(recorder)) if method != Method::Head => {
                let arrived_at = pending.0.as_ref().map_or(self.now, |waits| waits.since);
                recorder.record_decision(
                    &decision,
                    self.table,
                    self.scratch,
                    &visitor,
                    (arrived_at, self.now),
                    self.metrics,
                );
            }
            _ => {}
        }
        if decision.verdict == Verdict::NotFound && !matches!(tier, Tier::File | Tier::None) {
            let throttle = self.shared.throttle.as_ref().zip(visitor.rate_limit_address());
            throttle.inspect(|(throttle, client)| throttle.count_not_found(*client, self.now));
        }

        let from_verdict = || {
            Answer::to(decision.verdict, &visit, decision.policy, pages, &mut self.scratch.location)
        };
        Some((origin_not_found.unwrap_or_else(from_verdict), tier))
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
                waits.gate.ask(&stores.gates, question, gated(), visitor);
                if let GateQuestion::MayPass(_) = question {
                    self.copy_entries_read(visit, waits);
                }
                return None;
            }
            Verdict::Redirect(..) | Verdict::Admitted(_)
                if link.asks_if_returning && visit.method != Method::Head =>
            {
                stores.gates.remember(gated(), visitor)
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
        let pages = &shared.pages;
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
