//! Postgres and Redis: every query, key and message.

pub mod backend;
mod change;
pub mod native;
pub mod postgres;
pub mod redis;
mod rows;
pub mod stats;

pub use change::{Announcement, Change, Position};
pub use rows::LinkRow;
