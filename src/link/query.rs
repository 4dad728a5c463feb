//! Reads a query string without copying it.

use std::{
    hash::{BuildHasher, Hasher},
    ops::Range,
};

use foldhash::quality::FixedState;
use percent_encoding::{AsciiSet, percent_decode, percent_encode};

use super::{Matching, NOT_IN_HEADER};

/// One `name=value` of a query, as sent.
#[derive(Debug, Clone, Copy)]
pub struct Piece<'a> {
    pub whole: &'a [u8],
    pub name: &'a [u8],
    /// `None` if the piece has no `=`.
    pub value: Option<&'a [u8]>,
}

/// The query of the URL in a link's QR code, by which reports know its scans.
pub const QR_MARKER: &str = "src=qr";

impl Piece<'_> {
    pub fn is_qr_marker(&self) -> bool {
        self.name == b"src" && self.whole.eq_ignore_ascii_case(QR_MARKER.as_bytes())
    }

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

/// A query's distinct parameters, sorted, and each in the one spelling that all its equivalents
/// share. Sources with a query are compared in this form.
#[derive(Debug, Default)]
pub struct Parameters {
    text: Vec<u8>,
    /// Where each parameter is in `text`, in the order that they were sent.
    sent: Vec<Range<usize>>,
    sorted: Vec<Range<usize>>,
}

impl Parameters {
    pub fn read(&mut self, query: &[u8], matching: Matching) {
        const NOT_IN_PARAMETER: &AsciiSet = &NOT_IN_HEADER.add(b'%').add(b'&').add(b'+').add(b'#');
        let Self { text, sent, sorted } = self;
        text.clear();
        sent.clear();
        let is_plain = query
            .iter()
            .fold(true, |all, &it| all & it.is_ascii_graphic() & !matches!(it, b'%' | b'+' | b'#'));
        for whole in query.split(|&byte| byte == b'&').filter(|it| !it.is_empty()) {
            let start = text.len();
            if is_plain {
                text.extend_from_slice(whole);
            } else {
                decoded(whole).for_each(|byte| {
                    percent_encode(&[byte], NOT_IN_PARAMETER).for_each(|it| text.extend(it.bytes()))
                });
            }
            // `a=` is the same as `a`.
            if text.ends_with(b"=")
                && memchr::memchr(b'=', &text[start..]) == Some(text.len() - start - 1)
            {
                text.pop();
            }
            sent.push(start..text.len());
        }
        if matching == Matching::Forgiving {
            text.make_ascii_lowercase();
        }
        sorted.clone_from(sent);
        sorted.sort_unstable_by_key(|it| &text[it.clone()]);
        sorted.dedup_by_key(|it| &text[it.clone()]);
    }

    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    /// Appends the parameter at this place in the sorted order, after a `?` or an `&`.
    pub fn append(&self, index: usize, is_first: bool, out: &mut Vec<u8>) {
        out.push(if is_first { b'?' } else { b'&' });
        out.extend_from_slice(&self.text[self.sorted[index].clone()]);
    }

    /// Writes `query`, which must be the one that was read, without the parameters at `indexes`.
    pub fn write_others(&self, query: &[u8], indexes: &[usize], out: &mut Vec<u8>) {
        let text_of = |range: &Range<usize>| &self.text[range.clone()];
        for (piece, range) in pieces(query).zip(&self.sent) {
            if indexes.iter().all(|&it| text_of(&self.sorted[it]) != text_of(range)) {
                out.extend_from_slice(piece.whole);
                out.push(b'&');
            }
        }
    }
}
