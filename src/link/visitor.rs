//! What rules and gates can ask about a visitor. Each answer is worked out only if asked for.

use std::net::{IpAddr, Ipv4Addr};

use jiff::tz::TimeZone;

/// What a `User-Agent` header says about the client. `browser` and `os` are empty if there was no
/// such header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Agent {
    pub device: &'static str,
    pub browser: &'static str,
    pub os: &'static str,
    /// Whether the client is recognisably a browser. Bots are not, and neither are apps that fetch
    /// a link to show a preview.
    pub is_browser: bool,
}

impl Agent {
    pub const BOT: &str = "bot";
    pub const DEVICES: &[&str] = &[Self::BOT, "tablet", "mobile", "desktop", "unknown"];
    pub const BROWSERS: &[&str] = &[
        "Edge",
        "Opera",
        "Vivaldi",
        "Brave",
        "Samsung Internet",
        "Firefox",
        "Chrome",
        "Safari",
        "Internet Explorer",
        "Other",
    ];
    pub const SYSTEMS: &[&str] =
        &["Windows", "iOS", "macOS", "Android", "ChromeOS", "Linux", "Other"];

    pub fn is_bot(self) -> bool {
        self.device == Self::BOT
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GeoLevel {
    Country,
    Region,
    City,
}

impl GeoLevel {
    pub const ALL: [Self; 3] = [Self::Country, Self::Region, Self::City];

    pub fn name(self) -> &'static str {
        ["country", "region", "city"][self as usize]
    }
}

/// Why a rule, link or pattern did not match, for callers such as `hopd explain`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Note {
    ConditionFailed(&'static str),
    /// There is no `--geoip`, or its file has no data at this level.
    LocationUnknown(GeoLevel),
    LeadsToItself,
    RuleFailed(u8),
    PatternFailed {
        line: u32,
    },
    /// A step of Apache's or nginx's rules.
    Step(String),
    /// One of those rules has applied, or a key of a map has been found.
    Used {
        part: u32,
        line: u32,
    },
}

/// The sender of a request. The default methods describe a visitor about whom nothing is known.
pub trait Visitor {
    fn note(&self, _note: Note) {}

    /// Whether it is worth the cost to describe each [`Note::Step`].
    fn wants_steps(&self) -> bool {
        false
    }

    /// The same for each [`Note::Used`].
    fn wants_uses(&self) -> bool {
        false
    }

    /// Counts the work of testing conditions. Returns `None` once the request has had its share.
    fn spend(&self, _steps: usize) -> Option<()> {
        Some(())
    }

    fn agent(&self) -> Agent {
        Agent::default()
    }

    fn client_address(&self) -> IpAddr {
        Ipv4Addr::UNSPECIFIED.into()
    }

    fn location_at(&self, _level: GeoLevel) -> &str {
        ""
    }

    /// The first value of a header of the request, or empty.
    fn header(&self, _name: &str) -> &[u8] {
        &[]
    }

    /// All the request's headers, as `name: value` lines.
    fn header_lines(&self) -> &[u8] {
        &[]
    }

    fn language(&self) -> &[u8] {
        &[]
    }

    /// The host of the page that the visitor came from. After one of hopd's own forms, this is
    /// still the page before the form.
    fn referrer_host(&self) -> &[u8] {
        &[]
    }

    /// Whether a person is opening the link, as opposed to a bot, a preview or a prefetch. Click
    /// limits use this, and the click writer applies the same test for reports.
    fn is_person(&self) -> bool {
        false
    }

    fn zone(&self, name: &[u8]) -> Option<TimeZone> {
        zone_named(name)
    }

    fn random_below(&self, bound: u64) -> u64 {
        fastrand::u64(..bound)
    }
}

pub fn zone_named(name: &[u8]) -> Option<TimeZone> {
    TimeZone::get(std::str::from_utf8(name).ok()?).ok()
}

pub(super) struct Anonymous;

impl Visitor for Anonymous {}

/// The host in a `Referer` header, not converted to lower case.
pub fn referrer_host(header: &[u8]) -> &[u8] {
    let after_scheme =
        header.windows(3).position(|it| it == b"://").map_or(header, |at| &header[at + 3..]);
    let authority = after_scheme.split(|byte| b"/?#".contains(byte)).next().unwrap_or_default();
    let host = authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default();
    let port = host.iter().rposition(|&byte| byte == b':').filter(|_| !host.contains(&b']'));
    let host = host[..port.unwrap_or(host.len())].trim_ascii();
    if host.len() > 253 { &[] } else { host }
}

/// The value of the first cookie with this name, in any case, in a `Cookie` header.
pub fn cookie<'a>(header: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    cookies(header).find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
}

/// The names and values in a `Cookie` header.
pub fn cookies(header: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    header.split(|&byte| byte == b';').filter_map(|pair| {
        let pair = pair.trim_ascii();
        let at = pair.iter().position(|&byte| byte == b'=')?;
        Some((&pair[..at], &pair[at + 1..]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_values() {
        assert_eq!(referrer_host(b"https://u:p@News.example:8443/a@b?c"), b"News.example");
        assert_eq!(referrer_host(b"http://[::1]:80/"), b"[::1]:80");
    }
}
