//! TLS, for both ends of a connection.

mod client;
mod records;
mod server;

pub use client::{Trust, client_config, system_roots};
pub use records::{close_notify, decrypt, encrypt};
pub use server::{Certificates, HTTP2, Server};
