//! Sources that were written with invisible characters at their end.
//!
//! Every dialect trims those, since they are nearly always pasted by accident. But the link may have been
//! published with them too, so such a source also matches as it was written.

use hashbrown::HashSet;
use percent_encoding::{percent_decode, percent_decode_str};

use crate::link::text::is_invisible;

/// The last word of each such source: decoded, in lower case, and without the invisible characters.
#[derive(Debug, Default)]
pub struct PastedWords(HashSet<String>);

/// Whether the character ends a source, or a segment of one, in some dialect.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || c.is_control() || "/,;|\"'".contains(c)
}

fn last_word(path: &str) -> &str {
    path.trim_end_matches('/').rsplit(is_separator).next().unwrap_or_default()
}

impl PastedWords {
    /// Adds each word of a file that ends in invisible characters.
    pub fn add_all(&mut self, text: &str) {
        if !text.contains(is_invisible) {
            return;
        }
        for field in
            text.split(|c| c != '/' && is_separator(c)).filter(|it| it.ends_with(is_invisible))
        {
            let source = field.trim_end_matches(is_invisible);
            if !source.is_empty() {
                self.add(source);
            }
        }
    }

    pub fn add(&mut self, source: &str) {
        self.0.insert(last_word(&percent_decode_str(source).decode_utf8_lossy()).to_lowercase());
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A request's path without the invisible characters at its end, if it has some after such a word.
    pub(super) fn trim<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        path.last().filter(|it| !it.is_ascii() || path.iter().rev().nth(2) == Some(&b'%'))?;
        let decoded = percent_decode(path).decode_utf8().ok()?;
        let trimmed = decoded.trim_end_matches(is_invisible);
        (trimmed.len() < decoded.len() && self.0.contains(&last_word(trimmed).to_lowercase()))
            .then_some(())?;
        // Each of the trimmed bytes was sent either as it is, or as an escape.
        let without_byte = |path: &'a [u8], _| match path {
            [rest @ .., 0x80..=0xff] | [rest @ .., b'%', _, _] => Some(rest),
            _ => None,
        };
        (trimmed.len()..decoded.len()).try_fold(path, without_byte)
    }
}
