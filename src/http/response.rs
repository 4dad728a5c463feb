use std::ops::Deref;

use bytes::Bytes;

use super::Headers;
use crate::link::{Caching, RedirectStatus};

/// A whole response. The protocol adds `Date`, and leaves out the body if the request was a HEAD.
#[derive(Debug, Clone, Copy)]
pub enum Response<'a> {
    /// Nearly every response is a redirect, so each protocol has a fast path for writing one.
    Redirect { status: RedirectStatus, caching: Caching, location: &'a [u8], headers: Headers<'a> },
    /// `headers` include `Content-Length`, unless the status allows no body.
    Content { status: u16, headers: Headers<'a>, body: &'a Body },
}

impl Response<'_> {
    pub fn status(&self) -> u16 {
        match *self {
            Self::Redirect { status, .. } => status as u16,
            Self::Content { status, .. } => status,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Body {
    /// A connection that cannot send it at once copies it.
    Owned(Vec<u8>),
    /// Every connection sends from this one copy.
    Shared(Bytes),
}

impl Body {
    /// For a body that many visitors get. A small one is copied all the same, which spares the
    /// workers from writing to one reference count.
    pub fn shared(bytes: Vec<u8>) -> Self {
        if bytes.len() > 4 << 10 { Self::Shared(bytes.into()) } else { Self::Owned(bytes) }
    }

    /// Reuses its buffer, if it has one of its own.
    pub fn copy_from(&mut self, bytes: &[u8]) {
        match self {
            Self::Owned(own) => bytes.clone_into(own),
            Self::Shared(_) => *self = Self::Owned(bytes.into()),
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Owned(Vec::new())
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Shared(bytes) => bytes,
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
