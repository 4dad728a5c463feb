//! The lookup key: the one spelling that all equivalent paths share.
//!
//! Each segment is percent-decoded and normalised to Unicode NFC. Bytes that would be ambiguous or
//! are not text (`/`, `%`, control characters, the high bytes of a segment that is not UTF-8) are
//! then escaped again, so a key is printable UTF-8 with the same separators as its path.

use std::io::Write;

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Matching {
    /// Ignore case and a trailing slash, and after a miss repair a damaged link
    #[default]
    Forgiving,
    /// The same, but case matters
    CaseSensitive,
    /// Ignore nothing
    Exact,
}

impl Matching {
    /// As the database has it.
    pub fn name(self) -> &'static str {
        ["forgiving", "case-sensitive", "exact"][self as usize]
    }
}

/// Appends the key of `path`, which starts with a slash.
pub fn write(path: &[u8], matching: Matching, out: &mut Vec<u8>) {
    let start = out.len();
    if path.iter().all(|&byte| byte != b'%' && (b' '..=b'~').contains(&byte)) {
        out.extend_from_slice(path);
    } else {
        for segment in path.split(|&byte| byte == b'/').skip(1) {
            out.push(b'/');
            write_segment(segment, out);
        }
    }
    if matching == Matching::Forgiving {
        out[start..].make_ascii_lowercase();
    }
    if matching != Matching::Exact && out.len() > start + 1 && out.ends_with(b"/") {
        out.pop();
    }
}

/// Appends the key of one segment. The end of `out` serves as scratch space for the decoded bytes,
/// so that a worker needs no second buffer.
fn write_segment(segment: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend(percent_decode(segment));
    let text = std::str::from_utf8(&out[start..]).ok();
    let is_text = text.is_some();
    if let Some(text) = text.filter(|text| is_nfc_quick(text.chars()) != IsNormalized::Yes) {
        let composed: String = text.nfc().collect();
        out.truncate(start);
        out.extend_from_slice(composed.as_bytes());
    }
    let decoded = start..out.len();
    for at in decoded.clone() {
        match out[at] {
            byte @ (b'%' | b'/' | ..b' ' | 0x7f) => _ = write!(out, "%{byte:02x}"),
            byte @ 0x80.. if !is_text => _ = write!(out, "%{byte:02x}"),
            byte => out.push(byte),
        }
    }
    out.drain(decoded);
}

/// For two paths that collide under `Forgiving`, the least strict matching that gives them
/// different keys. `None` if no matching does.
pub fn matching_that_separates(a: &str, b: &str) -> Option<Matching> {
    [Matching::CaseSensitive, Matching::Exact].into_iter().find(|&matching| {
        let [mut a_key, mut b_key] = [Vec::new(), Vec::new()];
        write(a.as_bytes(), matching, &mut a_key);
        write(b.as_bytes(), matching, &mut b_key);
        a_key != b_key
    })
}

/// A prefix of a requested path, at which there may be a link that forwards the rest of the path.
#[derive(Debug, PartialEq, Eq)]
pub struct Ancestor<'a> {
    /// The length of the prefix of the path's key that is this ancestor's key.
    pub key_len: usize,
    /// The rest of the path, as sent, after the ancestor and its slash.
    pub rest: &'a [u8],
}

/// The ancestors of `path` that have at most `depth` segments, longest first.
pub fn ancestors<'a>(
    key: &[u8],
    path: &'a [u8],
    depth: usize,
) -> impl Iterator<Item = Ancestor<'a>> {
    let count = memchr::memchr_iter(b'/', key).take(depth.saturating_add(1)).count();
    let slashes = first_slashes_reversed(key, count).zip(first_slashes_reversed(path, count));
    // A source may be written with its trailing slash or without.
    slashes
        .flat_map(|(in_key, in_path)| {
            [in_key + 1, in_key].map(|key_len| Ancestor { key_len, rest: &path[in_path + 1..] })
        })
        .filter(|ancestor| (1..key.len()).contains(&ancestor.key_len))
}

fn first_slashes_reversed(bytes: &[u8], count: usize) -> impl Iterator<Item = usize> {
    let end = memchr::memchr_iter(b'/', bytes).take(count).last().map_or(0, |at| at + 1);
    memchr::memrchr_iter(b'/', &bytes[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(path: &str, matching: Matching) -> String {
        let mut out = Vec::new();
        write(path.as_bytes(), matching, &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn equivalent_paths_share_a_key() {
        for path in ["/thé", "/TH%C3%A9/", "/th%c3%a9", "/the%CC%81", "/%74hé"] {
            assert_eq!(key(path, Matching::Forgiving), "/thé", "{path}");
        }
    }

    #[test]
    fn distinct_paths_keep_distinct_keys() {
        let keys = ["/a/b", "/a%2Fb", "/a%252Fb", "/A/b/", "/%00", "/%ff", "/100%"];
        assert_eq!(
            keys.map(|path| key(path, Matching::Exact)),
            ["/a/b", "/a%2fb", "/a%252Fb", "/A/b/", "/%00", "/%ff", "/100%25"]
        );
    }

    #[test]
    fn ancestors_pair_the_key_with_the_path_as_sent() {
        let found: Vec<_> =
            ancestors(b"/a/b/c", b"/%41/B/c/", 1).map(|a| (a.key_len, a.rest)).collect();
        assert_eq!(found, [(3, &b"B/c/"[..]), (2, b"B/c/"), (1, b"%41/B/c/")]);
    }
}
