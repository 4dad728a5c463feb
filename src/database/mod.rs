//! PostgreSQL and Redis.
//!
//! | Path | Job |
//! | --- | --- |
//! | `schema.rs` | the one interface for lookups, edits, gates and clicks |
//! | `native/` | that interface on hopd's own tables, and the writes that only those allow |
//! | `rows/` | the links, domains and clicks that pass through it |
//! | `backend/` | the thread that answers the workers' misses and hears edits |
//! | `store.rs` | connections for commands and the API |
//! | `postgres/`, `redis/` | connecting, and the shared cache in Redis |

pub mod backend;
mod change;
pub mod native;
pub mod postgres;
pub mod redis;
mod rows;
pub mod salts;
pub mod schema;
pub mod stats;
mod store;

pub use change::{Announcement, Change, Position};
pub use rows::{
    AttributedClick, Click, DomainRow, LinkPage, LinkRow, SslStatus, decode_rows, file_entry_id,
};
pub use schema::{DatabaseIdentity, Schema};
pub use store::{Database, Store, Transaction};
