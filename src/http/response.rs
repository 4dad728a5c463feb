use super::Headers;
use crate::link::{Caching, RedirectStatus};

/// A whole response. The protocol adds `Date`, and leaves out the body if the request was a HEAD.
#[derive(Debug, Clone, Copy)]
pub enum Response<'a> {
    /// Nearly every response is a redirect, so each protocol has a fast path for writing one.
    Redirect { status: RedirectStatus, caching: Caching, location: &'a [u8], headers: Headers<'a> },
    /// `headers` include `Content-Length`, unless the status allows no body.
    Content { status: u16, headers: Headers<'a>, body: &'a [u8] },
}

impl Response<'_> {
    pub fn status(&self) -> u16 {
        match *self {
            Self::Redirect { status, .. } => status as u16,
            Self::Content { status, .. } => status,
        }
    }
}

/// Empty for a status that has no registered name.
pub fn reason_phrase(status: u16) -> &'static str {
    match status {
        // The `http` crate still has the name that RFC 9110 replaced.
        413 => "Content Too Large",
        _ => http::StatusCode::from_u16(status)
            .ok()
            .and_then(|it| it.canonical_reason())
            .unwrap_or_default(),
    }
}
