//! Keeps the signatures of signed URLs out of the log, since whoever has one can open its link.

use crate::link::{SIGNATURE_PARAMETERS, query};

/// Passes `text` to `write` in parts, with `-` in place of the value of each signature.
#[inline(always)]
pub(super) fn without_signatures(text: &[u8], mut write: impl FnMut(&[u8])) {
    let is_separator = |byte: &u8| matches!(byte, b'?' | b'&' | b';');
    let mut written = 0;
    for equals in memchr::memchr_iter(b'=', text) {
        // A name of three letters takes nine bytes if all are percent-encoded.
        let name =
            text[equals.saturating_sub(10)..equals].rsplit(is_separator).next().unwrap_or_default();
        if equals >= written
            && matches!(name.len(), 3 | 5 | 7 | 9)
            && query::same(name, SIGNATURE_PARAMETERS[0])
        {
            write(&text[written..=equals]);
            write(b"-");
            written = memchr::memchr(b'&', &text[equals..]).map_or(text.len(), |it| equals + it);
        }
    }
    write(&text[written..]);
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_signatures_are_removed() {
        for (text, expected) in [
            ("exp=1&sig=abc&x=sig", "exp=1&sig=-&x=sig"),
            ("https://h/p?%73%69%67=a?sig=b", "https://h/p?%73%69%67=-"),
            ("/p&sig=a", "/p&sig=-"),
            ("design=a&sigma=b", "design=a&sigma=b"),
        ] {
            let mut out = Vec::new();
            super::without_signatures(text.as_bytes(), |part| out.extend_from_slice(part));
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
