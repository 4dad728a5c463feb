//! HTTP/1.1 and HTTP/1.0 (RFC 9112).

mod body;
mod framer;
mod head;
mod scan;
mod server;
mod write;

pub use body::Body;
pub use framer::{Framed, Framer};
pub use head::{MAX_HEADERS, Persistence};
pub use server::Connection;
pub use write::{CONTINUE, ResponseWriter};
