//! The rows that every schema reads and writes.

mod click;
mod columns;
mod domain;
mod link;
mod payload;

pub use click::{
    AttributedClick, Click, HOST_OF_SOURCE, decode_rows, file_entry_id, host_of_source,
};
pub use columns::{written_columns, written_fields};
pub use domain::{DomainRow, SslStatus};
pub use link::{LinkPage, LinkRow};
