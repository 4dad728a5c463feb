use percent_encoding::percent_decode;

use super::{
    AddedHeaders, DomainPolicy, Gatekeeper, Moment, NoDatabase, Note, Visitor, forward::Parts,
    host, visitor::Anonymous,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Method {
    #[default]
    Get,
    Head,
    Post,
    Options,
    Put,
    Delete,
    Patch,
    Other,
}

impl Method {
    /// All but `Other`, with the safe ones first. HEAD is the last of those, since rules mostly treat it as GET.
    pub const NAMED: [Self; 7] =
        [Self::Get, Self::Options, Self::Head, Self::Post, Self::Put, Self::Delete, Self::Patch];

    #[inline(always)]
    pub fn named(name: &[u8]) -> Self {
        match name {
            b"GET" => Self::Get,
            b"HEAD" => Self::Head,
            b"POST" => Self::Post,
            b"OPTIONS" => Self::Options,
            b"PUT" => Self::Put,
            b"DELETE" => Self::Delete,
            b"PATCH" => Self::Patch,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        ["GET", "HEAD", "POST", "OPTIONS", "PUT", "DELETE", "PATCH", "OTHER"][self as usize]
    }

    /// Whether it asks the server to change nothing (RFC 9110, 9.2.1).
    pub fn is_safe(self) -> bool {
        matches!(self, Self::Get | Self::Head | Self::Options)
    }

    /// Whether this is GET or HEAD.
    pub fn is_get_or_head(self) -> bool {
        matches!(self, Self::Get | Self::Head)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        ["http", "https"][self as usize]
    }

    /// The scheme of a web URL and what follows its `://`.
    pub fn strip(url: &[u8]) -> Option<(Self, &[u8])> {
        [(Self::Https, &b"https://"[..]), (Self::Http, b"http://")].into_iter().find_map(
            |(scheme, prefix)| {
                let (front, rest) = url.split_at_checked(prefix.len())?;
                front.eq_ignore_ascii_case(prefix).then_some((scheme, rest))
            },
        )
    }

    /// A web URL's scheme, its authority, and everything after that.
    pub fn split_url(url: &str) -> Option<(Self, &str, &str)> {
        let (scheme, rest) = Self::strip(url.as_bytes())?;
        let rest = &url[url.len() - rest.len()..];
        let (authority, after) =
            rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest.as_bytes()).unwrap_or(rest.len()));
        Some((scheme, authority, after))
    }

    fn default_port(self) -> &'static [u8] {
        match self {
            Self::Http => b"80",
            Self::Https => b"443",
        }
    }
}

/// What a decision may know about a request. The URL's pieces are as sent.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub method: Method,
    pub scheme: Scheme,
    pub authority: &'a [u8],
    pub path: &'a [u8],
    /// Without its `?`.
    pub query: &'a [u8],
    pub now: Moment,
    pub visitor: &'a dyn Visitor,
    pub gatekeeper: &'a dyn Gatekeeper,
    pub conventions: Conventions,
    /// The policy of the visited host, which the host table fills in.
    pub policy: &'a DomainPolicy,
    /// `None` if the answer's headers are of no interest.
    pub added: Option<&'a AddedHeaders>,
}

/// The details of a link's answer that differ between hopd's own links and those in another
/// program's database.
#[derive(Debug, Clone, Copy)]
pub struct Conventions {
    /// A link does not match a request that it would redirect in a loop.
    pub stops_loops: bool,
    /// Signing keys belong to tenants, not to domains, so the backend has to check signatures.
    pub signs_by_tenant: bool,
    /// The signature's parameters are never forwarded, even by a link that needs no signature.
    pub reserves_signature_parameters: bool,
    /// A link that is disabled, archived or not yet started is not found, even if it has expired or
    /// blocks this visitor. Any other answer would reveal that it exists.
    pub hides_closed_links: bool,
    /// The parameter that marks a scan of a QR code goes on to the target.
    pub forwards_qr_marker: bool,
}

impl Conventions {
    pub const HOPD: Self = Self {
        stops_loops: true,
        signs_by_tenant: false,
        reserves_signature_parameters: false,
        hides_closed_links: true,
        forwards_qr_marker: false,
    };
}

