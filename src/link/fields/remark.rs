//! Errors and warnings about links and domains, as values. `wording.rs` turns them into sentences.

use super::{Field, Interface};
use crate::link::{GeoLevel, Invalid, Matching};

/// `Display` uses the command line's words, which suit the log and the problems of files.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.words(Interface::CommandLine))]
pub struct Remark {
    /// Which of many links it is about.
    pub link: Option<String>,
    pub field: Option<Field>,
    /// Which of the field's items, such as its rules, counting from one.
    pub item: Option<usize>,
    pub cause: Cause,
}

/// A cause has a variant if a caller acts on it, or if the interfaces word it differently.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    /// Reads the same everywhere. With a field, it says what the field's value is or does.
    Plain(String),
    Missing,
    NotBefore(Field),
    /// The target looks like a template.
    NotFilledIn(String),
    /// Only a link file can serve this, for the given reason.
    OnlyInFiles(String),
    QueryWithForwardPath,
    /// There is a link at this source.
    Exists(String),
    /// The link differs from the one at `other` only in what its domain ignores.
    Lookalike {
        other: String,
        domain: String,
        separating: Matching,
    },
    /// The link has changed since the caller read it.
    Outdated,
    /// The URLs of a redirect loop, joined by arrows.
    Loop(String),
    UnknownDomain(String),
    /// The caller has only some domains, and has named none.
    NoDomainNamed,
    Unverified(String),
    /// Adding this host as a domain would silence the default domain's links.
    Takeover(String),
    /// Two of this domain's links would share a path under a new matching. With PostgreSQL's description.
    SharedPath(String, String),
    /// This source is on the default domain, whose address is not known.
    NoPublicUrl(String),
    NoGeoData(GeoLevel),
    NoRedis,
    NoLinks,
    /// `may_lack_sources` if the file could do with only a column of targets.
    NoHeader {
        may_lack_sources: bool,
    },
    TooManyEntries(usize),
}

impl Remark {
    pub fn at(field: Field, cause: impl Into<Self>) -> Self {
        Self { field: Some(field), ..cause.into() }
    }
}

impl From<Cause> for Remark {
    fn from(cause: Cause) -> Self {
        Self { link: None, field: None, item: None, cause }
    }
}

impl From<String> for Remark {
    fn from(text: String) -> Self {
        Cause::Plain(text).into()
    }
}

impl From<&str> for Remark {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Invalid> for Remark {
    fn from(why: Invalid) -> Self {
        why.0.into()
    }
}
