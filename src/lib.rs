//! A redirect daemon for Linux. `docs/architecture.md` is the map.

pub mod admin;
pub mod answer;
pub mod backend;
pub mod cache;
pub mod cli;
pub mod clicks;
pub mod daemon;
pub mod fetch;
pub mod formats;
pub mod health;
pub mod http;
pub mod inspect;
pub mod link;
pub mod manage;
pub mod memory;
pub mod metrics;
pub mod miss;
pub mod origin;
pub mod reload;
pub mod socket;
pub mod store;
pub mod table;
pub mod tls;
pub mod visitor;
pub mod worker;
