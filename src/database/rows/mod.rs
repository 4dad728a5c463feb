//! The rows that every schema reads and writes.

mod click;
mod domain;
mod link;
mod payload;

pub use click::{AttributedClick, Click, decode_rows, file_entry_id};
pub use domain::DomainRow;
pub use link::{LinkPage, LinkRow, OWN_COLUMNS};
