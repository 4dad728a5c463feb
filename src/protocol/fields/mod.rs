//! Header fields, as HTTP/2 and HTTP/3 both carry them. The two differ only in how a block of
//! fields is compressed, so each has its own [`Decoder`] and [`Encoder`].

mod head;
mod huffman;
pub mod literals;
mod response;

pub use head::{Head, HeadError, HeadReader, StoredRequest};
pub use response::{Encoder, KnownName, write_response, write_status};

use crate::http::Version;

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
}

/// A block of fields breaks the rules of its compression, which ends the connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Undecodable;

pub trait Decoder {
    const VERSION: Version;

    /// Takes whatever comes before the first field off `block`.
    fn start_block(&mut self, block: &mut &[u8]) -> Result<(), Undecodable>;

    /// Takes the next field off `block`. A literal is decoded into `scratch`.
    fn take_field<'a>(
        &'a mut self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Field<'a>, Undecodable>;
}
