//! The wire formats: from bytes to requests, and from responses to bytes. Nothing here owns a
//! socket.

pub mod http1;
mod proxy;
pub mod tls;
mod transport;

pub use proxy::read_proxy_header;
pub use transport::Transport;
