//! What one request is answered with, and what it must first ask the backend.

pub mod answer;
pub mod explain;
mod operational;
mod origin;
mod pending;
mod resolver;
mod stores;
mod throttle;

use std::{net::IpAddr, sync::Once};

use smallvec::SmallVec;
use tokio::sync::oneshot;
use tracing::warn;

use self::{answer::Answer, pending::Pending};
use crate::{
    cache::coherence::{FoundIn, GateRequest, GateResult},
    clicks::Recorder,
    link::{Domain, DomainPolicy, GateQuestion, Method, Moment, Scheme, StoredKey, Verdict, Visit},
    metrics::{Outcome, Tier, WorkerMetrics},
    protocol::{Request, peek_paths},
    system::memory::Prefetch,
    table::{Decision, DomainState, HostTable, MatchSource, NeedsLookup, Scratch, StoredEntry},
    visitor::{GateResults, Memo, RequestVisitor, VisitorCache},
    worker::Shared,
};

pub use pending::Session;
pub use resolver::{Next, Responder};
pub use stores::{StoreChannels, Stores, attend};
pub use throttle::Throttle;

/// How many pipelined requests wait for memory together.
pub(super) const LOOKAHEAD: usize = 16;

/// Why a request has no verdict.
enum NoDecision {
    Waiting,
    Unavailable,
    Throttled,
}

pub struct Flow<'a> {
    pub shared: &'a Shared,
    pub metrics: &'a WorkerMetrics,
    pub table: &'a HostTable,
    pub tiers: Option<&'a mut Stores>,
    pub scratch: &'a mut Scratch,
    pub memory: &'a VisitorCache,
    pub recorder: Option<&'a mut Recorder>,
    pub now: Moment,
}

impl<'a> Flow<'a> {
    pub fn prefetch(&mut self, path: &[u8], what: Prefetch) {
        self.table.prefetch(path, what);
        self.tiers.iter_mut().for_each(|tiers| tiers.core.prefetch(path, what));
    }

    pub fn prefetch_all(&mut self, pipelined: &[u8]) {
        let paths: SmallVec<[_; LOOKAHEAD]> = peek_paths(pipelined).take(LOOKAHEAD).collect();
        for what in [Prefetch::Slot, Prefetch::Record] {
            paths.iter().for_each(|path| self.prefetch(path, what));
        }
    }

    /// `None` if the request has to wait for the session's errands, and be offered again.
    #[inline(always)]
    pub fn answer(
        &mut self,
        request: &Request,
        session: &mut Session,
    ) -> Option<(Answer<'a>, Tier)> {
        let Request { method, authority, path, query, .. } = *request;
        let (pages, proxies) = (&self.shared.settings.pages, &self.shared.settings.trusted_proxies);
        if let Some(answer) = self.answer_operational(request) {
            return Some((answer, Tier::None));
        }
        let visitor = RequestVisitor {
            request,
            peer: session.peer,
            proxies,
            geo: self.table.geo.as_deref(),
            is_attached: self.table.is_attached(),
            memory: self.memory,
            replies: session
                .errands
                .as_ref()
                .map_or_else(GateResults::default, |errands| errands.replies),
            found: Memo::default(),
            notes: None,
        };
        let scheme =
            if session.is_secure { Scheme::Https } else { proxies.scheme(session.peer, request) };
        let visit = Visit {
            method,
            scheme,
            authority,
            path,
            query,
            now: self.now,
            visitor: &visitor,
            policy: DomainPolicy::NONE,
        };
        let (found, mut tier) = match self.find(&visit, &visitor, session) {
            Ok(found) => found,
            Err(NoDecision::Waiting) => return None,
            Err(NoDecision::Unavailable) => {
                return Some((Answer::Page(&pages.unavailable, Outcome::Unavailable), Tier::None));
            }
            Err(NoDecision::Throttled) => return Some((Answer::too_many(pages, 1), Tier::None)),
        };
        if let MatchSource::Link(domain, link) = found.by {
            if let Some(errands) = &mut session.errands
                && errands.link.take_if(|asked_about| *asked_about != link.id).is_some()
            {
                errands.replies = GateResults::default();
                return None;
            }
            match found.verdict {
                Verdict::Ask(question) => {
                    let (ruling, errands) = (
                        self.petition(domain, link, question, &visitor),
                        session.errands(self.now),
                    );
                    (errands.link, errands.petition) = (Some(link.id), Some((question, ruling)));
                    if let GateQuestion::MayPass(_) = question {
                        self.keep_readings(&visit, errands);
                    }
                    return None;
                }
                Verdict::Redirect(..) | Verdict::Admitted(_)
                    if link.asks_if_returning && method != Method::Head =>
                {
                    drop(self.petition(domain, link, GateQuestion::Remember, &visitor));
                }
                _ => {}
            }
        }
        let mut relayed = None;
        if let Some(rule) = self.table.origin_for(&found, &visit, self.scratch) {
            let answer;
            (answer, tier) = self.relay(rule, &visit, &visitor, session)?;
            if answer.outcome() != Outcome::NotFound {
                return Some((answer, tier));
            }
            relayed = found.policy.not_found_target.is_none().then_some(answer);
        }
        match found.by {
            MatchSource::Nothing if method.reads() => self.metrics.unknown_paths.count(path),
            _ if method != Method::Head => self.record_click(&found, &visitor, session),
            _ => {}
        }
        if found.verdict == Verdict::NotFound && !matches!(tier, Tier::File | Tier::None) {
            let throttle = self.shared.throttle.as_ref().zip(client_to_throttle(&visitor));
            throttle.inspect(|(throttle, client)| throttle.count_not_found(*client, self.now));
        }

        let own =
            || Answer::to(found.verdict, &visit, found.policy, pages, &mut self.scratch.location);
        Some((relayed.unwrap_or_else(own), tier))
    }

