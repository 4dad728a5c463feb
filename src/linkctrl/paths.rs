//! How LinkCtrl reads a path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use crate::link::{NOT_IN_HEADER, forward::append_encoded};

const MAX_REST_BYTES: usize = 4096;
const MAX_REST_SLASHES: usize = 63;
const NOT_IN_CLEANED_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b'=')
    .remove(b':')
    .remove(b'@')
    .remove(b'/');

/// A path's first segment, and whatever follows the slash after it.
pub fn split_path(path: &[u8]) -> (&[u8], Option<&[u8]>) {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    memchr::memchr(b'/', path).map_or((path, None), |at| (&path[..at], Some(&path[at + 1..])))
}

/// Writes the lookup key for a path's first segment. Returns false if the segment is not a valid
/// alias, so that no link can have the key.
pub fn write_key(segment: &[u8], key: &mut Vec<u8>) -> bool {
    b"/".as_slice().clone_into(key);
    if segment.is_ascii() && !segment.contains(&b'%') {
        key.extend(segment.iter().map(u8::to_ascii_lowercase));
    } else {
        key.extend(percent_decode(segment).decode_utf8_lossy().trim().to_lowercase().bytes());
    }
    let (alias, is_mark) = (&key[1..], |byte: &u8| b"_-".contains(byte));
    (3..=64).contains(&alias.len())
        && alias.iter().all(|byte| byte.is_ascii_alphanumeric() || is_mark(byte))
        && ![alias[0], alias[alias.len() - 1]].iter().any(is_mark)
}

pub fn is_short_enough(rest: &[u8]) -> bool {
    rest.len() <= MAX_REST_BYTES && memchr::memchr_iter(b'/', rest).count() <= MAX_REST_SLASHES
}

/// If the path has an empty, `.` or `..` segment, writes the URL without them to `location`, and
/// returns true.
pub fn write_cleaned(path: &[u8], query: &[u8], location: &mut Vec<u8>) -> bool {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@[]%/".contains(byte);
    // If the path has even one byte that a URL should not hold, LinkCtrl decodes and re-encodes all
    // of it.
    let respelled = (!path.iter().all(is_plain)).then(|| {
        percent_encode(&Vec::from_iter(percent_decode(path)), NOT_IN_CLEANED_PATH).to_string()
    });
    let path = respelled.as_ref().map_or(path, String::as_bytes);
    let segments = || path.strip_suffix(b"/").unwrap_or(path).split(|&byte| byte == b'/').skip(1);
    if !segments().any(|segment| matches!(segment, b"" | b"." | b"..")) {
        return false;
    }
    location.clear();
    for segment in segments() {
        match segment {
            b"" | b"." => {}
            b".." => location.truncate(memchr::memrchr(b'/', location).unwrap_or(0)),
            _ => {
                location.push(b'/');
                append_encoded(segment, NOT_IN_CLEANED_PATH, location);
            }
        }
    }
    if location.is_empty() || path.ends_with(b"/") {
        location.push(b'/');
    }
    if !query.is_empty() {
        location.push(b'?');
        append_encoded(query, NOT_IN_HEADER, location);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cleaned_path_never_names_a_host() {
        for (path, cleaned) in [
            ("/", None),
            ("/a/", None),
            ("/a/%2e%2e/b", None),
            ("//", Some("/")),
            ("//evil.example", Some("/evil.example")),
            ("/./\\evil.example", Some("/%255Cevil.example")),
            ("/a/b/..", Some("/a")),
            ("/a/./b//", Some("/a/b/")),
            ("/../../a", Some("/a")),
        ] {
            let mut location = Vec::new();
            let is_cleaned = write_cleaned(path.as_bytes(), b"", &mut location);
            assert_eq!(is_cleaned.then_some(&location[..]), cleaned.map(str::as_bytes), "{path}");
        }
    }
}
