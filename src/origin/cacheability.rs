//! Decides whether an origin's response may be shared and cached, and for how long (RFC 9111).

use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;

use super::{OriginResponse, OriginRule, rule::ALWAYS_KEYED};
use crate::link::Moment;

const CACHEABLE: [u16; 11] = [200, 203, 204, 300, 301, 302, 303, 307, 308, 404, 410];
const NOT_FOUND_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cacheability {
    /// The response may go only to the visitor it was fetched for, even if it is an error.
    pub is_private: bool,
    /// How much longer the response stays fresh. Zero if it must not be cached.
    pub lifetime: Duration,
    /// The response's `Age` on arrival.
    pub age_seconds: u32,
    /// Whether the response may be served after it expires, while its origin is failing.
    pub may_be_stale: bool,
}

impl Cacheability {
    pub fn of(rule: &OriginRule, response: &OriginResponse, now: Moment) -> Self {
        let directives: Vec<_> = response.list("cache-control").collect();
        let values = |name: &'static str| {
            let split = directives.iter().map(|it| it.split_once('=').unwrap_or((it, "")));
            split.filter(move |(it, _)| it.trim() == name).map(|(_, value)| seconds(value))
        };
        let has_directive =
            |names: &[&'static str]| names.iter().any(|name| values(name).next().is_some());
        let is_keyed = |name: String| {
            ALWAYS_KEYED.contains(&name.as_str()) || rule.key_headers.contains(&name)
        };
        let is_private = response.headers.contains_key("set-cookie")
            || has_directive(&["private", "no-store", "no-cache"])
            || (directives.is_empty() && response.list("pragma").any(|it| it == "no-cache"))
            || !response.list("vary").all(is_keyed);

        let age_seconds = response.list("age").map(|it| seconds(&it)).max().unwrap_or(0);
        let stated = values("s-maxage")
            .min()
            .or(values("max-age").min())
            .map(|it| Duration::from_secs(it.into()));
        let remaining = stated
            .or_else(|| until_expiry(response, now))
            .map(|it| it.saturating_sub(Duration::from_secs(age_seconds.into())));
        let (lifetime, status) = (
            remaining.into_iter().chain(rule.ttl).min().unwrap_or_default(),
            response.status.as_u16(),
        );
        Self {
            is_private,
            lifetime: match status {
                _ if is_private || !CACHEABLE.contains(&status) => Duration::ZERO,
                404 => lifetime.min(NOT_FOUND_LIFETIME),
                _ => lifetime,
            },
            age_seconds,
            // s-maxage implies proxy-revalidate (RFC 9111, 5.2.2.10).
            may_be_stale: status != 404
                && !has_directive(&["must-revalidate", "proxy-revalidate", "s-maxage"]),
        }
    }
}

/// Parses a number of seconds. Anything that is not a number counts as zero.
fn seconds(text: &str) -> u32 {
    text.trim().trim_matches('"').parse::<u64>().map_or(0, |it| it.try_into().unwrap_or(u32::MAX))
}

/// The lifetime that `Expires` gives, if the header is present. An invalid date counts as expired.
fn until_expiry(response: &OriginResponse, now: Moment) -> Option<Duration> {
    let time = |name| {
        Some(DateTimeParser::new().parse_timestamp(response.headers.get(name)?).map(Moment::from))
    };
    let sent_at = time("date").and_then(Result::ok).unwrap_or(now);
    Some(time("expires")?.map_or(Duration::ZERO, |expires| expires.since(sent_at)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::origin::ResponseReader;

    #[test]
    fn the_shortest_lifetime_holds() {
        let date = "Date: Thu, 01 Jan 2026 00:00:00 GMT";
        for (ttl, status, headers, seconds) in [
            (None, 200, "X: y", 0),
            (Some(600), 302, "X: y", 600),
            (None, 200, "Cache-Control: public, MAX-AGE=\"9000\"", 9000),
            (Some(600), 200, "Cache-Control: max-age=9000", 600),
            (Some(600), 200, "Cache-Control: max-age=90\r\nAge: 30", 60),
            (Some(600), 200, "Cache-Control: max-age=90, s-maxage=5", 5),
            (Some(600), 200, "Cache-Control: max-age=soon", 0),
            (Some(600), 200, "Cache-Control: max-age=90\r\nCache-Control: private=\"x\"", 0),
            (Some(600), 200, &format!("{date}\r\nExpires: Thu, 01 Jan 2026 00:01:00 GMT"), 60),
            (Some(600), 200, "Expires: 0", 0),
            (Some(600), 200, "Pragma: no-cache", 0),
            (Some(600), 200, "Vary: Host", 600),
            (Some(600), 200, "Vary: *", 0),
            (Some(600), 404, "X: y", 10),
            (Some(600), 500, "Cache-Control: max-age=90", 0),
            (Some(600), 401, "Cache-Control: max-age=90", 0),
        ] {
            let rule = OriginRule {
                ttl: ttl.map(Duration::from_secs),
                ..OriginRule::new("http://o.example").unwrap()
            };
            let answer = format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n");
            let response =
                ResponseReader::new(0).read(&mut answer.as_str().into(), true).unwrap().unwrap();
            assert_eq!(
                Cacheability::of(&rule, &response, Moment(0)).lifetime.as_secs(),
                seconds,
                "{answer}"
            );
        }
    }
}
