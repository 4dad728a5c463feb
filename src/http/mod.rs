//! Request bytes in, response bytes out. Nothing here owns a socket, a clock or a runtime.

mod pages;
mod proxies;

pub use pages::{Page, Pages, REFERRER_FIELD};
pub use proxies::TrustedProxies;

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
pub enum RequestError {
    Malformed,
    BodyTooLarge,
    TargetTooLong,
    HeadTooLarge,
    UnknownCoding,
}
