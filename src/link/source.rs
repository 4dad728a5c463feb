use super::{Host, Invalid, Matching, Scheme, forward, key, query, text::trim};
use crate::metrics::health::HealthCheck;

/// Stands for a wildcard in an example of a URL. No real link is likely to have it.
pub const ANY_WORD: &str = "any-7";
const MAX_BYTES: usize = 16 * 1024;

/// Where a link is visited: a path, on one host or on the default domain.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Source {
    pub host: Option<Host>,
    /// As typed, with a leading slash. A wildcard's path ends in the slash before its `*`.
    pub path: String,
    /// Only in a file may this and `is_for_subdomains` be set.
    pub reach: Reach,
    /// The host was written `*.host`.
    pub is_for_subdomains: bool,
}

/// Which requests at or below its path a source matches.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    Path,
    /// The path and all below it.
    Wildcard,
    /// The path, if the request has these parameters.
    Query(Box<str>),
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
        if text.contains('#') {
            return refuse("could never be reached: browsers do not send a # or what follows it");
        }
        let source = Self::parse_with_patterns(text)?;
        let path = &source.path;
        if forward::has_dot_segment(path.as_bytes()) {
            return refuse("could never be reached: browsers remove . and .. from a path");
        }
        if path.ends_with("/*") {
            return refuse("has both a * and a query: use one of them, or write * as %2A");
        }
        if path.contains(':')
            && path.split("/:").skip(1).any(|name| name.starts_with(char::is_alphabetic))
        {
            let instead = wildcard_for(text).unwrap_or("this rule in Netlify's format".into());
            return refuse(&format!("has a placeholder: write {instead}, or write : as %3A"));
        }
        Ok(source)
    }

    /// Such a source is refused, unless `--no-public-health` is given.
    pub fn is_health_check(&self) -> bool {
        let mut key = Vec::with_capacity(self.path.len());
        key::write(self.path.as_bytes(), Matching::Forgiving, &mut key);
        HealthCheck::at(&key).is_some() && self.reach != Reach::Wildcard
    }

    pub fn reserved(typed: &str) -> Invalid {
        Invalid::new(typed, "is reserved for health checks")
    }

    fn parse_with_patterns(text: &str) -> Result<Self, Invalid> {
        let (front, query) = text.split_once('?').unwrap_or((text, ""));
        let parent = Scheme::split_url(front)
            .and_then(|(_, authority, path)| Some((authority.strip_prefix("*.")?, path)));
        let mut source = match parent {
            Some((parent, path)) => Self {
                is_for_subdomains: true,
                ..Self::parse_any(&format!("https://{parent}{path}"))?
            },
            None => Self::parse_any(front)?,
        };
        if query::pieces(query.as_bytes()).next().is_some() {
            source.reach = Reach::Query(query.into());
        } else if source.path.ends_with("/*") {
            source.path.pop();
            source.reach = Reach::Wildcard;
        }
        Ok(source)
    }

    /// Whether it is one path on one host, as every source in the database is.
    pub fn is_plain(&self) -> bool {
        self.reach == Reach::Path && !self.is_for_subdomains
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
        Ok(Self {
            host,
            path: ["/", path.strip_prefix('/').unwrap_or(path)].concat(),
            ..Self::default()
        })
    }

    /// Puts a source that names no host on `host`. It is an error if it names another.
    pub fn on(self, host: Option<Host>) -> Result<Self, Invalid> {
        if self.host.as_ref().zip(host.as_ref()).is_some_and(|(own, given)| own != given) {
            return Err(Invalid("the source and the host parameter name different hosts".into()));
        }
        Ok(Self { host: self.host.or(host), ..self })
    }

    pub fn key(&self, matching: Matching) -> String {
        let mut key = Vec::with_capacity(self.path.len());
        key::write(self.path.as_bytes(), matching, &mut key);
        String::from_utf8_lossy(&key).into_owned()
    }

    /// Appends the name that a file's link is indexed and reported by: its host, its key, and any
    /// `*` or query.
    pub fn write_name(&self, matching: Matching, out: &mut Vec<u8>) {
        if self.is_for_subdomains {
            out.extend_from_slice(b"*.");
        }
        out.extend(self.host.iter().flat_map(|host| host.as_str().bytes()));
        key::write(self.path.as_bytes(), matching, out);
        match &self.reach {
            Reach::Path => {}
            Reach::Wildcard => {
                out.extend_from_slice(if out.ends_with(b"/") { b"*" } else { b"/*" })
            }
            Reach::Query(text) => {
                let mut parameters = query::Parameters::default();
                parameters.read(text.as_bytes(), matching);
                (0..parameters.count()).for_each(|index| parameters.append(index, index == 0, out));
            }
        }
    }

    /// A URL that it matches, with `filler` in place of each `*`.
    pub fn example(&self, filler: &str) -> String {
        let text = self.to_string();
        let text = if self.is_for_subdomains { text.replacen('*', ANY_WORD, 1) } else { text };
        match self.reach {
            Reach::Wildcard => [&text[..text.len() - 1], filler].concat(),
            _ => text,
        }
    }

    /// The number of segments in the path.
    pub fn depth(&self) -> usize {
        self.path.trim_end_matches('/').matches('/').count()
    }
}

/// The wildcard that comes closest to a pattern of another dialect, such as `/old/*` for
/// `^/old/(.*)$`. `None` unless only the last segment is a pattern.
pub(super) fn wildcard_for(pattern: &str) -> Option<String> {
    let pattern = pattern.trim_start_matches('^').replace("{,/**}", "/*").replace("(/.*)", "/*");
    let at = pattern
        .find(['*', '(', '{', '['])
        .into_iter()
        .chain(pattern.find(".+"))
        .chain(pattern.find("/:").map(|it| it + 1))
        .min()?;
    let start = pattern[..at].trim_end_matches('.').trim_end_matches('/');
    let is_last =
        !pattern[at..].replace("[^/]", "").trim_end_matches(['/', '?', '$']).contains('/');
    let is_extension = pattern[at..].contains("*.") || pattern[at..].contains(r"\.");
    (is_last && !is_extension && !start.contains(['\\', '$', '?'])).then(|| format!("{start}/*"))
}

fn names_host(text: &str) -> bool {
    text.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']))
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(host) = &self.host {
            write!(
                f,
                "https://{}{}",
                if self.is_for_subdomains { "*." } else { "" },
                host.as_str()
            )?;
        }
        f.write_str(&self.path)?;
        match &self.reach {
            Reach::Path => Ok(()),
            Reach::Wildcard => f.write_str("*"),
            Reach::Query(text) => write!(f, "?{text}"),
        }
    }
}

impl serde::Serialize for Source {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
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
            ("old/*", "/old/*"),
            ("*", "/*"),
            ("/a?", "/a"),
            ("index.php?to=a.b/c", "/index.php?to=a.b/c"),
            ("http://*.Old.example?a=1", "https://*.old.example/?a=1"),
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
            ("/go#top", "never be reached"),
            ("/a/%2e%2e/b", "never be reached"),
            ("/old/*?a=1", "both"),
            ("/blog/:slug", "write /blog/*"),
            ("/:year/x", "Netlify"),
            ("a\u{1b}[2J", "\\u{1b}"),
        ] {
            assert!(Source::parse(typed).unwrap_err().0.contains(cause), "{typed}");
        }
        assert!(Source::parse("Healthz/").unwrap().is_health_check());
    }
}
