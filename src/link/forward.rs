//! Carrying a visitor's path and query over to a target.

use percent_encoding::{AsciiSet, percent_decode, percent_encode};
use smallvec::SmallVec;

use super::{NOT_IN_HEADER, query};

/// The bytes to percent-encode in a path. Browsers read a backslash there as a slash.
pub const NOT_IN_PATH: &AsciiSet = &NOT_IN_HEADER.add(b'\\');

/// A URL split at its `?` and its `#`.
pub struct Parts<'a> {
    pub base: &'a [u8],
    /// Without its `?`.
    pub query: &'a [u8],
    /// With its `#`.
    pub fragment: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn of(url: &'a [u8]) -> Self {
        let (front, fragment) = url.split_at(memchr::memchr(b'#', url).unwrap_or(url.len()));
        match memchr::memchr(b'?', front) {
            Some(at) => Self { base: &front[..at], query: &front[at + 1..], fragment },
            None => Self { base: front, query: &[], fragment },
        }
    }
}

/// Writes `target` with `rest` appended to its path. `None` if the target has no path to append to,
/// or if the result would escape the target by a dot segment or a change of origin.
pub fn with_path(target: &[u8], rest: &[u8], location: &mut Vec<u8>) -> Option<()> {
    let base = Parts::of(target).base;
    location.extend_from_slice(base.strip_suffix(b"/").unwrap_or(base));
    location.push(b'/');
    append_encoded(rest, NOT_IN_PATH, location);
    location.extend_from_slice(&target[base.len()..]);
    (is_hierarchical(target) && !has_dot_segment(rest) && origin(location) == origin(target))
        .then_some(())
}

/// Writes `target` with `rest` in place of each `*`. `None` if the result would escape the target
/// by a dot segment or a change of origin.
pub(super) fn fill_stars(target: &[u8], rest: &[u8], location: &mut Vec<u8>) -> Option<()> {
    /// In a query or a fragment, the rest must stay one value.
    const NOT_IN_VALUE: &AsciiSet = &NOT_IN_PATH.add(b'&').add(b'=').add(b'+').add(b';').add(b'#');
    let (path_end, mut copied) = (Parts::of(target).base.len(), 0);
    for star in memchr::memchr_iter(b'*', target) {
        location.extend_from_slice(&target[copied..star]);
        append_encoded(rest, if star < path_end { NOT_IN_PATH } else { NOT_IN_VALUE }, location);
        copied = star + 1;
    }
    location.extend_from_slice(&target[copied..]);
    let has_new_dots = has_dot_segment(rest)
        || has_dot_segment(Parts::of(location).base) && !has_dot_segment(&target[..path_end]);
    (!has_new_dots && origin(location) == origin(target)).then_some(())
}

/// Why the rest of a path cannot take the place of each `*` in this target, if it cannot.
pub(super) fn why_unfillable(target: &[u8]) -> Option<&'static str> {
    const MAX_STARS: usize = 4;
    match memchr::memchr_iter(b'*', target).count() {
        0 => None,
        _ if !is_hierarchical(target) || origin(target).contains(&b'*') => {
            Some("would let a visitor choose the host or the recipient: put the * after a /")
        }
        stars => (stars > MAX_STARS).then_some("has more than four *"),
    }
}

pub(super) fn escapes(target: &[u8], rest: &[u8]) -> bool {
    with_path(target, rest, &mut Vec::new()).is_none()
}

