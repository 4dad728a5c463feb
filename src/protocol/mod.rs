//! The wire formats: from bytes to requests, and from responses to bytes. Nothing here owns a
//! socket.

mod allowance;
mod fields;
pub mod http1;
pub mod http2;
pub mod http3;
mod proxy;
mod server;
pub mod tls;
mod transport;

pub use fields::HeadReader;
pub use proxy::read_proxy_header;
pub use server::{BATCH_BYTES, Batch, MAX_UNSENT_BYTES, Next, Server};
pub use transport::Transport;

/// How much of a rejected request's body is read before its stream is stopped. HTTP/2 and HTTP/3 allow
/// that at once, but curl then loses the response, and Chromium hangs.
const MAX_DISCARDED_BYTES: usize = 1 << 20;
