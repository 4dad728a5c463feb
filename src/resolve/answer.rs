//! From a verdict to the response that says it.

use crate::{
    http::{Page, Pages, RequestError},
    link::{Caching, DomainPolicy, Form, RedirectStatus, Verdict, Visit},
    metrics::Outcome,
    protocol::Reply,
};

pub enum Answer<'a> {
    /// To the location in the scratch buffer.
    Redirect(RedirectStatus, Caching, Outcome),
    Page(&'a Page, Outcome),
    OneOff(Box<Page>, Outcome),
    /// An origin's, in the scratch buffer: this many bytes of head, and then the body.
    Relayed(usize, Outcome),
}

impl<'a> Answer<'a> {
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
            Verdict::Malformed => (pages.refusal(RequestError::Malformed), Outcome::BadRequest),
            Verdict::TooMuchWork => {
                (pages.refusal(RequestError::TargetTooLong), Outcome::BadRequest)
            }
            Verdict::Gone | Verdict::Spent => (&pages.gone, Outcome::Gone),
            Verdict::BotRefused | Verdict::BadSignature => (&pages.forbidden, Outcome::Forbidden),
            Verdict::MethodNotAllowed { allows_post: false } => {
                (&pages.method_not_allowed, Outcome::MethodNotAllowed)
            }
            Verdict::MethodNotAllowed { allows_post: true } => {
                (&pages.form_method_not_allowed, Outcome::MethodNotAllowed)
            }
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
        match page.with_referrer(visit.visitor.referrer_host()) {
            Some(page) => Self::OneOff(Box::new(page), Outcome::Form),
            None => Self::Page(page, Outcome::Form),
        }
    }

    pub fn too_many(pages: &Pages, wait_seconds: u32) -> Self {
        Self::OneOff(
            Box::new(pages.too_many.clone().with(&format!("Retry-After: {wait_seconds}"))),
            Outcome::Throttled,
        )
    }

    pub fn outcome(&self) -> Outcome {
        let (Self::Redirect(.., outcome)
        | Self::Page(_, outcome)
        | Self::OneOff(_, outcome)
        | Self::Relayed(_, outcome)) = self;
        *outcome
    }

    #[inline(always)]
    pub fn write(self, reply: Reply, location: &[u8]) -> Outcome {
        match &self {
            Self::Redirect(status, caching, _) => reply.redirect(*status, *caching, location),
            Self::Page(page, _) => reply.page(page),
            Self::OneOff(page, _) => reply.page(page),
            Self::Relayed(head_len, _) => {
                reply.message(&location[..*head_len], &location[*head_len..])
            }
        }
        self.outcome()
    }
}
