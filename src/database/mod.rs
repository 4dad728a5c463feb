//! PostgreSQL and Redis.
//!
//! A module imports only from those above it in this table, and `tests/layout.rs` checks that.
//!
//! | Path | Job |
//! | --- | --- |
//! | `caller.rs` | on whose behalf the database is used |
//! | `change.rs` | an edit, and its position in the change log |
//! | `counts.rs` | what reports count, and what by |
//! | `turns.rs` | a queue in which domains take turns |
//! | `postgres/` | connecting to PostgreSQL, and running statements |
//! | `redis/` | connecting to Redis, and the shared cache in it |
//! | `rows/` | the links, domains and clicks that are read and written |
//! | `salts.rs` | the daily salts that visitors are hashed with |
//! | `pending.rs` | the queue of edited links that the upkeep has to catch up with |
//! | `feed.rs` | the events in which a schema reports its edits |
//! | `schema.rs` | the one interface for lookups, edits, gates and clicks |
//! | `transaction.rs` | a transaction that knows its schema and its caller |
//! | `reports/` | the rollups of clicks, and reading reports from them |
//! | `native/` | that interface on hopd's own tables, and the writes that only those allow |
//! | `store.rs` | finding a database's schema, and connections for commands and the API |
//! | `shared_tier/` | the thread that keeps one copy of the links in memory |
//! | `backend/` | the thread that answers the workers' misses and applies edits |

pub mod backend;
mod caller;
mod change;
mod counts;
pub mod feed;
pub mod native;
pub mod pending;
pub mod postgres;
pub mod redis;
pub mod reports;
mod rows;
pub mod salts;
pub mod schema;
pub mod shared_tier;
mod store;
mod transaction;
pub mod turns;

pub use caller::{Caller, Role};
pub use change::{Announcement, Change, Position};
pub use rows::{
    AttributedClick, Click, DomainRow, HOST_OF_SOURCE, LinkPage, LinkRow, Search, SslStatus, batch,
    decode_rows, file_entry_id, host_of_source, is_refusal,
};
pub use schema::{DatabaseIdentity, Schema};
pub use store::{Database, Store};
pub use transaction::Transaction;
