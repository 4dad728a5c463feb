//! A redirect daemon for Linux. `docs/architecture.md` is the map.

pub mod admin;
pub mod cli;
pub mod daemon;
pub mod formats;
pub mod health;
pub mod http;
pub mod link;
pub mod metrics;
pub mod reload;
pub mod table;
pub mod worker;
