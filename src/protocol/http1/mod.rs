mod body;
mod framer;
mod head;
mod scan;
mod write;

pub use body::Body;
pub use framer::{Framed, Framer};
pub use head::{MAX_HEADERS, Persistence, Request, parse_head, peek_path, peek_paths};
pub use write::{CONTINUE, DateLine, Reply};
