//! The integers and strings that HPACK and QPACK are both made of (RFC 7541, section 5).
//!
//! Each starts in the low `prefix_bits` of a byte, whose other bits say what it is for.

use super::{Undecodable, huffman};

#[inline(always)]
pub fn take_integer(block: &mut &[u8], prefix_bits: u32) -> Result<usize, Undecodable> {
    let full_prefix = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first().ok_or(Undecodable)?) & full_prefix;
    if value < full_prefix {
        return Ok(value);
    }
    // Four more bytes can count to 256 MiB, which is more than any block holds.
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first().ok_or(Undecodable)?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Undecodable)
}

/// Appends the string to `out`. The bit above its length's prefix says if it is Huffman-coded.
pub fn take_string(
    block: &mut &[u8],
    prefix_bits: u32,
    out: &mut Vec<u8>,
) -> Result<(), Undecodable> {
    let is_huffman_coded = block.first().is_some_and(|byte| byte & (1 << prefix_bits) != 0);
    let len = take_integer(block, prefix_bits)?;
    let string = block.split_off(..len).ok_or(Undecodable)?;
    if is_huffman_coded {
        return huffman::decode(string, out);
    }
    out.extend_from_slice(string);
    Ok(())
}

#[inline(always)]
pub fn write_integer(out: &mut Vec<u8>, high_bits: u8, prefix_bits: u32, value: usize) {
    let full_prefix = (1 << prefix_bits) - 1;
    out.push(high_bits | value.min(full_prefix) as u8);
    let Some(mut rest) = value.checked_sub(full_prefix) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
