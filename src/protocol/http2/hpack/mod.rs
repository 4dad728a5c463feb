//! Header compression (RFC 7541).

mod decode;
mod encode;
mod static_table;

pub use decode::Decoder;
pub use encode::{EMPTY_TABLE, Encoder};
