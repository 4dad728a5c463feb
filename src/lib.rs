//! A redirect daemon for Linux. `docs/architecture.md` is the map.

pub mod access_log;
pub mod admin;
pub mod cache;
pub mod certificates;
pub mod check;
pub mod cli;
pub mod clicks;
pub mod daemon;
pub mod database;
pub mod files;
pub mod gates;
pub mod http;
pub mod link;
pub mod linkctrl;
pub mod log;
pub mod manage;
pub mod metrics;
pub mod origin;
pub mod protocol;
pub mod resolve;
pub mod rewrite;
pub mod system;
pub mod table;
pub mod values;
pub mod visitor;
pub mod worker;
