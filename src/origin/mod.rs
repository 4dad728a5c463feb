//! Origins: HTTP servers that answer the requests which no link matches, and whose responses are
//! cached.
//!
//! | File | Job |
//! | --- | --- |
//! | `settings.rs`, `rule.rs` | which origin serves which requests |
//! | `key.rs` | the cache key, and the request that is sent for it |
//! | `worker.rs` | a worker's choice between its cache and a fetch |
//! | `messages.rs`, `fetcher/` | the thread that talks to origins |
//! | `response.rs`, `cacheability.rs` | reading a response, and deciding for how long it may be cached |
//! | `payload.rs`, `storage.rs`, `purge.rs` | keeping it in the cache, and removing it |

mod cacheability;
pub mod fetcher;
mod key;
pub mod messages;
mod payload;
mod purge;
mod response;
mod rule;
mod settings;
mod storage;
mod worker;

pub use cacheability::Cacheability;
pub use key::OriginKey;
pub use payload::CachedResponse;
pub use purge::{Prefix, Purge, PurgeQueue};
pub use response::{OriginResponse, ResponseError, ResponseReader};
pub use rule::{OriginRule, OriginRules};
pub use settings::OriginFlags;
pub use storage::ResponseStorage;
pub use worker::{OriginAnswer, OriginCache, OriginChannels, OriginRequest, PendingFetch};
