//! The rows that every schema reads and writes.

pub mod batch;
mod click;
mod columns;
mod domain;
mod link;
mod page;
mod payload;

pub use click::{
    AttributedClick, Click, HOST_OF_SOURCE, decode_rows, file_entry_id, host_of_source, is_refusal,
};
pub use columns::{written_columns, written_fields};
pub use domain::{DomainRow, SslStatus};
pub use link::LinkRow;
pub use page::{LinkPage, Search};
