//! HTTP/2 (RFC 9113), as a state machine with no I/O.
//!
//! Nearly every request is one HEADERS frame, and is answered at once by one HEADERS frame. Such a
//! stream needs no state. Only a stream that has to wait for something is stored.

mod answer;
mod connection;
mod frame;
mod hpack;
mod receive;
mod server;
mod stream;
mod write;

pub use connection::Connection;
pub use frame::PREFACE;
pub use server::Input;
