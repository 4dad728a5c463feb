//! An origin's response as the cache stores it: five checksummed sections, in this order.
//!
//! | Section | Body |
//! | --- | --- |
//! | `QURY`, `RQHD` | the request's query and header lines |
//! | `STAT` | the status (2 bytes), the lifetime in milliseconds (8), the age on arrival in seconds (4), whether it may be served stale (1) |
//! | `HEAD` | an HTTP/1.1 status line, which is skipped on reading, and then the header lines |
//! | `BODY` | the body |

use std::time::Duration;

use super::{Cacheability, OriginKey, OriginResponse, OriginRule, rule::HOP_BY_HOP};
use crate::{
    http::Headers,
    link::packing::{seal, take_array, unseal, unseal_unchecked},
};

const SECTIONS: [[u8; 4]; 5] = [*b"QURY", *b"RQHD", *b"STAT", *b"HEAD", *b"BODY"];
/// Headers that are dropped: hopd writes its own `Date` and `Age`, and `Alt-Svc` describes the
/// origin's address.
const REPLACED: [&str; 3] = ["date", "age", "alt-svc"];
/// Headers that are kept whatever `keep_headers` says, since a response would mean something else
/// without them.
const ALWAYS_KEPT: [&str; 7] = [
    "location",
    "content-type",
    "content-encoding",
    "content-range",
    "cache-control",
    "expires",
    "vary",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its {} section is damaged", String::from_utf8_lossy(.0))]
pub struct DamagedSection([u8; 4]);

#[derive(Debug, Clone, Copy)]
pub struct CachedResponse<'a> {
    pub status: u16,
    pub lifetime: Duration,
    pub age_seconds: u32,
    pub may_be_stale: bool,
    pub headers: Headers<'a>,
    pub body: &'a [u8],
}

impl<'a> CachedResponse<'a> {
    pub fn pack(
        key: &OriginKey,
        rule: &OriginRule,
        response: &OriginResponse,
        cacheability: &Cacheability,
    ) -> Vec<u8> {
        let status = [
            &response.status.as_u16().to_le_bytes()[..],
            &(cacheability.lifetime.as_millis() as u64).to_le_bytes(),
            &cacheability.age_seconds.to_le_bytes(),
            &[cacheability.may_be_stale.into()],
        ];
        let bodies =
            [key.query, key.headers, &status.concat(), &head(rule, response), &response.body];
        SECTIONS
            .into_iter()
            .zip(bodies)
            .map(|(name, body)| seal(name, body))
            .collect::<Vec<_>>()
            .concat()
    }

    /// Whether the status reports a problem at the origin. Such a response does not invalidate an
    /// earlier, cached one.
    pub fn is_failure(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }

    /// Skips the checksums, so use it only on payloads that have not left the process, or that have
    /// passed [`verify`](Self::verify).
    pub fn unpack(mut bytes: &'a [u8]) -> Option<Self> {
        let [_, _, status, head, body] = SECTIONS.map(|name| unseal_unchecked(name, &mut bytes));
        let (status, head) = (&mut status?, head?);
        Some(Self {
            status: u16::from_le_bytes(take_array(status)?),
            lifetime: Duration::from_millis(u64::from_le_bytes(take_array(status)?)),
            age_seconds: u32::from_le_bytes(take_array(status)?),
            may_be_stale: take_array(status)? != [0],
            headers: Headers(&head[memchr::memchr(b'\n', head)? + 1..]),
            body: body?,
        })
    }

    /// Checks a payload that comes from outside the process. A payload whose query or request
    /// headers differ from the key's also counts as damaged.
    pub fn verify(bytes: &[u8], key: &OriginKey) -> Result<(), DamagedSection> {
        let mut rest = bytes;
        for (name, expected) in
            SECTIONS.into_iter().zip([Some(key.query), Some(key.headers), None, None, None])
        {
            unseal(name, &mut rest)
                .filter(|&body| expected.is_none_or(|it| it == body))
                .ok_or(DamagedSection(name))?;
        }
        CachedResponse::unpack(bytes).map(drop).ok_or(DamagedSection(SECTIONS[2]))
    }
}

fn head(rule: &OriginRule, response: &OriginResponse) -> Vec<u8> {
    let status = response.status;
    let mut head = format!(
        "HTTP/1.1 {} {}\r\n",
        status.as_str(),
        status.canonical_reason().unwrap_or_default()
    );
    if !response.is_bodiless() {
        head += &format!("Content-Length: {}\r\n", response.body.len());
    }
    let connection_headers: Vec<_> = response.list("connection").collect();
    let is_kept = |name: &str| {
        !HOP_BY_HOP.contains(&name)
            && !REPLACED.contains(&name)
            && !connection_headers.iter().any(|it| it == name)
            && (ALWAYS_KEPT.contains(&name)
                || rule.keep_headers.as_ref().is_none_or(|kept| kept.iter().any(|it| it == name)))
    };
    let kept = response.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    let lines =
        kept.flat_map(|(name, value)| [name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"]);
    head.bytes().chain(lines.flatten().copied()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{link::Moment, origin::ResponseReader};

    #[test]
    fn damage_names_its_section() {
        let key =
            |query: &str| [&[0xff; 25], format!("h/p?{query}\naccept: x\r\n").as_bytes()].concat();
        let (key, other) = (key("a=1"), key("a=2"));
        let (key, rule) =
            (OriginKey::read(&key).unwrap(), OriginRule::new("http://o.example").unwrap());
        let answer = &mut "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi".into();
        let response = ResponseReader::new(9).read(answer, false).unwrap().unwrap();
        let payload = CachedResponse::pack(
            &key,
            &rule,
            &response,
            &Cacheability::of(&rule, &response, Moment(0)),
        );
        assert_eq!(CachedResponse::verify(&payload, &key), Ok(()));
        assert_eq!(
            CachedResponse::verify(&payload, &OriginKey::read(&other).unwrap()),
            Err(DamagedSection(*b"QURY"))
        );

        let blamed = (0..payload.len()).map(|at| {
            let mut damaged = payload.clone();
            damaged[at] ^= 1;
            assert!(CachedResponse::verify(&payload[..at], &key).is_err());
            CachedResponse::verify(&damaged, &key).unwrap_err().0
        });
        let mut blamed = Vec::from_iter(blamed);
        blamed.dedup();
        assert_eq!(blamed, SECTIONS);
    }
}
