//! The wire formats: from bytes to requests, and from responses to bytes. Nothing here owns a
//! socket.

mod allowance;
mod batch;
mod fields;
pub mod http1;
pub mod http2;
pub mod http3;
mod proxy;
pub mod tls;
mod transport;

pub use batch::{BATCH_BYTES, Batch, MAX_UNSENT_BYTES, Next};
pub use fields::HeadReader;
pub use proxy::read_proxy_header;
pub use transport::Transport;
