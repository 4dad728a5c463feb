//! Rules, splits and the fallback: which of a link's targets a visitor gets.
//!
//! They are written as JSON ([`written`]), compiled once to bytecode, and run in place wherever the
//! snapshot is kept ([`program`]). The caches, Redis and the dump therefore hold only bytes.

mod choice;
mod conditions;
mod program;
pub(super) mod sticky;
mod written;

pub use choice::{Choice, Mark, Route};
pub use conditions::{Facts, Missing, conditions_hold, geo_levels_in};
pub use program::Program;
pub use written::{Conditions, MAX_RULES, Rule, Split, compile, routes};
