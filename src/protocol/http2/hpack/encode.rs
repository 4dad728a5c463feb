//! Writes header fields as plain literals.
//!
//! A redirect is about 150 bytes this way, and fits in one packet. Compressing it would cost CPU
//! and a table for each connection, and would save no packet.

/// The indexes of some names in the static table.
pub mod name {
    pub const STATUS: usize = 8;
    pub const CACHE_CONTROL: usize = 24;
    pub const CONTENT_LENGTH: usize = 28;
    pub const DATE: usize = 33;
    pub const LOCATION: usize = 46;
}

/// The instruction that sets the size of the dynamic table to zero.
pub const EMPTY_TABLE: u8 = 0x20;

/// A field whose name is in the static table.
#[inline(always)]
pub fn known_field(out: &mut Vec<u8>, name: usize, value: &[u8]) {
    known_field_in_parts(out, name, &[value]);
}

/// Like [`known_field`], for a value that is `parts` joined together.
#[inline(always)]
pub fn known_field_in_parts(out: &mut Vec<u8>, name: usize, parts: &[&[u8]]) {
    integer(out, name, 4);
    integer(out, parts.iter().map(|part| part.len()).sum(), 7);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// Any field. Its name is written in lower case, as HTTP/2 requires.
pub fn field(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.push(0);
    integer(out, name.len(), 7);
    out.extend(name.iter().map(u8::to_ascii_lowercase));
    integer(out, value.len(), 7);
    out.extend_from_slice(value);
}

/// An integer that starts in the low `prefix_bits` of a byte whose other bits are zero.
#[inline(always)]
fn integer(out: &mut Vec<u8>, value: usize, prefix_bits: u32) {
    let full_prefix = (1 << prefix_bits) - 1;
    out.push(value.min(full_prefix) as u8);
    let Some(mut rest) = value.checked_sub(full_prefix) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