/// Adds the visitor's query parameters to `location`, before its fragment. A parameter is skipped
/// if `location` already has one of that name, or if its name is in `withheld`.
pub(super) fn add_query<'a>(
    pieces: impl Iterator<Item = query::Piece<'a>>,
    withheld: &[&[u8]],
    location: &mut Vec<u8>,
) {
    if !is_hierarchical(location) {
        return;
    }
    let Parts { base, query: own, fragment } = Parts::of(location);
    let (end, fragment_len) = (location.len() - fragment.len(), fragment.len());
    let mut taken: SmallVec<[u64; 32]> = query::pieces(own)
        .map(|piece| piece.name)
        .chain(withheld.iter().copied())
        .map(query::digest)
        .collect();
    taken.sort_unstable();
    let mut separator: &[u8] = match own.last() {
        None if base.len() == end => b"?",
        None | Some(b'&') => b"",
        Some(_) => b"&",
    };
    for piece in pieces {
        if taken.is_empty() || taken.binary_search(&query::digest(piece.name)).is_err() {
            location.extend_from_slice(separator);
            append_encoded(piece.whole, NOT_IN_HEADER, location);
            separator = b"&";
        }
    }
    location[end..].rotate_left(fragment_len);
}

/// Whether `url` is a path, or has an authority and a path. In any other URL, such as `tel:` or
/// `mailto:`, text that a visitor appends would change the recipient. Those schemes are excluded by
/// name, since people also write them with `//`.
pub(super) fn is_hierarchical(url: &[u8]) -> bool {
    const ADDRESSES: [&[u8]; 4] = [b"mailto", b"tel", b"sms", b"smsto"];
    url.starts_with(b"/")
        || memchr::memchr(b':', url).is_some_and(|colon| {
            url[colon..].starts_with(b"://")
                && !ADDRESSES.iter().any(|it| it.eq_ignore_ascii_case(&url[..colon]))
        })
}

pub fn append_encoded(text: &[u8], set: &'static AsciiSet, out: &mut Vec<u8>) {
    percent_encode(text, set).for_each(|run| out.extend_from_slice(run.as_bytes()));
}

/// Whether any segment of `path` is `.` or `..`, percent-encoded or not.
pub fn has_dot_segment(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|segment| {
        segment.len() <= 6
            && [&b"."[..], b".."]
                .iter()
                .any(|dots| percent_decode(segment).eq(dots.iter().copied()))
    })
}

/// The scheme and authority that a browser would see in `url`; empty for a local path.
pub fn origin(url: &[u8]) -> &[u8] {
    let scheme_len = match url.first() {
        Some(b'/') => 0,
        _ => memchr::memchr(b':', url).map_or(0, |colon| colon + 1),
    };
    match &url[scheme_len..] {
        [b'/', b'/' | b'\\', rest @ ..] => {
            let authority_len = memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len());
            &url[..scheme_len + 2 + authority_len]
        }
        _ => &url[..scheme_len],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_query_goes_before_the_fragment_and_the_target_wins() {
        for (target, visitor_query, expected) in [
            ("/p#faq?x", "u=1", "/p?u=1#faq?x"),
            ("/p?", "u=1", "/p?u=1"),
            ("/p?a=1&", "u=1", "/p?a=1&u=1"),
            ("/p?a+b=1#f", "a%20b=2&&c&c=é", "/p?a+b=1&c&c=%C3%A9#f"),
            ("/p?a=1", "a=2", "/p?a=1"),
            ("/p", "&", "/p"),
        ] {
            let mut location = target.as_bytes().to_vec();
            add_query(query::pieces(visitor_query.as_bytes()), &[], &mut location);
            assert_eq!(String::from_utf8(location).unwrap(), expected);
        }
    }

    #[test]
    fn a_forwarded_path_stays_below_the_target() {
        for (target, rest, expected) in [
            ("https://d.example", "@x", Some("https://d.example/@x")),
            ("https://d.example/d/?x=1#f", "a%2Fb/", Some("https://d.example/d/a%2Fb/?x=1#f")),
            ("/", "\\x", Some("/%5Cx")),
            ("/", "/x", None),
            ("app://", "x", None),
            ("/d", "a/.%2E/b", None),
        ] {
            let mut location = Vec::new();
            let written = with_path(target.as_bytes(), rest.as_bytes(), &mut location);
            assert_eq!(written.map(|()| &location[..]), expected.map(str::as_bytes), "{rest}");
        }
    }
}
