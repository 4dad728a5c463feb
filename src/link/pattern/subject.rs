use percent_encoding::percent_decode;

use crate::link::{Visit, host};

/// The text of a request that a dialect compares its sources with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Subject {
    #[default]
    Path,
    PathAndQuery,
    /// Decoded, with slashes merged and dot segments resolved, as nginx's `$uri` is.
    Normalised,
    /// Like `Normalised`, but a path with an encoded slash matches nothing, as in Apache.
    NormalisedWithoutEncodedSlash,
    HostAndNormalised,
}

impl Subject {
    /// Writes the visit's subject to `out`. `None` if no pattern can match this request.
    pub fn write(self, visit: &Visit, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        match self {
            Self::Path | Self::PathAndQuery => out.extend_from_slice(visit.path),
            Self::NormalisedWithoutEncodedSlash
                if visit.path.windows(3).any(|it| it.eq_ignore_ascii_case(b"%2f")) =>
            {
                return None;
            }
            Self::Normalised | Self::NormalisedWithoutEncodedSlash => normalise(visit.path, out)?,
            Self::HostAndNormalised => {
                host::write(visit.authority, out);
                normalise(visit.path, out)?;
            }
        }
        if self == Self::PathAndQuery && !visit.query.is_empty() {
            out.push(b'?');
            out.extend_from_slice(visit.query);
        }
        Some(())
    }

    pub fn is_decoded(self) -> bool {
        !matches!(self, Self::Path | Self::PathAndQuery)
    }
}

fn normalise(path: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let root = out.len();
    for byte in percent_decode(path).map(Some).chain([None]) {
        if matches!(byte, Some(b'/') | None) {
            if out[root..].ends_with(b"/..") {
                out.truncate(root + memchr::memrchr(b'/', &out[root..out.len() - 3])? + 1);
            } else if out[root..].ends_with(b"/.") {
                out.pop();
            }
        }
        out.extend(byte.filter(|&byte| byte != b'/' || !out[root..].ends_with(b"/")));
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalising() {
        for (path, expected) in [
            ("//a///b%20c/", Some("/a/b c/")),
            ("/a/./b/../c/%2e%2e", Some("/a/")),
            ("/a/../..", None),
        ] {
            let mut out = Vec::new();
            assert_eq!(
                normalise(path.as_bytes(), &mut out).map(|()| &out[..]),
                expected.map(str::as_bytes)
            );
        }
    }
}
