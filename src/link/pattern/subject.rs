use percent_encoding::percent_decode;

use crate::link::{Visit, host};

/// The text of a request that a dialect compares its sources with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Subject {
    #[default]
    Path,
    PathAndQuery,
    /// The path with [its text decoded](Self::decode_text), and the query as it was sent.
    ReadablePathAndQuery,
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
            Self::ReadablePathAndQuery => Self::decode_text(visit.path, out),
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
        if matches!(self, Self::PathAndQuery | Self::ReadablePathAndQuery)
            && !visit.query.is_empty()
        {
            out.push(b'?');
            out.extend_from_slice(visit.query);
        }
        Some(())
    }

    /// Whether even `%`, `?` and `#` are decoded.
    pub fn is_decoded(self) -> bool {
        !matches!(self, Self::Path | Self::PathAndQuery | Self::ReadablePathAndQuery)
    }

    /// Decodes all but `%`, `?`, `#` and control characters. Any part of the result therefore means the
    /// same when it is put into another URL.
    pub fn decode_text(mut path: &[u8], out: &mut Vec<u8>) {
        while let [first, rest @ ..] = path {
            let decoded = percent_decode(&path[..path.len().min(3)]).next().filter(|byte| {
                *first == b'%' && !b"%?#".contains(byte) && !byte.is_ascii_control()
            });
            out.push(decoded.unwrap_or(*first));
            path = if decoded.is_some() { &path[3..] } else { rest };
        }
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
