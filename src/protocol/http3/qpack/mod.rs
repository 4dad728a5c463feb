//! Header compression (RFC 9204), with no dynamic table.
//!
//! A visitor sends one request, before they have heard that a table is allowed, so it would save
//! them nothing. Without one, every block can be decoded alone, and no stream waits for another.

mod static_table;

use self::static_table::STATIC_TABLE;
use crate::{
    http::Version,
    protocol::fields::{
        Decoder, Encoder, Field, KnownName, Undecodable,
        literals::{take_integer, take_string, write_integer},
    },
};

pub struct Qpack;

impl Qpack {
    /// Says that the block needs no entry of the dynamic table.
    pub const BLOCK_START: [u8; 2] = [0, 0];
}

impl Decoder for Qpack {
    const VERSION: Version = Version::Http3;

    fn start_block(&mut self, block: &mut &[u8]) -> Result<(), Undecodable> {
        // The second number is the base of dynamic indexes. It is unused, but must not be negative.
        let (Some(0), Some(..0x80)) = (block.split_off_first(), block.first()) else {
            return Err(Undecodable);
        };
        take_integer(block, 7).map(drop)
    }

    fn take_field<'a>(
        &'a mut self,
        block: &mut &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Field<'a>, Undecodable> {
        scratch.clear();
        match block.first() {
            Some(0xc0..) => return get(take_integer(block, 6)?),
            Some(0x50..0x60 | 0x70..0x80) => {
                scratch.extend_from_slice(get(take_integer(block, 4)?)?.name)
            }
            Some(0x20..0x40) => take_string(block, 3, scratch)?,
            // Every other form refers to the dynamic table.
            _ => return Err(Undecodable),
        }
        let name_len = scratch.len();
        take_string(block, 7, scratch)?;
        let (name, value) = scratch.split_at(name_len);
        Ok(Field { name, value })
    }
}

fn get(index: usize) -> Result<Field<'static>, Undecodable> {
    let (name, value) = STATIC_TABLE.get(index).ok_or(Undecodable)?;
    Ok(Field { name: name.as_bytes(), value: value.as_bytes() })
}

impl Encoder for Qpack {
    fn known_name(out: &mut Vec<u8>, name: KnownName) {
        let index = match name {
            KnownName::ContentLength => 4,
            KnownName::Date => 6,
            KnownName::Location => 12,
            KnownName::Status => 24,
            KnownName::CacheControl => 36,
        };
        write_integer(out, 0x50, 4, index);
    }

    fn name_length(out: &mut Vec<u8>, len: usize) {
        write_integer(out, 0x20, 3, len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_field(mut block: &[u8]) -> Result<String, Undecodable> {
        let (mut decoder, mut scratch) = (Qpack, Vec::new());
        decoder.start_block(&mut block)?;
        let Field { name, value } = decoder.take_field(&mut block, &mut scratch)?;
        Ok(format!("{} {}", name.escape_ascii(), value.escape_ascii()))
    }

    #[test]
    fn each_static_form_is_decoded() {
        for (block, field) in [
            (&b"\0\0\xd1"[..], ":method GET"),
            (b"\0\x05\xff\x23", "x-frame-options sameorigin"),
            (b"\0\0\x51\x02/a", ":path /a"),
            (b"\0\0\x75\x01c", "cookie c"),
            (b"\0\0\x31x\x01y", "x y"),
            (b"\0\0\x29\x07\x81\x07", "0 0"),
        ] {
            assert_eq!(first_field(block).unwrap(), field);
        }
    }

    #[test]
    fn any_use_of_the_dynamic_table_is_refused() {
        let starts: [&[u8]; 3] = [b"\x01\0\xd1", b"\0\x80\xd1", b"\0"];
        let fields: [&[u8]; 5] = [b"\x80", b"\x10", b"\x40\0", b"\0\0", b"\xff\x24"];
        let blocks = fields.map(|field| [b"\0\0", field].concat());
        for block in starts.into_iter().chain(blocks.iter().map(Vec::as_slice)) {
            assert_eq!(first_field(block), Err(Undecodable), "{block:?}");
        }
    }
}
