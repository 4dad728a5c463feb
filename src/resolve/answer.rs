//! Turns a verdict into a response.

use crate::{
    http::{Headers, Page, Pages, RequestError, Response},
    link::{Caching, DomainPolicy, Form, RedirectStatus, Verdict, Visit},
    metrics::Outcome,
};

/// A response, with the outcome that it is counted under. Its larger parts stay in reused buffers.
pub(super) enum Answer<'a> {
    /// A redirect to the location that is in the scratch buffer.
    Redirect(RedirectStatus, Caching, Outcome),
    /// A page that was rendered beforehand.
    Page(&'a Page, Outcome),
    /// A page that was made for this request.
    OneOff(Box<Page>, Outcome),
    /// An origin's response, which is in the handler's page buffer.
    Relayed(Outcome),
}

impl<'a> Answer<'a> {
    /// The answer for `verdict`. If a not-found redirects, its target is written to `location`.
    #[inline(always)]
    pub fn to(
        verdict: Verdict,
        visit: &Visit,
        policy: &DomainPolicy,
        pages: &'a Pages,
        location: &mut Vec<u8>,
    ) -> Self {
        let (page, outcome) = match verdict {
            Verdict::Redirect(status, caching, _) => {
                return Self::Redirect(status, caching, Outcome::Redirect);
            }
            Verdict::Admitted(_) => {
                return Self::Redirect(
                    RedirectStatus::SeeOther,
                    Caching::NoStore,
                    Outcome::Redirect,
                );
            }
            Verdict::TooManyAttempts { wait_seconds } => {
                return Self::too_many(pages, wait_seconds);
            }
            Verdict::NotFound => match policy.not_found(visit, location) {
                Verdict::Redirect(status, caching, _) => {
                    return Self::Redirect(status, caching, Outcome::NotFound);
                }
                _ => (&pages.not_found, Outcome::NotFound),
            },
            Verdict::Malformed => (pages.for_error(RequestError::Malformed), Outcome::BadRequest),
            Verdict::TooMuchWork => {
                (pages.for_error(RequestError::TargetTooLong), Outcome::BadRequest)
            }
            Verdict::Gone | Verdict::Spent => (&pages.gone, Outcome::Gone),
            Verdict::BotRefused | Verdict::BadSignature => (&pages.forbidden, Outcome::Forbidden),
            Verdict::MethodNotAllowed { allows_post: false } => {
                (&pages.method_not_allowed, Outcome::MethodNotAllowed)
            }
            Verdict::MethodNotAllowed { allows_post: true } => {
                (&pages.form_method_not_allowed, Outcome::MethodNotAllowed)
            }
            Verdict::Page(status) => return Self::of_rule(status, location, visit, pages),
            Verdict::Form(form) => return Self::form(form, visit, pages),
            Verdict::Unavailable | Verdict::Ask(_) => (&pages.unavailable, Outcome::Unavailable),
        };
        Self::Page(page, outcome)
    }

    #[inline(never)]
    fn form(form: Form, visit: &Visit, pages: &'a Pages) -> Self {
        let page = match form {
            Form::Password => &pages.password,
            Form::WrongPassword => &pages.wrong_password,
            Form::Confirm => &pages.confirm,
        };
        match page.with_hidden_fields(rand::random(), visit.visitor.referrer_host()) {
            Some(page) => Self::OneOff(Box::new(page), Outcome::Form),
            None => Self::Page(page, Outcome::Form),
        }
    }

    #[inline(never)]
    fn of_rule(status: u16, text: &[u8], visit: &Visit, pages: &'a Pages) -> Self {
        let outcome = match status {
            ..400 => Outcome::Static,
            403 => Outcome::Forbidden,
            404 => Outcome::NotFound,
            410 => Outcome::Gone,
            _ => Outcome::BadRequest,
        };
        let headers = visit.added.map(|it| it.own());
        let content_type =
            headers.as_ref().and_then(|it| str::from_utf8(Headers(it).get("content-type")?).ok());
        match (status, text) {
            (403, []) => Self::Page(&pages.forbidden, outcome),
            (503, []) => Self::Page(&pages.unavailable, outcome),
            _ => Self::OneOff(Box::new(Page::of_rule(status, content_type, text)), outcome),
        }
    }

    pub fn too_many(pages: &Pages, wait_seconds: u32) -> Self {
        Self::OneOff(
            Box::new(pages.too_many.clone().with_header("Retry-After", wait_seconds)),
            Outcome::Throttled,
        )
    }

    pub fn outcome(&self) -> Outcome {
        let (Self::Redirect(.., outcome)
        | Self::Page(_, outcome)
        | Self::OneOff(_, outcome)
        | Self::Relayed(outcome)) = self;
        *outcome
    }

    pub fn unavailable(pages: &'a Pages) -> Self {
        Self::Page(&pages.unavailable, Outcome::Unavailable)
    }

    pub fn relayed(page: &Page) -> Self {
        Self::Relayed(match page.status {
            301..=303 | 307 | 308 => Outcome::Redirect,
            404 => Outcome::NotFound,
            410 => Outcome::Gone,
            500.. => Outcome::BadGateway,
            _ => Outcome::Relayed,
        })
    }

    /// The response before the operator's headers are added, with the most caching that it allows.
    #[inline(always)]
    pub fn into_response(self, location: &'a [u8], buffer: &'a mut Page) -> Response<'a> {
        match self {
            Self::Redirect(status, caching, _) => {
                Response::Redirect { status, caching, location, headers: Headers::default() }
            }
            Self::Page(page, _) => page.as_response(),
            Self::OneOff(page, _) => {
                *buffer = *page;
                buffer.as_response()
            }
            Self::Relayed(_) => buffer.as_response(),
        }
    }
}
