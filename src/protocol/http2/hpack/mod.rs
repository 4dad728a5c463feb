//! Header compression (RFC 7541).

mod decode;
pub mod encode;
mod huffman;
mod static_table;

pub use decode::{Decoder, Field, Undecodable};
