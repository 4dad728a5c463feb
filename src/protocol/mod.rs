//! The wire formats: from bytes to requests, and from responses to bytes. Nothing here owns a
//! socket.

mod batch;
pub mod http1;
pub mod http2;
mod proxy;
pub mod tls;
mod transport;

pub use batch::{BATCH_BYTES, Batch, Next};
pub use proxy::read_proxy_header;
pub use transport::Transport;
