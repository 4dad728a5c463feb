//! A SIMD fast path for the kind of request head that nearly every visitor sends. It reads sixteen
//! bytes at a time.
//!
//! It accepts only a complete HTTP/1.1 GET or HEAD of a path, with plain header names and no tab or
//! control byte. It never rejects a request: anything else is left to httparse, which would parse
//! the accepted heads in the same way.

use wide::u8x16;

use crate::link::Method;

pub(super) struct Scanned<'a> {
    pub method: Method,
    pub path: &'a [u8],
    pub query: &'a [u8],
    /// The header lines, and the empty one after them.
    pub fields: &'a [u8],
    pub len: usize,
}

/// Returns `None` if the head is not of the usual kind. `on_header` is called with each header's
/// name and value, and can abandon the scan by returning `None`.
#[inline(always)]
pub(super) fn scan<'a>(
    bytes: &'a [u8],
    mut on_header: impl FnMut(&'a [u8], &'a [u8]) -> Option<()>,
) -> Option<Scanned<'a>> {
    let (method, path_start) = match bytes {
        [b'G', b'E', b'T', b' ', b'/', ..] => (Method::Get, 4),
        [b'H', b'E', b'A', b'D', b' ', b'/', ..] => (Method::Head, 5),
        _ => return None,
    };
    let ends_query = |block| !within(block, b'!', b'~') | is(block, b'#');
    let path_end = find(bytes, path_start, |block| ends_query(block) | is(block, b'?'))?;
    let query = match bytes[path_end] {
        b'?' => path_end + 1..find(bytes, path_end, ends_query)?,
        _ => path_end..path_end,
    };
    let fields_start = bytes.len() - bytes[query.end..].strip_prefix(b" HTTP/1.1\r\n")?.len();

    let mut at = fields_start;
    while !bytes[at..].starts_with(b"\r\n") {
        let end = find(bytes, at, |block| within(block, 0, 0x1f) | is(block, 0x7f))?;
        let colon = find(bytes, at, |block| {
            !(within(block | u8x16::splat(0x20), b'a', b'z')
                | within(block, b'0', b'9')
                | is(block, b'-'))
        })?;
        if colon == at || bytes[colon] != b':' || !bytes[end..].starts_with(b"\r\n") {
            return None;
        }
        on_header(&bytes[at..colon], &bytes[colon + 1..end])?;
        at = end + 2;
    }
    let len = at + 2;
    Some(Scanned {
        method,
        path: &bytes[path_start..path_end],
        query: &bytes[query],
        fields: &bytes[fields_start..len],
        len,
    })
}

/// The index of the first byte, from `at` on, that `stops` marks in its mask.
#[inline(always)]
fn find(bytes: &[u8], mut at: usize, stops: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    while let Some(block) = bytes.get(at..)?.first_chunk() {
        match stops(u8x16::from_array(*block)).to_bitmask() {
            0 => at += block.len(),
            marks => return Some(at + marks.trailing_zeros() as usize),
        }
    }
    // Fewer than 16 bytes are left. Load the last 16, and shift out the ones before `at`.
    let marks =
        stops(u8x16::from_array(*bytes.last_chunk()?)).to_bitmask() >> (at + 16 - bytes.len());
    (marks != 0).then(|| at + marks.trailing_zeros() as usize)
}

#[inline(always)]
fn is(block: u8x16, byte: u8) -> u8x16 {
    block.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn within(block: u8x16, first: u8, last: u8) -> u8x16 {
    is((block - u8x16::splat(first)).saturating_sub(u8x16::splat(last - first)), 0)
}
