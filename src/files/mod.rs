//! Link files: reading each dialect, building a table from it, and reloading it.

mod build;
pub mod dialects;
mod entry;
mod gather;
pub mod input;
mod limits;
mod link_file;
mod problem;
pub mod reload;
mod removal;
mod static_dir;

pub use build::{build_table, unanswerable_rules};
pub use entry::{
    ANY_HOST, BROWSER_LINE, ENCODED_IN_REQUESTS, Entry, RuleEntry, SelfRedirectDetector,
};
pub use gather::{Cache, gather, glob, is_glob};
pub use link_file::{LinkFile, Open, absolute};
pub use problem::{Problem, Severity};
pub use removal::MaxRemoved;
pub use static_dir::StaticDir;
