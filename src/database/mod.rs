//! PostgreSQL and Redis.
//!
//! | Path | Job |
//! | --- | --- |
//! | `schema.rs` | the one interface for lookups, edits, gates and clicks |
//! | `native/` | that interface on hopd's own tables, and the writes that only those allow |
//! | `rows/` | the links, domains and clicks that pass through it |
//! | `backend/` | the thread that answers the workers' misses and hears edits |
//! | `shared_tier/` | the thread that keeps one copy of the links in memory |
//! | `reports/` | the rollups of clicks, and the counts that reports are made from |
//! | `store.rs`, `caller.rs` | connections for commands and the API, and who uses them |
//! | `postgres/`, `redis/` | connecting, and the shared cache in Redis |

pub mod backend;
mod caller;
mod change;
pub mod native;
pub mod postgres;
pub mod redis;
pub mod reports;
mod rows;
pub mod salts;
pub mod schema;
pub mod shared_tier;
mod store;

pub use caller::{Caller, Role};
pub use change::{Announcement, Change, Position};
pub use rows::{
    AttributedClick, Click, DomainRow, HOST_OF_SOURCE, LinkPage, LinkRow, Search, SslStatus, batch,
    decode_rows, file_entry_id, host_of_source, is_refusal,
};
pub use schema::{DatabaseIdentity, Schema};
pub use store::{Database, Store, Transaction};
