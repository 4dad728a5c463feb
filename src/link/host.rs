//! How a hostname is spelled, in a request and in storage.

use super::Invalid;

/// A hostname as stored: lower case, punycode, no port and no trailing dot.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Host(String);

impl Host {
    pub fn parse(authority: &str) -> Result<Self, Invalid> {
        let authority = super::text::trim(authority);
        let invalid = || Invalid::new(authority, "is not a hostname");
        let ascii = to_ascii(authority).filter(|ascii| is_authority(ascii.as_bytes()));
        let ascii = ascii.ok_or_else(invalid)?;
        let mut name = Vec::new();
        write(ascii.as_bytes(), &mut name);
        if name.is_empty() || name.len() > 253 || name.contains(&b'*') {
            return Err(invalid());
        }
        String::from_utf8(name).map(Self).map_err(|_| invalid())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Appends the host of `authority` in the form that lookups use.
pub fn write(authority: &[u8], out: &mut Vec<u8>) {
    let (name, _port) = split_port(authority);
    out.extend(name.iter().map(u8::to_ascii_lowercase));
}

/// Splits an authority into the name, without a trailing dot, and the port, which may be empty.
pub fn split_port(authority: &[u8]) -> (&[u8], &[u8]) {
    let digits = authority.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (front, port) = authority.split_at(authority.len() - digits);
    let (name, port) = front.strip_suffix(b":").map_or((authority, &[][..]), |name| (name, port));
    (name.strip_suffix(b".").unwrap_or(name), port)
}

/// Whether two authorities name the same server. Ports must match, except that 80, 443 and no port
/// are all treated as equal.
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    let [(a, a_port), (b, b_port)] = [a, b]
        .map(split_port)
        .map(|(name, port)| (name, if matches!(port, b"80" | b"443") { &[] } else { port }));
    a.eq_ignore_ascii_case(b) && a_port == b_port
}

/// Whether this is a valid `host[:port]` (RFC 3986, 3.2).
pub fn is_authority(authority: &[u8]) -> bool {
    const IN_NAME: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric()
                || matches!(byte, b'$'..=b'.' | b'_' | b'~' | b'!' | b';' | b'=');
            byte += 1;
        }
        table
    };
    let in_name = |&byte: &u8| IN_NAME[usize::from(byte)];
    match split_port(authority).0 {
        [b'[', address @ .., b']'] => address.iter().all(|byte| *byte == b':' || in_name(byte)),
        name => name.iter().all(in_name),
    }
}

/// `host[:port]` with an international name in punycode, or `None` if browsers would refuse it.
pub(super) fn to_ascii(authority: &str) -> Option<String> {
    let (name, port) = match authority.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, Some(port)),
        _ => (authority, None),
    };
    if port.is_some_and(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
        return None;
    }
    let host = url::Host::parse(name).ok()?;
    Some(match port {
        _ if name.is_ascii() => authority.to_owned(),
        Some(port) => format!("{host}:{port}"),
        None => host.to_string(),
    })
}

/// Whether this is a name that browsers take as it is. It has only ASCII letters, digits, dots and
/// hyphens, has no port or punycode, and cannot be read as an address.
pub(super) fn is_plain_name(name: &str) -> bool {
    let last_label = name.rsplit('.').next().unwrap_or_default();
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'-')
        && !name.contains("--")
        && last_label.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Whether `text`, in lower case, has a part of the host's own name, which `www.` is not. The part may stand
/// between a scheme and a port or path.
pub fn is_spelled_in(text: &[u8], host: &[u8]) -> bool {
    use memchr::memmem::find;
    let is_own = |part: &[u8]| part.len() > 1 && find(b".www.", part).is_none();
    let text = find(text, b"://").map_or(text, |at| &text[at + 3..]);
    let authority = text.split(|&byte| byte == b'/').next().unwrap_or_default();
    let mut parts = authority.split(|byte| !byte.is_ascii_alphanumeric() && !b".-_".contains(byte));
    // Beside other text, as in `off:go.example`, only a part with a dot is taken for a name.
    let first = parts.next().into_iter();
    first
        .chain(parts.filter(|it| it.contains(&b'.')))
        .any(|part| is_own(part) && find(host, part).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_does_not_name_a_host() {
        assert!(is_spelled_in(b"https://go.example/a", b"go.example"));
        assert!(
            is_spelled_in(b"off:go.example", b"go.example")
                && is_spelled_in(b"80@go.example:80", b"go.example")
        );
        assert!(!is_spelled_in(b"/go", b"go.example"));
    }

    #[test]
    fn spellings_of_one_host_agree() {
        for (typed, stored) in [
            ("Go.Example.:8080", "go.example"),
            ("BÜCHER.example", "xn--bcher-kva.example"),
            ("[::1]:80", "[::1]"),
            ("[::1]", "[::1]"),
            ("127.0.0.1", "127.0.0.1"),
        ] {
            assert_eq!(Host::parse(typed).unwrap().as_str(), stored);
        }
    }

    #[test]
    fn what_no_request_could_name_is_refused() {
        for typed in ["", ".", "a b", "u@h.example", "*.example", "h.example/x", "h.example:x"] {
            assert!(Host::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_plain_name_is_one_that_the_url_parser_leaves_alone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["a", "X", "xn", "0", "0x", "9", ".", "-", "--", ":", "_", "@"];
        let names = (0..20_000).map(|_| {
            (0..rng.usize(..7)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
        });
        let plain: Vec<_> = names.filter(|name| is_plain_name(name)).collect();
        assert!(plain.len() > 1000);
        for name in &plain {
            assert_eq!(to_ascii(name).as_ref(), Some(name));
        }
    }
}
