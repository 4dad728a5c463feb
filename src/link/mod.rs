//! What a link is, and how it answers a visit. Nothing here owns a socket, a clock or a runtime.

mod accept;
mod added_headers;
mod attribution;
mod bots;
mod controls;
mod dates;
mod decide;
mod domain;
mod domain_record;
pub mod fields;
pub mod forward;
mod headers;
pub mod host;
pub mod key;
pub mod language;
mod moment;
pub mod packing;
mod password;
pub mod pattern;
pub mod query;
mod record;
pub mod repair;
pub mod routing;
mod snapshot;
mod source;
mod stored;
mod target;
pub mod template;
pub mod text;
mod verdict;
mod visit;
mod visitor;

pub use added_headers::AddedHeaders;
pub use attribution::Attribution;
pub use bots::{DomainBots, LinkBots};
pub use controls::Controls;
pub use decide::{Gatekeeper, NoDatabase, SIGNATURE_PARAMETERS, Unmatched};
pub use domain::{Domain, DomainChanges, DomainPolicy, SigningKey};
pub use domain_record::{DomainRecord, WrittenDomain};
pub use headers::{CachingHeader, HeaderSet};
pub use host::Host;
pub use key::Matching;
pub use moment::Moment;
pub use password::{MAX_PASSWORD_BYTES, PasswordHash};
pub use record::{Record, State};
pub use snapshot::{Gates, Snapshot};
pub use source::{ANY_WORD, Reach, Source};
pub use stored::{MAX_KEY_BYTES, PAYLOAD_VERSION, StoredKey, StoredLink};
pub use target::{NOT_IN_HEADER, Target};
pub use verdict::{
    Admission, Caching, FileEntry, Form, Found, GateCheck, GateQuestion, RedirectStatus, Status,
    Verdict,
};
pub use visit::{Conventions, Method, Scheme, Visit};
pub use visitor::{Agent, GeoLevel, Note, Visitor, cookie, cookies, referrer_host, zone_named};

/// Why a piece of text cannot be part of a link, worded for the person who typed it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    /// Quotes `text` with its control characters escaped, cut short if it is long.
    pub fn new(text: &str, why: impl std::fmt::Display) -> Self {
        const SHOWN_CHARS: usize = 80;
        match text.char_indices().nth(SHOWN_CHARS) {
            Some((cut, _)) => Self(format!("{:?}… {why}", &text[..cut])),
            None => Self(format!("{text:?} {why}")),
        }
    }
}
