//! Reading a query string in place.

use percent_encoding::percent_decode;

/// One `name=value` of a query, as sent.
#[derive(Debug, Clone, Copy)]
pub struct Piece<'a> {
    pub whole: &'a [u8],
    pub name: &'a [u8],
    /// `None` without an `=`.
    pub value: Option<&'a [u8]>,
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

/// Whether no later piece of `query`, which `piece` is from, has the same name.
pub fn is_last(query: &[u8], piece: Piece) -> bool {
    let end = piece.whole.as_ptr_range().end.addr() - query.as_ptr().addr();
    !pieces(&query[end..]).any(|later| same(later.name, piece.name))
}
