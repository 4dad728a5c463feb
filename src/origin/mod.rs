//! What is asked of an HTTP origin, and what is kept of its answer. Nothing here owns a socket or a clock.

mod cacheability;
mod cached;
pub mod fetcher;
mod key;
pub mod messages;
mod payload;
mod response;
mod rule;
mod settings;

pub use cacheability::Cacheability;
pub use cached::{Cached, OriginCache, OriginChannels};
pub use key::{OriginKey, Prefix};
pub use payload::CachedResponse;
pub use response::{OriginResponse, ResponseError, ResponseReader};
pub use rule::{OriginRule, OriginRules};
pub use settings::OriginFlags;
