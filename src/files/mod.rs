//! Link files: reading each dialect, building a table from it, reloading it, and `hopd check`.

mod build;
pub mod check;
pub mod dialects;
mod entry;
mod gather;
pub mod input;
mod limits;
mod problem;
pub mod reload;
mod static_dir;

pub use build::{build_table, build_table_observed};
pub use entry::{ENCODED_IN_REQUESTS, Entry, RuleEntry};
pub use gather::gather;
pub use problem::{Problem, Severity};
pub use static_dir::StaticDir;
