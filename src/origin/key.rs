//! The cache key of an origin's response. The request to the origin is built from the key alone, so
//! nothing outside the key can influence the response.
//!
//! A key consists of a marker that differs from every domain's id, the rule's fingerprint, the
//! scheme, `host/path?query`, a line feed, and the header lines named in `key_headers`.

use url::Position;
use uuid::Uuid;

use super::OriginRule;
use crate::{
    http::Request,
    link::{Scheme, StoredKey, host, packing::take_array, query},
};

const MARK: Uuid = StoredKey::RESPONSE_MARK;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OriginKey<'a> {
    /// The rule's fingerprint.
    pub rule: u64,
    is_secure: bool,
    pub(super) host: &'a [u8],
    pub path: &'a [u8],
    pub(super) query: &'a [u8],
    pub(super) headers: &'a [u8],
}

impl<'a> OriginKey<'a> {
    /// Overwrites `key` with the key of `request`. Allocates nothing once the buffer is large
    /// enough.
    pub fn write(
        (id, rule): (u64, &OriginRule),
        request: &Request,
        scheme: Scheme,
        key: &mut Vec<u8>,
    ) {
        MARK.as_bytes().as_slice().clone_into(key);
        key.extend_from_slice(&id.to_le_bytes());
        key.push((scheme == Scheme::Https).into());
        host::write(request.authority, key);
        key.extend_from_slice(request.path);
        key.push(b'?');
        match &rule.key_query {
            None => key.extend_from_slice(request.query),
            Some(names) => {
                let is_named =
                    |piece: &query::Piece, name: &str| query::decoded(piece.name).eq(name.bytes());
                let named = names
                    .iter()
                    .flat_map(|name| query::pieces(request.query).filter(|it| is_named(it, name)));
                for (index, piece) in named.enumerate() {
                    key.extend((index > 0).then_some(b'&'));
                    key.extend_from_slice(piece.whole);
                }
            }
        }
        key.push(b'\n');
        for name in &rule.key_headers {
            for value in request.headers.get_all(name) {
                for part in [name.as_bytes(), b": ", value, b"\r\n"] {
                    key.extend_from_slice(part);
                }
            }
        }
    }

    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes.strip_prefix(MARK.as_bytes())?;
        let (rule, [scheme]) = (u64::from_le_bytes(take_array(rest)?), take_array(rest)?);
        let mut until = |end| rest.split_off(..memchr::memchr(end, rest)?);
        let (host, path, query) = (until(b'/')?, until(b'?')?, &until(b'\n')?[1..]);
        Some(Self { rule, is_secure: scheme != 0, host, path, query, headers: &rest[1..] })
    }

    /// Builds the HTTP/1.1 request that fetches this key's response.
    pub fn request(&self, rule: &OriginRule) -> Vec<u8> {
        let origin_host = rule.url[Position::BeforeHost..Position::AfterPort].as_bytes();
        let visitor_host = if self.host.is_empty() { origin_host } else { self.host };
        let (base, question_mark) =
            (rule.url.path().trim_end_matches('/').as_bytes(), &b"?"[..self.query.len().min(1)]);
        let has_user_agent = rule.key_headers.iter().any(|name| name == "user-agent");
        let parts: [&[u8]; _] = [
            b"GET ",
            base,
            self.path,
            question_mark,
            self.query,
            b" HTTP/1.1\r\nHost: ",
            if rule.forwards_host { visitor_host } else { origin_host },
            b"\r\nX-Forwarded-Host: ",
            visitor_host,
            b"\r\nX-Forwarded-Proto: ",
            if self.is_secure { b"https" } else { b"http" },
            if has_user_agent { b"\r\n" } else { b"\r\nUser-Agent: hopd\r\n" },
            self.headers,
            b"\r\n",
        ];
        parts.concat()
    }
}
