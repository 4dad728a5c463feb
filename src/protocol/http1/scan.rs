//! The head that nearly every visitor sends, read sixteen bytes at a time.
//!
//! It takes only a whole HTTP/1.1 GET or HEAD of a path, with plain header names and no tab or control byte.
//! It refuses nothing: all else is left to httparse, which would read these heads the same.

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

/// `note` sees each header's name and value, and may give up.
#[inline(always)]
pub(super) fn scan<'a>(
    bytes: &'a [u8],
    mut note: impl FnMut(&'a [u8], &'a [u8]) -> Option<()>,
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
        note(&bytes[at..colon], &bytes[colon + 1..end])?;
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

/// The first byte from `at` on that `stops` marks.
#[inline(always)]
fn find(bytes: &[u8], mut at: usize, stops: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    while let Some(block) = bytes.get(at..)?.first_chunk() {
        match stops(u8x16::from_array(*block)).to_bitmask() {
            0 => at += block.len(),
            marks => return Some(at + marks.trailing_zeros() as usize),
        }
    }
    // The last block overlaps what has been seen.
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
