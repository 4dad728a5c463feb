//! What one request is answered with.

use std::{net::IpAddr, sync::Once};

use tracing::warn;

use super::{Session, Shared, Tiers};
use crate::{
    health::Probe,
    http::{Method, Page, Reply, Request},
    link::{Caching, Landing, Moment, RedirectStatus, Verdict, Visit},
    memory::Prefetch,
    metrics::{Outcome, Tier, WorkerMetrics},
    miss::Store,
    table::{Database, Found, HostTable, Scratch, Unsure},
};

pub(super) enum Answer<'a> {
    /// To the location in the scratch buffer.
    Redirect(RedirectStatus, Caching, Outcome),
    Page(&'a Page, Outcome),
    Health(Box<Page>),
}

impl Answer<'_> {
    pub fn write(self, reply: Reply, location: &[u8]) -> Outcome {
        match &self {
            Self::Redirect(status, caching, _) => reply.redirect(*status, *caching, location),
            Self::Page(page, _) => reply.page(page),
            Self::Health(page) => reply.page(page),
        }
        match self {
            Self::Redirect(.., outcome) | Self::Page(_, outcome) => outcome,
            Self::Health(_) => Outcome::Health,
        }
    }
}

/// Why a request has no verdict.
enum Held {
    Waiting,
    Unavailable,
    Throttled,
}

pub(super) struct Flow<'a> {
    pub shared: &'a Shared,
    pub metrics: &'a WorkerMetrics,
    pub table: &'a HostTable,
    pub tiers: Option<&'a mut Tiers>,
    pub scratch: &'a mut Scratch,
    pub now: Moment,
}

impl<'a> Flow<'a> {
    pub fn prefetch(&mut self, path: &[u8], what: Prefetch) {
        self.table.prefetch(path, what);
        self.tiers.iter_mut().for_each(|tiers| tiers.core.prefetch(path, what));
    }

    /// `None` if the request has to wait for the session's inquiry.
    pub fn answer(
        &mut self,
        request: &Request,
        session: &mut Session,
    ) -> Option<(Answer<'a>, Tier)> {
        let Shared { settings, health, metrics, .. } = self.shared;
        let Request { method, authority, path, query, .. } = *request;
        let (pages, reads) = (&settings.pages, method != Method::Other);
        let not_allowed = Answer::Page(&pages.method_not_allowed, Outcome::MethodNotAllowed);
        match Probe::at(path) {
            Some(probe) if reads => {
                let report = health.report(probe, metrics);
                let status = if report.ok { "200 OK" } else { "503 Service Unavailable" };
                return Some((
                    Answer::Health(Box::new(Page::json(status, &report.json))),
                    Tier::None,
                ));
            }
            None if !path.is_empty() => {}
            _ => return Some((not_allowed, Tier::None)),
        }

        let scheme = settings.trusted_proxies.scheme(session.peer, request);
        let visit = Visit { scheme, authority, path, query, now: self.now };
        let (verdict, landing, tier) = match self.find(&visit, request, session) {
            Ok(found) => found,
            Err(Held::Waiting) => return None,
            Err(Held::Unavailable) => {
                return Some((Answer::Page(&pages.unavailable, Outcome::Unavailable), Tier::None));
            }
            Err(Held::Throttled) => {
                return Some((Answer::Page(&pages.too_many, Outcome::Throttled), Tier::None));
            }
        };
        if verdict == Verdict::NotFound && !matches!(tier, Tier::File | Tier::None) {
            let throttle =
                self.shared.throttle.as_ref().zip(self.client_to_throttle(request, session.peer));
            throttle.inspect(|(throttle, client)| throttle.count_not_found(*client, self.now));
        }
        let answer = match verdict {
            Verdict::Redirect(status, caching) if reads || status.keeps_method() => {
                Answer::Redirect(status, caching, Outcome::Redirect)
            }
            _ if !reads => not_allowed,
            Verdict::Gone => Answer::Page(&pages.gone, Outcome::Gone),
            _ => match landing.not_found(&visit, &mut self.scratch.location) {
                Verdict::Redirect(status, caching) => {
                    Answer::Redirect(status, caching, Outcome::NotFound)
                }
                _ => Answer::Page(&pages.not_found, Outcome::NotFound),
            },
        };
        Some((answer, tier))
    }

    fn find(
        &mut self,
        visit: &Visit,
        request: &Request,
        session: &mut Session,
    ) -> Result<(Verdict, &'a Landing, Tier), Held> {
        let conclude = |(found, landing), stored: Tier| match found {
            Found::InFile(verdict) => (verdict, landing, Tier::File),
            Found::Root(verdict) => (verdict, landing, Tier::None),
            Found::InDatabase(verdict) => (verdict, landing, stored),
            Found::Nothing => (Verdict::NotFound, landing, stored),
        };
        let Some(tiers) = self.tiers.as_deref_mut() else {
            let found = self
                .table
                .find(visit, self.scratch, &mut ())
                .map_err(|Unsure| Held::Unavailable)?;
            return Ok(conclude(found, Tier::None));
        };

        let fills = session.inquiry.as_ref().map(|inquiry| inquiry.fills());
        let mut lookups = tiers.core.lookups(fills.as_ref().map_or(&[], |fills| fills), self.now);
        if let Ok(found) = self.table.find(visit, self.scratch, &mut lookups) {
            if lookups.served_stale {
                self.metrics.stale_answers.add(1);
            }
            let tier = match lookups.fetched_from {
                None => Tier::Cache,
                Some(Store::Redis) => Tier::Redis,
                Some(Store::Postgres) => Tier::Postgres,
            };
            return Ok(conclude(found, tier));
        }
        if lookups.failed || matches!(self.table.database, Database::Unread) {
            return Err(Held::Unavailable);
        }
        let is_exempt = lookups.rechecks_link || fills.is_some() || !tiers.core.would_ask();
        drop(fills);
        if !is_exempt
            && let Some(throttle) = &self.shared.throttle
            && self
                .client_to_throttle(request, session.peer)
                .is_some_and(|client| !throttle.admits(client, self.now))
        {
            return Err(Held::Throttled);
        }
        if let Some(tiers) = &mut self.tiers {
            tiers.wait(
                session.inquiry.get_or_insert_with(|| tiers.core.inquiry(self.now)),
                self.now,
            );
        }
        Err(Held::Waiting)
    }

    /// `None` for a proxy that we were not told of: it stands for everyone.
    fn client_to_throttle(&self, request: &Request, peer: IpAddr) -> Option<IpAddr> {
        let proxies = &self.shared.settings.trusted_proxies;
        if proxies.is_undeclared(peer, request) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| warn!(%peer, "this looks like a proxy, so its visitors cannot be told apart; name it with --trusted-proxy"));
            return None;
        }
        Some(proxies.client(peer, request))
    }
}
