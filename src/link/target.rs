use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{Invalid, Scheme, host, text::trim};

pub(super) const MAX_BYTES: usize = 32 * 1024;
/// Schemes that would make the browser run code or open local content.
const FORBIDDEN_SCHEMES: [&str; 4] = ["javascript", "data", "vbscript", "file"];
/// The ASCII bytes that must be percent-encoded in a `Location` header. Non-ASCII bytes always are.
pub const NOT_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ');

/// Where a link leads, checked and ready to be a `Location` header.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Target(String);

impl TryFrom<String> for Target {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        Self::parse(&text)
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.0
    }
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        Self::parse_untrimmed(trim(text))
    }

    /// Parses without trimming whitespace, for the fixed start of a target whose remainder is
    /// filled in from a request.
    pub(super) fn parse_untrimmed(text: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| Invalid::new(text, why);
        let too_long = || refuse("is longer than 32 KiB");
        if text.len() > MAX_BYTES {
            return Err(too_long());
        }
        // Most targets need no encoding, and checking that is much faster than encoding them.
        if Self::is_encoded(text.as_bytes())
            && Scheme::split_url(text)
                .is_some_and(|(_, authority, _)| host::is_plain_name(authority))
        {
            return Ok(Self(text.to_owned()));
        }
        if text.contains(char::is_control) {
            return Err(refuse("holds a control character"));
        }
        let mut encoded = String::with_capacity(text.len());
        let mut rest = text;
        if let Some((_, authority, after)) = Scheme::split_url(text) {
            let host_at = authority.rfind('@').map_or(0, |at| at + 1);
            let host = host::to_ascii(&authority[host_at..]).filter(|_| !authority.contains('\\'));
            let before_host = &text[..text.len() - after.len() - authority.len() + host_at];
            encoded.extend(utf8_percent_encode(before_host, NOT_IN_HEADER));
            encoded.push_str(&host.ok_or_else(|| refuse("has no valid host"))?);
            rest = after;
        } else {
            check_path_or_app_link(text).map_err(refuse)?;
        }
        encoded.extend(utf8_percent_encode(rest, NOT_IN_HEADER));
        if encoded.len() > MAX_BYTES { Err(too_long()) } else { Ok(Self(encoded)) }
    }

    /// A quick check that stored bytes, which were a valid target when written, are still safe to
    /// send in a header.
    pub fn is_encoded(bytes: &[u8]) -> bool {
        // With no early exit, the compiler checks many bytes at once.
        !bytes.is_empty() && bytes.iter().fold(true, |all, byte| all & byte.is_ascii_graphic())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

fn check_path_or_app_link(text: &str) -> Result<(), &'static str> {
    const NO_SCHEME: &str = "is neither a URL nor a path: start it with https:// or /";
    if let Some(path) = text.strip_prefix('/') {
        if path.starts_with(['/', '\\']) {
            return Err("names a host without a scheme: start it with https://");
        }
        return Ok(());
    }
    let (scheme, rest) = text.split_once(':').ok_or(NO_SCHEME)?;
    let scheme = scheme.to_ascii_lowercase();
    let well_formed = scheme.len() > 1
        && scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let host_and_port = (scheme.contains('.') || scheme == "localhost")
        && rest.starts_with(|c: char| c.is_ascii_digit());
    let is_prose = rest.is_empty() || rest.starts_with(' ');
    let is_mistyped_web =
        scheme.contains("ttp") || matches!(scheme.as_str(), "htp" | "htps" | "htts");
    if FORBIDDEN_SCHEMES.contains(&scheme.as_str()) {
        Err("has a scheme that is never allowed")
    } else if !well_formed || host_and_port || is_prose || is_mistyped_web {
        Err(NO_SCHEME)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_keeps_its_bytes() {
        for text in [
            "HTTPS://D.example:443/a/../c%2B%2B.png?x+y&&z=%0a#top",
            "https://d.example",
            "https://user:pw@[::1]:8080/{x}|y",
            "market://details?id=org.example",
            "com.example.app://callback",
            "tel:5550100",
            "/",
        ] {
            assert_eq!(Target::parse(text).unwrap().as_str(), text);
        }
    }

    #[test]
    fn only_what_a_header_cannot_carry_is_encoded() {
        let target = Target::parse("https://bücher.example:8443/a b/é?q=ü").unwrap();
        assert_eq!(target.as_str(), "https://xn--bcher-kva.example:8443/a%20b/%C3%A9?q=%C3%BC");
    }

    #[test]
    fn unsafe_and_mistyped_targets_are_refused() {
        for text in [
            "",
            "JavaScript:alert(1)",
            " javascript:alert(1)",
            "java\tscript:alert(1)",
            "data:text/html,x",
            "file:///etc/passwd",
            "https://d.example/\r\nX: y",
            "d.example/x",
            "TODO: ask",
            "htps://d.example/",
            "d.example:8080/x",
            "//d.example",
            "/\\d.example",
            "https:/d.example",
            "https://",
            "https://a b.example/",
            "https://a.example\\@b.example/",
            "C:\\links",
        ] {
            assert!(Target::parse(text).is_err(), "{text:?}");
        }
    }
}
