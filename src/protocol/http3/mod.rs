//! HTTP/3 (RFC 9114), over quinn-proto's QUIC. Neither does any I/O.
//!
//! QUIC itself multiplexes the streams and controls their flow. What is left is to read a request
//! from each stream, and to write its response.

mod answer;
mod connection;
mod control;
mod endpoint;
mod frame;
pub(super) mod qpack;
mod receive;
mod request;
mod routing;
mod server;
mod stream;

pub use connection::Connection;
pub use control::OneWayReaders;
pub use endpoint::{ResetKey, endpoint};
pub use frame::ErrorCode;
pub use request::{Failure, RequestReader};
pub use routing::Routing;
pub use server::Input;
