//! TLS, for both ends of a connection.

mod client;
mod compression;
mod hkdf;
mod records;
mod server;
mod sessions;
pub mod spare_keys;
mod tickets;

pub use client::{Trust, client_config, system_roots};
pub use records::{decrypt, encrypt};
pub use server::{ACME, Certificates, HTTP2, Server, is_challenge};
pub use tickets::{TicketKey, TicketKeys};
