mod http1;
pub mod tls;
mod transport;

pub use http1::{
    Body, CONTINUE, DateLine, Framed, Framer, MAX_HEADERS, Persistence, Reply, Request, parse_head,
    peek_path, peek_paths,
};
pub use transport::{Transport, read_proxy_header};
