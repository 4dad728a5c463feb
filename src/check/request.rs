//! A request that a check makes, and the form in which two answers to it are compared.

use std::{collections::BTreeMap, fmt};

use percent_encoding::{
    AsciiSet, CONTROLS, percent_decode_str, percent_encode, utf8_percent_encode,
};

use crate::{
    files::{ANY_HOST, BROWSER_LINE},
    link::{Method, NOT_IN_HEADER, Scheme, Status},
    resolve::dry_run::{DryRun, Hop},
};

const NOT_IN_WORD: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub method: Method,
    /// Absolute, or a path on a host that nothing names.
    pub url: String,
    /// Unless one is a `User-Agent`, a browser's is added.
    pub headers: BTreeMap<String, String>,
}

impl From<String> for Request {
    fn from(url: String) -> Self {
        Self { url, ..Self::default() }
    }
}

/// Its URL and then its method and headers, as words of an `--expect` file.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.url, self.option_words())
    }
}

impl Request {
    /// Its scheme, its host, and its path with its query.
    pub fn parts(&self) -> (Scheme, &str, &str) {
        Scheme::split_url(&self.url).unwrap_or((Scheme::Https, ANY_HOST, &self.url))
    }

    pub fn all_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let browser =
            BROWSER_LINE.trim_end().split_once(": ").filter(|it| !self.headers.contains_key(it.0));
        self.headers.iter().map(|(name, value)| (&**name, &**value)).chain(browser)
    }

    pub fn ask(&self, run: &mut DryRun) -> Hop {
        let own = self.all_headers().filter(|_| !self.headers.is_empty());
        run.ask_with(
            self.method,
            self.url.clone(),
            own.flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect(),
        )
    }

    /// Such as ` -X POST -H Accept:text/html`.
    pub fn option_words(&self) -> String {
        let word = |(name, value): (_, &String)| {
            format!(" -H {name}:{}", utf8_percent_encode(value, NOT_IN_WORD))
        };
        let method = (self.method != Method::Get).then(|| format!(" -X {}", self.method.name()));
        method.into_iter().chain(self.headers.iter().map(word)).collect()
    }

    /// The reverse of [`option_words`](Self::option_words).
    pub fn with_option_words(url: &str, words: &[&str]) -> Option<Self> {
        let (method, words) = match words {
            ["-X", name, rest @ ..] => {
                (Method::NAMED.into_iter().find(|it| it.name() == *name)?, rest)
            }
            _ => (Method::Get, words),
        };
        let header = |pair: &[&str]| {
            let ["-H", word] = pair else { return None };
            let (name, value) = word.split_once(':')?;
            let value = percent_decode_str(value)
                .decode_utf8()
                .ok()
                .filter(|it| !it.contains(char::is_control))?;
            Some((name.into(), value.into()))
        };
        let headers = words.chunks(2).map(header).collect::<Option<_>>()?;
        Some(Self { method, url: url.into(), headers })
    }

    /// A `Location` without the differences that make none to a browser: the request's own scheme and host
    /// before a path, and bytes that are sent raw. The server's own `port` is left out too.
    pub fn comparable(&self, location: &[u8], port: Option<u16>) -> String {
        let mut location = percent_encode(location, NOT_IN_HEADER).to_string().replace('\\', "%5C");
        let (scheme, own, _) = self.parts();
        if let Some((other_scheme, authority, local)) = Scheme::split_url(&location) {
            let name =
                port.and_then(|it| authority.strip_suffix(&format!(":{it}"))).unwrap_or(authority);
            if name.eq_ignore_ascii_case(own) {
                let is_path =
                    other_scheme == scheme && local.starts_with('/') && !local.starts_with("//");
                location = if is_path {
                    local.into()
                } else {
                    format!("{}://{name}{local}", other_scheme.name())
                };
            }
        }
        location
    }
}

/// Whether hopd has no entry for the request's method, and `status` says no more of the other server. Servers
/// differ in how they decline a method, and Apache answers OPTIONS with 200 for any path.
pub fn is_declined_by_both(request: &Request, hop: &Hop, status: u16) -> bool {
    (hop.status, hop.file_line()) == (Some(405), None)
        && (status == 404 || status == 200 && request.method == Method::Options)
}

/// What is compared of a response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reply {
    pub status: u16,
    /// In its [comparable](Request::comparable) form, or empty.
    pub location: String,
}

impl Reply {
    /// `None` if an origin would be asked.
    pub fn of(hop: &Hop, request: &Request) -> Option<Self> {
        let location =
            request.comparable(hop.location.as_deref().unwrap_or_default().as_bytes(), None);
        Some(Self { status: hop.status?, location })
    }
}

/// As words of an `--expect` file. There, a missing location stands for any, and `#` starts a comment.
impl fmt::Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { status, location } = self;
        let is_redirect = matches!(Status::from_code(*status), Some(Status::Redirect(_)));
        match location.chars().next() {
            None if !is_redirect => write!(out, "{status}"),
            None | Some('#' | '"') => write!(out, "{status} \"{location}\""),
            Some(_) => write!(out, "{status} {location}"),
        }
    }
}
