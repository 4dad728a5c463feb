//! Reads a query string without copying it.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;
use percent_encoding::percent_decode;

/// One `name=value` of a query, as sent.
#[derive(Debug, Clone, Copy)]
pub struct Piece<'a> {
    pub whole: &'a [u8],
    pub name: &'a [u8],
    /// `None` if the piece has no `=`.
    pub value: Option<&'a [u8]>,
}

impl Piece<'_> {
    /// False for a piece with a `;` or a malformed percent escape. Rules and signatures ignore such
    /// a piece.
    pub fn is_valid(&self) -> bool {
        !self.whole.contains(&b';') && has_whole_escapes(self.whole)
    }
}

/// Whether every `%` is followed by two hex digits.
pub fn has_whole_escapes(text: &[u8]) -> bool {
    let is_escape = |at: usize| {
        text.get(at + 1..at + 3).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    };
    memchr::memchr_iter(b'%', text).all(is_escape)
}

/// The value, as sent, of the first valid piece with this name.
pub fn first<'a>(query: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    Some(pieces(query).find(|it| same(it.name, name) && it.is_valid())?.value.unwrap_or_default())
}

/// Whether every piece of `query` is valid.
pub fn is_valid(query: &[u8]) -> bool {
    pieces(query).all(|piece| piece.is_valid())
}

/// The non-empty pieces of `query`, in order.
pub fn pieces(query: &[u8]) -> impl DoubleEndedIterator<Item = Piece<'_>> {
    query.split(|&byte| byte == b'&').filter(|whole| !whole.is_empty()).map(|whole| {
        match whole.iter().position(|&byte| byte == b'=') {
            Some(at) => Piece { whole, name: &whole[..at], value: Some(&whole[at + 1..]) },
            None => Piece { whole, name: whole, value: None },
        }
    })
}

/// A name or value with `+` and `%XX` decoded.
pub fn decoded(text: &[u8]) -> impl Iterator<Item = u8> {
    let words = text.split(|&byte| byte == b'+');
    words.flat_map(|word| std::iter::once(b' ').chain(percent_decode(word))).skip(1)
}

pub fn same(a: &[u8], b: &[u8]) -> bool {
    decoded(a).eq(decoded(b))
}

/// A hash of the decoded name. The hasher need not be keyed: a collision could only stop one of the
/// visitor's own parameters from being forwarded.
pub fn digest(name: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    decoded(name).for_each(|byte| hasher.write_u8(byte));
    hasher.finish()
}
