use super::{Host, Invalid, Matching, Scheme, forward, key, text::trim};

/// Paths that the daemon answers itself, on every host.
const RESERVED: [&[u8]; 2] = [b"/healthz", b"/readyz"];
const MAX_BYTES: usize = 16 * 1024;

/// Where a link is visited: a path, on one host or on the default domain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub host: Option<Host>,
    /// As typed, with a leading slash.
    pub path: String,
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let text = trim(text);
        let refuse = |why: &str| Err(Invalid::new(text, why));
        if text.is_empty() {
            return refuse("is empty");
        }
        if text.len() > MAX_BYTES {
            return refuse("is longer than 16 KiB");
        }
        if text.contains(char::is_control) {
            return refuse("holds a control character");
        }
        if text.contains(['?', '#']) {
            return refuse("could never be reached: a source is a path, with no ? or #");
        }
        let Self { host, path } = Self::parse_any(text)?;
        if forward::has_dot_segment(path.as_bytes()) {
            return refuse("could never be reached: browsers remove . and .. from a path");
        }
        if path.ends_with("/*") {
            return refuse("is a pattern: drop the * and set forward_path, or write * as %2A");
        }
        if path.contains(':')
            && path.split("/:").skip(1).any(|name| name.starts_with(char::is_alphabetic))
        {
            return refuse("has a placeholder: use Netlify's format, or write : as %3A");
        }
        let mut key = Vec::with_capacity(path.len());
        key::write(path.as_bytes(), Matching::Forgiving, &mut key);
        if RESERVED.contains(&key.as_slice()) {
            return refuse("is reserved for health checks");
        }
        Ok(Self { host, path })
    }

    /// Like [`parse`](Self::parse), but also accepts a source that could never be reached, so that
    /// a row that was inserted into the database by hand can still be named.
    pub fn parse_any(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let (host, path) = match Scheme::split_url(text) {
            Some((_, authority, path)) => (Some(Host::parse(authority)?), path),
            None if text.starts_with("//") || names_host(text) => {
                return Err(Invalid::new(
                    text,
                    "is ambiguous: start it with https:// for a host, or / for a path",
                ));
            }
            None => (None, text),
        };
        Ok(Self { host, path: ["/", path.strip_prefix('/').unwrap_or(path)].concat() })
    }

    pub fn key(&self, matching: Matching) -> String {
        let mut key = Vec::with_capacity(self.path.len());
        key::write(self.path.as_bytes(), matching, &mut key);
        String::from_utf8_lossy(&key).into_owned()
    }

    /// The number of segments in the path.
    pub fn depth(&self) -> usize {
        self.path.trim_end_matches('/').matches('/').count()
    }
}

fn names_host(text: &str) -> bool {
    text.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']))
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.host {
            Some(host) => write!(f, "https://{}{}", host.as_str(), self.path),
            None => f.write_str(&self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepted_spellings() {
        for (typed, shown) in [
            ("promo", "/promo"),
            ("docs/old", "/docs/old"),
            ("report.pdf", "/report.pdf"),
            ("/v1.2/x", "/v1.2/x"),
            ("HTTP://Go.Example:8080", "https://go.example/"),
        ] {
            assert_eq!(Source::parse(typed).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn refusals_name_their_cause() {
        for (typed, cause) in [
            ("go.example/promo", "ambiguous"),
            ("//go.example/promo", "ambiguous"),
            ("ftp://go.example/promo", "ambiguous"),
            ("/go?env=live", "never be reached"),
            ("/a/%2e%2e/b", "never be reached"),
            ("/old/*", "forward_path"),
            ("/blog/:slug", "placeholder"),
            ("Healthz/", "reserved"),
            ("a\u{1b}[2J", "\\u{1b}"),
        ] {
            assert!(Source::parse(typed).unwrap_err().0.contains(cause), "{typed}");
        }
    }
}