    #[inline(always)]
    fn find(
        &mut self,
        visit: &Visit,
        visitor: &RequestVisitor,
        session: &mut Session,
    ) -> Result<(Decision<'a>, Tier), NoDecision> {
        let with_tier = |found: Decision<'a>, stored: Tier| match found.by {
            MatchSource::File(..) => (found, Tier::File),
            MatchSource::Root | MatchSource::Path => (found, Tier::None),
            MatchSource::Link(..) | MatchSource::Nothing => (found, stored),
        };
        let Some(tiers) = self.tiers.as_deref_mut() else {
            let found = self
                .table
                .find(visit, self.scratch, &mut ())
                .map_err(|NeedsLookup| NoDecision::Unavailable)?;
            return Ok(with_tier(found, Tier::None));
        };

        let fills =
            session.errands.as_ref().and_then(|errands| Some(errands.inquiry.as_ref()?.fills()));
        let mut lookups = tiers.core.lookups(fills.as_ref().map_or(&[], |fills| fills), self.now);
        if let Ok(found) = self.table.find(visit, self.scratch, &mut lookups) {
            if lookups.served_stale {
                self.metrics.stale_answers.add(1);
            }
            let tier = match lookups.fetched_from {
                None if lookups.was_asked => Tier::Cache,
                None => Tier::None,
                Some(FoundIn::Redis) => Tier::Redis,
                Some(FoundIn::Postgres) => Tier::Postgres,
            };
            return Ok(with_tier(found, tier));
        }
        // The click is spent, so what the visitor was admitted on must do.
        if lookups.failed
            && let Some(errands) = session.errands.as_ref().filter(|it| it.replies.is_granted())
        {
            let found = self.table.find(
                visit,
                self.scratch,
                &mut tiers.core.lookups(&errands.readings, self.now),
            );
            return found
                .map(|it| with_tier(it, Tier::Cache))
                .map_err(|NeedsLookup| NoDecision::Unavailable);
        }
        if lookups.failed || matches!(self.table.database, DomainState::Unread) {
            return Err(NoDecision::Unavailable);
        }
        let is_exempt =
            lookups.rechecks_link || session.errands.is_some() || !tiers.core.would_ask();
        drop(fills);
        if !is_exempt && self.shared.throttles(|| client_to_throttle(visitor), self.now) {
            return Err(NoDecision::Throttled);
        }
        tiers.wait(
            session.errands(self.now).inquiry.get_or_insert_with(|| tiers.core.inquiry(self.now)),
            self.now,
        );
        Err(NoDecision::Waiting)
    }

    /// The cache may lose the link while its gate is being decided.
    fn keep_readings(&mut self, visit: &Visit, errands: &mut Pending) {
        let Some(tiers) = self.tiers.as_deref_mut() else { return };
        let fills = errands.inquiry.as_ref().map(|inquiry| inquiry.fills());
        let mut kept =
            tiers.core.lookups(fills.as_ref().map_or(&[], |fills| fills), self.now).keeping();
        _ = self.table.find(visit, self.scratch, &mut kept);
        errands.readings = kept.readings;
    }

    /// A petition that cannot be sent is dropped, which answers it by default.
    fn petition(
        &mut self,
        domain: &Domain,
        link: StoredEntry,
        question: GateQuestion,
        visitor: &RequestVisitor,
    ) -> oneshot::Receiver<GateResult> {
        let (reply, ruling) = oneshot::channel();
        let (user_agent, password) = (
            visitor.request.user_agent.to_vec(),
            visitor.request.form_field("password").unwrap_or_default(),
        );
        let name = self.scratch.name_of(domain, link, visitor.request.path);
        let key = StoredKey::new(domain.id, &name[name.len().saturating_sub(link.key_len)..]);
        if let Some(tiers) = &self.tiers {
            let queue = match question {
                GateQuestion::IsReturning | GateQuestion::Remember => &tiers.best_effort,
                GateQuestion::IsSigned | GateQuestion::MayPass(_) => &tiers.petitions,
            };
            _ = queue.try_send(GateRequest {
                link: link.id,
                key,
                workspace: self.scratch.attribution.unwrap_or_default().workspace(),
                query: visitor.request.query.to_vec(),
                question,
                client: visitor.address(),
                is_proxy: client_to_throttle(visitor).is_none(),
                user_agent,
                password,
                reply,
            });
        }
        ruling
    }
}

/// `None` for a proxy that we were not told of: it stands for everyone.
pub(super) fn client_to_throttle(visitor: &RequestVisitor) -> Option<IpAddr> {
    if visitor.proxies.is_undeclared(visitor.peer, visitor.request) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| warn!(peer = %visitor.peer, "this looks like a proxy, so its visitors cannot be told apart; name it with --trusted-proxy"));
        return None;
    }
    Some(visitor.address())
}
