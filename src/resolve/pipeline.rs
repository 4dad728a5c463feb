//! The order in which a request finds its answer. The workers, `hopd explain`, `hopd check` and the
//! trial of a link that is being written all ask [`Pipeline::route`], so they cannot disagree.

use std::sync::Arc;

use super::{HttpsRedirect, answer::Answer};
use crate::{
    certificates::{CHALLENGE_PREFIX, Certificates},
    http::{Page, Pages},
    link::{Caching, Host, Method, RedirectStatus, Scheme, Verdict, Visit, query},
    metrics::{Outcome, health::HealthCheck},
    origin::{OriginRule, OriginRules},
    table::{Decision, HostTable, MatchSource, NeedsLookup, Scratch, StoredLinks},
};

/// The settings that decide a request's route, besides the host table.
#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    /// `None` if there is neither `--tls-dir` nor ACME.
    pub certificates: Option<Arc<Certificates>>,
    pub https_redirect: Option<HttpsRedirect>,
    pub origins: Arc<OriginRules>,
}

pub(super) enum Route<'a> {
    Builtin(Builtin<'a>),
    Entry(Decision<'a>),
    /// Nothing matched, so this rule's origin is asked.
    Origin(Decision<'a>, (u64, &'a OriginRule)),
}

impl Route<'_> {
    /// Whether a copy of the request, from any address, could be given this answer too. Only a redirect
    /// that spends nothing and passes no gate can. A 404 cannot, since it counts against its address.
    pub fn is_harmless_to_repeat(&self, method: Method) -> bool {
        let Self::Entry(Decision { verdict: Verdict::Redirect(..), matched, .. }) = self else {
            return false;
        };
        let has_state =
            matches!(matched, MatchSource::Link(_, it) if it.has_gates || it.asks_if_returning);
        method.is_get_or_head() && !has_state
    }
}

/// An answer that comes before every link.
pub(super) enum Builtin<'a> {
    Preflight,
    Health(HealthCheck),
    /// With the name that was asked about, if a proxy may get a certificate for it.
    TlsCheck(Option<Host>),
    Challenge(Box<Page>),
    MethodNotAllowed,
    /// Its target is in the scratch buffer.
    HttpsRedirect,
    Static(&'a Page),
}

impl Pipeline {
    /// Does no I/O. If `links` cannot tell whether a key has a link, the caller must look it up and ask again.
    #[inline(always)]
    pub(super) fn route<'a>(
        &'a self,
        table: &'a HostTable,
        visit: &Visit,
        scratch: &mut Scratch,
        links: &mut impl StoredLinks,
    ) -> Result<Route<'a>, NeedsLookup> {
        if let Some(reserved) = self.reserved(table, visit) {
            return Ok(Route::Builtin(reserved));
        }
        if let (Some(redirect), Scheme::Http) = (self.https_redirect, visit.scheme)
            && redirect.locate(visit, self.certificates.as_deref(), &mut scratch.location).is_some()
        {
            return Ok(Route::Builtin(Builtin::HttpsRedirect));
        }
        if let Some(file) = table.static_file(visit.authority, visit.path, scratch)
            && visit.method.is_get_or_head()
        {
            return Ok(Route::Builtin(Builtin::Static(file)));
        }
        let decision = table.find(visit, scratch, links)?;
        Ok(match self.origins.for_unmatched(table, &decision, visit) {
            Some(rule) => Route::Origin(decision, rule),
            None => Route::Entry(decision),
        })
    }

    /// Returns `None` for a request that may be for a link.
    #[inline]
    fn reserved(&self, table: &HostTable, visit: &Visit) -> Option<Builtin<'static>> {
        let (Visit { method, path, .. }, policy) = (*visit, || table.serving_policy());
        if method == Method::Options
            && table.answers.answers_preflights
            && !visit.visitor.header("access-control-request-method").is_empty()
        {
            return Some(Builtin::Preflight);
        }
        Some(match HealthCheck::at(path).filter(|_| !table.frees_health_paths) {
            // HAProxy checks with OPTIONS unless it is told otherwise.
            Some(probe)
                if method.is_get_or_head()
                    || (method == Method::Options && policy().reserves_health_paths) =>
            {
                Builtin::Health(probe)
            }
            None if path == b"/tls-check"
                && method.is_get_or_head()
                && policy().has_public_tls_check =>
            {
                let name = query::first(visit.query, b"domain").unwrap_or_default();
                let name = Vec::from_iter(query::decoded(name));
                Builtin::TlsCheck(table.own_host(&String::from_utf8_lossy(&name)))
            }
            Some(_) if !policy().reserves_health_paths => return None,
            None if !path.is_empty() => {
                let token =
                    path.strip_prefix(CHALLENGE_PREFIX).filter(|_| method.is_get_or_head())?;
                let text = self.certificates.as_ref()?.key_authorization(token)?;
                Builtin::Challenge(Page::exact_text(text).into())
            }
            _ => Builtin::MethodNotAllowed,
        })
    }
}

impl<'a> Builtin<'a> {
    pub fn answer(self, pages: &'a Pages, health: impl FnOnce(HealthCheck) -> Page) -> Answer<'a> {
        let page = match self {
            Self::Preflight => return Answer::OneOff(Page::preflight().into(), Outcome::Static),
            Self::Static(file) => return Answer::Page(file, Outcome::Static),
            Self::MethodNotAllowed => {
                return Answer::Page(&pages.method_not_allowed, Outcome::MethodNotAllowed);
            }
            Self::HttpsRedirect => {
                return Answer::Redirect(
                    RedirectStatus::Permanent,
                    Caching::UNLIMITED,
                    Outcome::Redirect,
                );
            }
            Self::Health(probe) => health(probe),
            Self::TlsCheck(Some(_)) => Page::text(200, "ok"),
            Self::TlsCheck(None) => Page::text(404, "not a verified domain on this instance"),
            Self::Challenge(page) => *page,
        };
        Answer::OneOff(page.into(), Outcome::Health)
    }
}
