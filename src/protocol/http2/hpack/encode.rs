//! Starts fields that are literals, and are not added to the client's table.

use crate::protocol::fields::{self, KnownName, literals::write_integer};

/// The instruction that sets the size of the dynamic table to zero.
pub const EMPTY_TABLE: u8 = 0x20;

pub struct Encoder;

impl fields::Encoder for Encoder {
    #[inline(always)]
    fn known_name(out: &mut Vec<u8>, name: KnownName) {
        let index = match name {
            KnownName::Status => 8,
            KnownName::CacheControl => 24,
            KnownName::ContentLength => 28,
            KnownName::Date => 33,
            KnownName::Location => 46,
        };
        write_integer(out, 0, 4, index);
    }

    fn name_length(out: &mut Vec<u8>, len: usize) {
        out.push(0);
        write_integer(out, 0, 7, len);
    }
}
