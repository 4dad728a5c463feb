//! The rules that say which origin serves which requests.

use std::time::Duration;

use percent_encoding::percent_decode;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    cache::RefreshPolicy,
    link::{Host, Invalid, Visit, host},
    table::{Decision, HostTable, MatchSource},
};

/// Headers that describe one connection or the framing of one message, and so are not forwarded.
pub(super) const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "content-length",
];
/// Request headers that hopd writes itself, from parts that are in every cache key.
pub(super) const ALWAYS_KEYED: [&str; 3] = ["host", "x-forwarded-host", "x-forwarded-proto"];
/// Headers that cannot be part of a cache key, since keys are written to disk in the dump.
const SECRET: [&str; 2] = ["cookie", "authorization"];

/// One `[[origin]]` table of the config file.
#[derive(Debug, Clone)]
pub struct OriginRule {
    pub host: Option<Host>,
    pub path: String,
    pub url: Url,
    /// Whether the origin gets the visitor's `Host` header, instead of the host in `url`.
    pub forwards_host: bool,
    /// The query parameters that are in the cache key and sent to the origin. `None` means the
    /// whole query.
    pub key_query: Option<Vec<String>>,
    /// The request headers that are in the cache key and sent to the origin, in lower case.
    pub key_headers: Vec<String>,
    /// The response headers to keep, in lower case. `None` means all of them.
    pub keep_headers: Option<Vec<String>>,
    pub ttl: Option<Duration>,
    pub refresh: RefreshPolicy,
    pub max_body: usize,
    pub timeout: Duration,
}

impl OriginRule {
    /// A rule for every path, with every default.
    pub fn new(text: &str) -> Result<Self, Invalid> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password(), url.query(), url.fragment())
                    == ("", None, None, None)
        };
        // The error does not quote the URL, since it may contain a password.
        let url = Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
            Invalid("url must be like http://127.0.0.1:9000 or https://old.example/base, with no user or query".into())
        })?;
        Ok(Self {
            host: None,
            path: "/".into(),
            forwards_host: false,
            url,
            key_query: None,
            key_headers: Vec::new(),
            keep_headers: None,
            ttl: None,
            refresh: RefreshPolicy::DEFAULT,
            max_body: 1 << 20,
            timeout: Duration::from_secs(5),
        })
    }

    /// Validates the rule, and puts its header names in lower case.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        let is_path = |byte: u8| byte.is_ascii_graphic() && !b"?#*".contains(&byte);
        if !self.path.starts_with('/') || !self.path.bytes().all(is_path) {
            return Err(Invalid::new(
                &self.path,
                "is not the start of a path as browsers send it, such as /.well-known/",
            ));
        }
        for name in self.key_headers.iter_mut().chain(self.keep_headers.iter_mut().flatten()) {
            *name = http::HeaderName::try_from(name.as_str())
                .map_err(|_| Invalid::new(name, "is not a header's name"))?
                .to_string();
        }
        let is_reserved = |name: &&String| {
            HOP_BY_HOP
                .iter()
                .chain(&ALWAYS_KEYED)
                .chain(&SECRET)
                .chain(&["expect"])
                .any(|it| it == name)
        };
        if let Some(name) = self.key_headers.iter().find(is_reserved) {
            return Err(Invalid::new(
                name,
                "is never passed on to an origin, so it cannot be in key_headers",
            ));
        }
        if !(0.0..=1.0).contains(&self.refresh.coefficient)
            || !(0.0..=1e3).contains(&self.refresh.beta)
        {
            return Err(Invalid("coefficient is from 0 to 1, and beta from 0 to 1000".into()));
        }
        Ok(self)
    }

    /// A hash of every setting that could change a response. It is part of each cache key, so
    /// responses cached under an older version of the rule are not used.
    fn fingerprint(&self) -> u64 {
        let Self {
            host, path, url, forwards_host, key_query, key_headers, keep_headers, ttl, ..
        } = self;
        let settings = (
            host.as_ref().map(Host::as_str),
            path,
            url.as_str(),
            forwards_host,
            key_query,
            key_headers,
            keep_headers,
            ttl,
        );
        let digest = Sha256::digest(serde_json::json!(settings).to_string());
        u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
    }

    fn covers(&self, host: &[u8], path: &[u8]) -> bool {
        let is_below = |rest: &[u8]| self.path.ends_with('/') || matches!(rest, [] | [b'/', ..]);
        self.host.as_ref().is_none_or(|own| own.as_str().as_bytes().eq_ignore_ascii_case(host))
            && path.strip_prefix(self.path.as_bytes()).is_some_and(is_below)
    }
}

/// All the rules, each with its fingerprint, the most specific first.
#[derive(Debug, Clone, Default)]
pub struct OriginRules(Vec<(u64, OriginRule)>);

impl OriginRules {
    pub fn new(mut rules: Vec<OriginRule>) -> Result<Self, Invalid> {
        rules.sort_by_key(|rule| std::cmp::Reverse((rule.path.len(), rule.host.is_some())));
        for (at, rule) in rules.iter().enumerate() {
            if rules[..at]
                .iter()
                .any(|other| (&other.host, &other.path) == (&rule.host, &rule.path))
            {
                return Err(Invalid::new(&rule.path, "has two origins"));
            }
        }
        Ok(Self(rules.into_iter().map(|rule| (rule.fingerprint(), rule)).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &OriginRule)> {
        self.0.iter().map(|(id, rule)| (*id, rule))
    }

    /// The rule for a GET or HEAD that no link matched. A domain that is not served has no origin
    /// either.
    #[inline]
    pub fn for_unmatched(
        &self,
        table: &HostTable,
        decision: &Decision,
        visit: &Visit,
    ) -> Option<(u64, &OriginRule)> {
        if self.is_empty()
            || !matches!(decision.matched, MatchSource::Nothing)
            || !visit.method.is_get_or_head()
        {
            return None;
        }
        self.find(table, visit)
    }

    fn find(&self, table: &HostTable, visit: &Visit) -> Option<(u64, &OriginRule)> {
        let name = host::split_port(visit.authority).0;
        let host: smallvec::SmallVec<[u8; 256]> = name.iter().map(u8::to_ascii_lowercase).collect();
        self.iter()
            .find(|(_, rule)| rule.covers(&host, visit.path))
            .filter(|_| !may_have_parent_segment(visit.path) && table.serves_host(&host))
    }

    pub fn get(&self, id: u64) -> Option<&OriginRule> {
        self.iter().find_map(|(other, rule)| (other == id).then_some(rule))
    }
}

/// Whether any server might find a `..` segment in the path. Some decode twice, some treat `\` as
/// `/`, and some drop what follows a `;` or a NUL, or the spaces at a segment's end.
fn may_have_parent_segment(path: &[u8]) -> bool {
    if memchr::memchr2(b'.', b'%', path).is_none() {
        return false;
    }
    let once: smallvec::SmallVec<[u8; 256]> = percent_decode(path).collect();
    let twice: smallvec::SmallVec<[u8; 256]> = percent_decode(&once).collect();
    twice.split(|byte| b"/\\".contains(byte)).any(|segment| {
        segment
            .split(|byte| b";\0?#".contains(byte))
            .next()
            .is_some_and(|name| name.trim_ascii() == b"..")
    })
}
