//! Requests and responses, in terms that every version of HTTP shares.
//!
//! A module of [`protocol`](crate::protocol) turns its bytes into a [`Request`], passes that to a
//! [`Handler`], and turns the [`Response`] into bytes again. Nothing here does I/O.

mod by_host;
mod date;
mod handler;
mod headers;
mod pages;
mod proxies;
mod request;
mod response;
pub mod syntax;

pub use by_host::ByHost;
pub use date::DateLine;
pub use handler::Handler;
pub use headers::Headers;
pub use pages::{Page, Pages, REFERRER_FIELD};
pub use proxies::{TrustedProxies, network_of};
pub use request::{Limits, Peer, Request, RequestError, Timeouts, Version};
pub use response::{Body, Response, reason_phrase};