impl<'a> Visit<'a> {
    /// A GET of a path and query, from a visitor about whom nothing is known.
    pub fn anonymous(url: &'a str, now: Moment) -> Self {
        let Parts { base: path, query, .. } = Parts::of(url.as_bytes());
        Self {
            method: Method::Get,
            scheme: Scheme::Http,
            authority: b"",
            path: if path.is_empty() { b"/" } else { path },
            query,
            now,
            visitor: &Anonymous,
            gatekeeper: &NoDatabase,
            conventions: Conventions::HOPD,
            policy: DomainPolicy::NONE,
            added: None,
        }
    }

    /// Whether following `location` would repeat this very request.
    pub fn is_own_url(&self, location: &[u8]) -> bool {
        // The scheme or the host's first letter usually settles it, with no search for the host's end.
        if let Some((scheme, rest)) = Scheme::strip(location)
            && (scheme != self.scheme
                || rest
                    .first()
                    .zip(self.authority.first())
                    .is_some_and(|(a, b)| !a.eq_ignore_ascii_case(b)))
        {
            return false;
        }
        let is_on_own = |(_, authority)| self.is_on(authority);
        let (origin, local) = split_origin(location);
        let is_own = origin.is_none_or(is_on_own) && self.has_path_and_query(local);
        if is_own {
            self.visitor.note(Note::LeadsToItself);
        }
        is_own
    }

    /// Like [`is_own_url`](Self::is_own_url), but ignores the scheme, since a proxy that terminates TLS may
    /// not say which one the visitor used.
    pub fn is_own_url_ignoring_scheme(&self, location: &[u8]) -> bool {
        self.on_own_host(location).is_some_and(|local| self.has_path_and_query(local))
    }

    /// Whether `location` is an absolute URL on the visited host, under either scheme.
    pub fn is_host_of(&self, location: &[u8]) -> bool {
        !location.starts_with(b"/") && self.on_own_host(location).is_some()
    }

    /// The path and query of `location`, if it is on the visited host under either scheme.
    pub fn on_own_host<'l>(&self, location: &'l [u8]) -> Option<&'l [u8]> {
        match split_origin(location) {
            (Some((_, authority)), local) => {
                host::is_same(authority, self.authority).then_some(local)
            }
            (None, local) => local.starts_with(b"/").then_some(local),
        }
    }

    pub fn has_path_and_query(&self, local: &[u8]) -> bool {
        let Parts { base, query, .. } = Parts::of(local);
        let path = if base.is_empty() { b"/" } else { base };
        same_segments(path, self.path) && percent_decode(query).eq(percent_decode(self.query))
    }

    fn is_on(&self, authority: &[u8]) -> bool {
        let [(name, port), (own_name, own_port)] =
            [authority, self.authority].map(host::split_port).map(|(name, port)| {
                (name, if port.is_empty() { self.scheme.default_port() } else { port })
            });
        name.eq_ignore_ascii_case(own_name) && port == own_port
    }
}

/// The scheme and authority of a web URL, and the rest.
fn split_origin(url: &[u8]) -> (Option<(Scheme, &[u8])>, &[u8]) {
    let Some((scheme, rest)) = Scheme::strip(url) else { return (None, url) };
    let (authority, local) =
        rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
    (Some((scheme, authority)), local)
}

fn same_segments(a: &[u8], b: &[u8]) -> bool {
    let [mut a, mut b] = [a, b].map(|path| path.split(|&byte| byte == b'/').map(percent_decode));
    a.all(|segment| b.next().is_some_and(|other| segment.eq(other))) && b.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_url_is_recognised_in_any_spelling() {
        let visit =
            Visit { authority: b"Go.Example", ..Visit::anonymous("/th%c3%a9/x?a=1", Moment(0)) };
        for (location, own) in [
            ("/th%C3%A9/x?a=1#top", true),
            ("http://go.example.:80/th%C3%A9/x?a=1", true),
            ("https://go.example/th%C3%A9/x?a=1", false),
            ("http://go.example:81/th%C3%A9/x?a=1", false),
            ("/th%C3%A9/x/?a=1", false),
            ("/th%C3%A9%2Fx?a=1", false),
            ("/th%C3%A9/x", false),
        ] {
            assert_eq!(visit.is_own_url(location.as_bytes()), own, "{location}");
        }
    }
}
