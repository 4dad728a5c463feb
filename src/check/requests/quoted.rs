//! The logs that have the request line in quotes: nginx's, Apache's, HAProxy's and ALB's.

use std::{borrow::Cow, net::IpAddr};

use super::{Logged, parse_request_line};

pub(super) fn parse(line: &str) -> Option<Logged<'_>> {
    let (front, rest) = line.split_once('"')?;
    if !front.ends_with("] ")
        && let Some(logged) = parse_haproxy(front, rest).or_else(|| parse_alb(front, rest))
    {
        return Some(logged);
    }
    parse_combined(line)
}

/// `[HOST:PORT] ADDRESS - USER [TIME] "METHOD TARGET PROTOCOL" STATUS …`
fn parse_combined(line: &str) -> Option<Logged<'_>> {
    let (front, rest) = line.split_once('[')?;
    let rest = rest.split_once('"')?.1;
    let end = memchr::memchr_iter(b'"', rest.as_bytes())
        .find(|&at| !rest[..at].ends_with('\\') || rest[..at].ends_with(r"\\"))?;
    let after = &rest[end + 1..];
    let status = after.get(1..4)?.parse().ok()?;
    // In HAProxy's form of this format, the referrer and the user agent are empty, and more follows.
    let mut logged = if rest[..end].contains('#') && after.contains(r#" "" "" "#) {
        parse_haproxys_line(&rest[..end])
    } else {
        parse_request_line(&rest[..end]).edit_target(unescape)
    };
    // hopd's own lines go on after the user agent.
    let own = memchr::memchr_iter(b'"', after.as_bytes())
        .nth(3)
        .and_then(|at| after[at..].strip_prefix("\" scheme="));
    if let Some((scheme, rest)) = own.and_then(|it| it.split_once(" host=\"")) {
        (logged.scheme, logged.host) = (scheme.into(), rest.split('"').next()?.into());
    } else if front.split_ascii_whitespace().count() == 4
        && front.ends_with(' ')
        && let Some(first) = front.split(' ').next()
        && first.trim_end_matches(',').parse::<IpAddr>().is_err()
    {
        logged.host = first.into();
    }
    Some(Logged { status, ..logged })
}

/// `… [TIME] FRONTEND BACKEND/SERVER 0/0/1/2/3 STATUS … "METHOD TARGET PROTOCOL" …`
fn parse_haproxy(front: &str, rest: &str) -> Option<Logged<'static>> {
    let is_timers = |word: &str| word.split('/').map(|it| it.parse::<i64>().is_ok()).eq([true; 5]);
    let words = Vec::from_iter(front.split(' '));
    let [frontend, _, _, status] = words.array_windows().find(|it: &&[_; 4]| is_timers(it[2]))?;
    let mut logged = parse_haproxys_line(rest.split_once('"')?.0);
    if logged.scheme.is_empty() {
        logged.scheme = if frontend.ends_with('~') { "https" } else { "http" }.into();
    }
    Some(Logged { status: status.parse().unwrap_or(0), ..logged })
}

/// HAProxy's escapes, such as `#22`, have `#` where a URL has `%`.
fn parse_haproxys_line(line: &str) -> Logged<'static> {
    parse_request_line(&line.replace('#', "%")).into_owned()
}

/// `[TYPE] TIME BALANCER CLIENT TARGET 0.0 0.1 0.0 STATUS TARGET_STATUS BYTES BYTES "METHOD URL PROTOCOL" …`
///
/// A Classic Load Balancer writes no type.
fn parse_alb<'a>(front: &str, rest: &'a str) -> Option<Logged<'a>> {
    let mut from_end = front.split_ascii_whitespace().rev();
    let status = from_end.nth(3)?.parse().unwrap_or(0);
    from_end.nth(6)?.parse::<jiff::Timestamp>().ok()?;
    let mut logged = parse_request_line(rest.split_once('"')?.0).edit_target(unescape);
    // The URL always has a port, which visitors leave out if it is the usual one.
    let usual_port = if logged.scheme == "http" { ":80" } else { ":443" };
    if let Some(name) = logged.host.strip_suffix(usual_port) {
        logged.host = name.to_owned().into();
    }
    Some(Logged { status, ..logged })
}

/// Undoes the escapes that nginx, Apache and ALB write, such as `\x22` and `\"`.
fn unescape(text: Cow<str>) -> Cow<str> {
    if !text.contains('\\') {
        return text;
    }
    text.replace(r"\\", "%5C").replace(r#"\""#, "%22").replace(r"\x", "%").into()
}
