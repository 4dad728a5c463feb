//! The guard against a change that removes many entries, as a cut-off export or a wrong path does.

use std::{fmt, str::FromStr};

use crate::link::Invalid;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MaxRemoved {
    Entries(usize),
    Percent(f64),
}

impl FromStr for MaxRemoved {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = match text.strip_suffix('%') {
            Some(share) => {
                share.trim().parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Entries),
        };
        parsed
            .ok_or_else(|| Invalid::new(text, "is not a number of entries, or a share such as 5%"))
    }
}

impl fmt::Display for MaxRemoved {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Entries(count) => write!(out, "{count}"),
            Self::Percent(share) => write!(out, "{share}%"),
        }
    }
}

impl MaxRemoved {
    /// `total` is the number of entries before the change.
    pub fn check(self, removed: usize, total: usize) -> Result<(), Invalid> {
        let is_within = match self {
            Self::Entries(most) => removed <= most,
            Self::Percent(share) => removed as f64 * 100.0 <= share * total as f64,
        };
        let why = || {
            Invalid(format!("it removes {removed} of {total} entries, and --max-removed is {self}"))
        };
        is_within.then_some(()).ok_or_else(why)
    }
}
