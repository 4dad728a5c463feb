//! Health checks, CORS preflights, certificate authorities' challenges and `/tls-check`, on the
//! visitors' listeners.

use super::{answer::Answer, handler::RequestHandler};
use crate::{
    certificates::CHALLENGE_PREFIX,
    http::{Page, Request},
    link::{Method, query},
    metrics::{Outcome, health::HealthCheck},
};

impl<'a> RequestHandler<'a> {
    /// Answers a request for a reserved path. Returns `None` for a path that may be a link.
    #[inline]
    pub(super) fn answer_operational(&self, request: &Request) -> Option<Answer<'a>> {
        let (Request { method, path, .. }, pages) = (*request, &self.shared.pages);
        let policy = || self.table.serving_policy();
        if method == Method::Options
            && self.table.answers.answers_preflights
            && request.headers.get("access-control-request-method").is_some()
        {
            return Some(Answer::OneOff(Box::new(Page::preflight()), Outcome::Static));
        }
        let page = match HealthCheck::at(path) {
            // HAProxy checks with OPTIONS unless it is told otherwise.
            Some(probe)
                if method.is_get_or_head()
                    || (method == Method::Options && policy().reserves_health_paths) =>
            {
                let report = self.shared.health.report(probe, &self.shared.metrics);
                Page::json(if report.ok { 200 } else { 503 }, &report.json())
            }
            None if path == b"/tls-check"
                && method.is_get_or_head()
                && policy().has_public_tls_check =>
            {
                self.tls_check(request.query)
            }
            Some(_) if !policy().reserves_health_paths => return None,
            None if !path.is_empty() => {
                let token =
                    path.strip_prefix(CHALLENGE_PREFIX).filter(|_| method.is_get_or_head())?;
                Page::exact_text(self.shared.certificates.as_ref()?.key_authorization(token)?)
            }
            _ => return Some(Answer::Page(&pages.method_not_allowed, Outcome::MethodNotAllowed)),
        };
        Some(Answer::OneOff(Box::new(page), Outcome::Health))
    }

    fn tls_check(&self, query_string: &[u8]) -> Page {
        let name = Vec::from_iter(query::decoded(
            query::first(query_string, b"domain").unwrap_or_default(),
        ));
        let Some((host, stores)) =
            self.table.own_host(&String::from_utf8_lossy(&name)).zip(self.stores.as_ref())
        else {
            return Page::text(404, "not a verified domain on this instance");
        };
        _ = stores.certificate_asks.try_send(host);
        Page::text(200, "ok")
    }
}
