//! Postgres and Redis: every query, key and message.

mod change;
pub mod postgres;
pub mod redis;

pub use change::{Announcement, Change, Position};
