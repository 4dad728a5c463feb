//! Keeps the signatures of signed URLs out of the log, since whoever has one can open its link.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use crate::link::SIGNATURE_PARAMETERS;

/// Passes `text` to `write` in parts, with `-` in place of the value of each signature. That includes
/// one in a URL that has been percent-encoded as a whole.
#[inline(always)]
pub(super) fn without_signatures(text: &[u8], mut write: impl FnMut(&[u8])) {
    let mut written = 0;
    for at in memchr::memchr2_iter(b'=', b'%', text) {
        let value = match text[at..] {
            [b'=', ..] => at + 1,
            [b'%', b'3', b'd' | b'D', ..] => at + 3,
            _ => continue,
        };
        if at >= written && ends_in_name(&text[..at]) {
            write(&text[written..value]);
            write(b"-");
            written = memchr::memchr(b'&', &text[at..]).map_or(text.len(), |it| at + it);
        }
    }
    write(&text[written..]);
}

fn ends_in_name(text: &[u8]) -> bool {
    // A separator and three letters take twelve bytes if all are percent-encoded.
    let end =
        SmallVec::<[u8; 12]>::from_iter(percent_decode(&text[text.len().saturating_sub(12)..]));
    end.rsplit(|byte| b"?&;".contains(byte)).next() == Some(SIGNATURE_PARAMETERS[0])
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_signatures_are_removed() {
        for (text, expected) in [
            ("exp=1&sig=abc&x=sig", "exp=1&sig=-&x=sig"),
            ("https://h/p?%73%69%67=a?sig=b", "https://h/p?%73%69%67=-"),
            ("u=%2Fp%3Fexp%3D1%26sig%3Dabc&b", "u=%2Fp%3Fexp%3D1%26sig%3D-&b"),
            ("/p%3fsig=a", "/p%3fsig=-"),
            ("/p&sig=a", "/p&sig=-"),
            ("design=a&sigma=b", "design=a&sigma=b"),
        ] {
            let mut out = Vec::new();
            super::without_signatures(text.as_bytes(), |part| out.extend_from_slice(part));
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
