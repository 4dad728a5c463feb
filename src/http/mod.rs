//! Request bytes in, response bytes out. Nothing here owns a socket, a clock or a runtime.

mod body;
mod client;
mod framer;
mod pages;
mod request;
mod response;
mod scan;

pub use body::Body;
pub use client::TrustedProxies;
pub use framer::{Framed, Framer};
pub use pages::{Page, Pages, REFERRER_FIELD};
pub use request::{MAX_HEADERS, Persistence, Request, peek_path, peek_paths};
pub use response::{CONTINUE, DateLine, Reply};

/// The most that one request may hold.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub target_bytes: usize,
    pub head_bytes: usize,
    pub headers: usize,
    pub body_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { target_bytes: 16 << 10, head_bytes: 64 << 10, headers: 128, body_bytes: 16 << 10 }
    }
}

/// Why a request was not read. Each ends its connection, since the next request cannot be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    BodyTooLarge,
    TargetTooLong,
    HeadTooLarge,
    UnknownCoding,
}
