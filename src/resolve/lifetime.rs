//! Limits how long a header of a stored link or domain lets caches keep a redirect.
//!
//! Tenants write those headers, and a copy in a browser or a CDN outlives any edit or takedown.

use crate::http::Headers;

const FLAGS: [&str; 8] = [
    "public",
    "private",
    "no-cache",
    "no-store",
    "must-revalidate",
    "proxy-revalidate",
    "no-transform",
    "immutable",
];
const FRESH: [&str; 2] = ["max-age", "s-maxage"];
/// These add to the time for which a copy is fresh.
const STALE: [&str; 2] = ["stale-while-revalidate", "stale-if-error"];

/// Writes one value for all the `lines` of this `name`, under which no copy is used for more than
/// `limit` seconds. Only known directives are kept, so no cache can read more into it than hopd does.
///
/// A value that names no lifetime gets `usual`, or browsers would keep a 301 for ever.
pub(super) fn write_limited(
    lines: Headers,
    name: &[u8],
    (limit, usual): (u32, u32),
    out: &mut Vec<u8>,
) {
    let directives = || {
        let values = lines.iter().filter(|it| it.0.eq_ignore_ascii_case(name));
        values.flat_map(|(_, value)| value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    };
    let seconds = |known: &str| {
        directives().find_map(|it| {
            let (name, rest) = it.split_at_checked(known.len())?;
            let number =
                rest.strip_prefix(b"=").filter(|_| name.eq_ignore_ascii_case(known.as_bytes()))?;
            let digits =
                number.iter().filter(|&&it| it != b'"').take_while(|it| it.is_ascii_digit());
            Some(digits.fold(0_u32, |all, digit| {
                all.saturating_mul(10).saturating_add((digit - b'0').into())
            }))
        })
    };
    let has = |flag: &&str| directives().any(|it| it.eq_ignore_ascii_case(flag.as_bytes()));
    let [max_age, shared_max_age] = FRESH.map(|it| seconds(it).map(|it| it.min(limit)));
    let max_age = max_age.or((!["no-store", "no-cache"].iter().any(has)).then_some(usual));
    let left = limit - max_age.max(shared_max_age).unwrap_or(0);
    let stale = STALE.map(|it| (it, seconds(it).map(|it| it.min(left))));

    let start = out.len();
    let mut push = |parts: &[&str]| {
        let separator = if out.len() > start { ", " } else { "" };
        out.extend([separator].iter().chain(parts).flat_map(|it| it.bytes()));
    };
    FLAGS.into_iter().filter(has).for_each(|flag| push(&[flag]));
    for (name, seconds) in FRESH.into_iter().zip([max_age, shared_max_age]).chain(stale) {
        if let Some(seconds) = seconds {
            push(&[name, "=", itoa::Buffer::new().format(seconds)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_outlasts_the_limit() {
        for (lines, expected) in [
            ("X: public, max-age=5\r\n", "public, max-age=5"),
            ("X: no-store\r\n", "no-store"),
            ("X: MAX-AGE=\"99999999999999\", immutable\r\n", "immutable, max-age=60"),
            ("X: public\r\nx: s-maxage=61\r\n", "public, max-age=7, s-maxage=60"),
            (
                "X: max-age=50, stale-while-revalidate=50, max-age=99\r\n",
                "max-age=50, stale-while-revalidate=10",
            ),
            ("X: no-cache=\"Set-Cookie\", max-age = 99\r\n", "max-age=7"),
        ] {
            let mut value = Vec::new();
            write_limited(Headers(lines.as_bytes()), b"X", (60, 7), &mut value);
            assert_eq!(String::from_utf8(value).unwrap(), expected);
        }
    }
}
