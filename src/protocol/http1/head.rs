//! Parses a request head. httparse checks the syntax, and this module adds the checks of RFC 9112
//! that httparse leaves to its caller.

use std::{mem::MaybeUninit, sync::LazyLock};

use memchr::memmem::Finder;

use super::{
    Body,
    scan::{Scanned, scan},
};
use crate::{
    http::{Headers, Limits, Request, RequestError, Version},
    link::{Method, Scheme, host},
};

/// The highest value that [`Limits::headers`] can take.
pub const MAX_HEADERS: usize = 512;
/// The bytes allowed in a request line, besides the target, for the method and the version.
const REQUEST_LINE_SLACK: usize = 64;

/// Whether the connection stays open after the response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Persistence {
    KeepAlive,
    /// Keep-alive for an HTTP/1.0 client, which needs `Connection: keep-alive` in the response.
    KeepAliveAnnounced,
    Close,
}

#[derive(Debug)]
pub(super) struct Head<'a> {
    /// The request's `body` is still empty.
    pub request: Request<'a>,
    pub persistence: Persistence,
    pub len: usize,
    pub body: Body,
    pub expects_continue: bool,
}

/// The header values that the parser picks out as it goes.
#[derive(Default)]
struct KnownHeaders<'a> {
    host: Option<&'a [u8]>,
    content_length: Option<&'a [u8]>,
    transfer_encoding: Option<&'a [u8]>,
    user_agent: Option<&'a [u8]>,
    accept_language: Option<&'a [u8]>,
    referer: Option<&'a [u8]>,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl<'a> KnownHeaders<'a> {
    #[inline(always)]
    fn note(&mut self, name: &[u8], value: &'a [u8]) -> Result<(), RequestError> {
        let single = match name.len() {
            4 if name.eq_ignore_ascii_case(b"host") => &mut self.host,
            14 if name.eq_ignore_ascii_case(b"content-length") => &mut self.content_length,
            17 if name.eq_ignore_ascii_case(b"transfer-encoding") => &mut self.transfer_encoding,
            10 if name.eq_ignore_ascii_case(b"connection") => {
                if value.trim_ascii() == b"keep-alive" {
                    self.keep_alive = true;
                    return Ok(());
                }
                for option in value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
                    self.close |= option.eq_ignore_ascii_case(b"close");
                    self.keep_alive |= option.eq_ignore_ascii_case(b"keep-alive");
                }
                return Ok(());
            }
            6 if name.eq_ignore_ascii_case(b"expect") => {
                self.expects_continue = value.trim_ascii().eq_ignore_ascii_case(b"100-continue");
                return Ok(());
            }
            len => {
                let first = match len {
                    10 if name.eq_ignore_ascii_case(b"user-agent") => &mut self.user_agent,
                    15 if name.eq_ignore_ascii_case(b"accept-language") => {
                        &mut self.accept_language
                    }
                    7 if name.eq_ignore_ascii_case(b"referer") => &mut self.referer,
                    _ => return Ok(()),
                };
                first.get_or_insert(value.trim_ascii());
                return Ok(());
            }
        };
        single.replace(value.trim_ascii()).map_or(Ok(()), |_| Err(RequestError::Malformed))
    }

    #[inline(always)]
    fn into_head(
        self,
        line: Scanned<'a>,
        target_authority: Option<&'a [u8]>,
        is_1_1: bool,
        limits: &Limits,
    ) -> Result<Head<'a>, RequestError> {
        if !self.host.map_or(!is_1_1, host::is_authority) {
            return Err(RequestError::Malformed);
        }
        let Scanned { method, path, query, fields, len } = line;
        let request = Request {
            method,
            version: if is_1_1 { Version::Http11 } else { Version::Http10 },
            authority: target_authority.or(self.host).unwrap_or_default(),
            path,
            query,
            user_agent: self.user_agent.unwrap_or_default(),
            accept_language: self.accept_language.unwrap_or_default(),
            referer: self.referer.unwrap_or_default(),
            headers: Headers(fields),
            body: &[],
        };
        let persistence = match (self.close, is_1_1, self.keep_alive) {
            (false, true, _) => Persistence::KeepAlive,
            (false, false, true) => Persistence::KeepAliveAnnounced,
            _ => Persistence::Close,
        };
        let body = Body::framed_by(self.content_length, self.transfer_encoding, is_1_1, limits)?;
        Ok(Head {
            request,
            persistence,
            len,
            body,
            expects_continue: self.expects_continue && is_1_1,
        })
    }
}

/// Reads the head at the start of `bytes`, or `None` if more of it is to come.
#[inline(always)]
pub(super) fn parse_head<'a>(
    bytes: &'a [u8],
    limits: &Limits,
) -> Result<Option<Head<'a>>, RequestError> {
    match parse_usual_head(bytes, limits) {
        None => parse_any_head(bytes, limits),
        head => Ok(head),
    }
}

/// The fast path. `None` leaves the head to [`parse_any_head`], which also reports any error.
#[inline(always)]
fn parse_usual_head<'a>(bytes: &'a [u8], limits: &Limits) -> Option<Head<'a>> {
    let (mut known, mut header_slots) =
        (KnownHeaders::default(), 0..limits.headers.min(MAX_HEADERS));
    let line = scan(
        bytes,
        #[inline(always)]
        |name, value| header_slots.next().and(known.note(name, value).ok()),
    )?;
    if line.len > limits.head_bytes || line.path.len() + line.query.len() >= limits.target_bytes {
        return None;
    }
    known.into_head(line, None, true, limits).ok()
}

#[inline(never)]
fn parse_any_head<'a>(bytes: &'a [u8], limits: &Limits) -> Result<Option<Head<'a>>, RequestError> {
    // RFC 9112, 2.2 allows an empty line before the request. httparse would skip any number of
    // them.
    let line = bytes.strip_prefix(b"\r\n").unwrap_or(bytes);
    if let [b'\n', ..] | [b'\r', _, ..] = line {
        return Err(RequestError::Malformed);
    }
    let mut storage = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let storage = &mut storage[..limits.headers.min(MAX_HEADERS)];
    let mut parsed = httparse::Request::new(&mut []);
    let outcome = parsed.parse_with_uninit_headers(bytes, storage);
    if parsed.path.is_some_and(|target| target.len() > limits.target_bytes) {
        return Err(RequestError::TargetTooLong);
    }
    let len = match outcome {
        Ok(httparse::Status::Complete(len)) if len <= limits.head_bytes => len,
        Ok(httparse::Status::Partial) => return check_partial(bytes, limits).map(|()| None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Err(RequestError::HeadTooLarge),
        Err(_) => return Err(RequestError::Malformed),
    };
    // A head that arrives at once is held to the same limit as one that arrives in pieces.
    check_request_line(&bytes[..len], limits)?;
    let (Some(method), Some(target), Some(minor)) = (parsed.method, parsed.path, parsed.version)
    else {
        return Err(RequestError::Malformed);
    };

    // A proxy in front may not treat a bare LF as a line ending, so every line must end in CRLF.
    let offset = |name: &str| name.as_ptr().addr() - bytes.as_ptr().addr();
    let mut has_crlf_endings = bytes[..len].ends_with(b"\r\n\r\n");
    let mut known = KnownHeaders::default();
    for header in parsed.headers.iter() {
        has_crlf_endings &= bytes[..offset(header.name)].ends_with(b"\r\n");
        known.note(header.name.as_bytes(), header.value)?;
    }
    let (target_authority, path, query) =
        split_target(method, target).filter(|_| has_crlf_endings).ok_or(RequestError::Malformed)?;
    let method = Method::named(method.as_bytes());
    let fields = &bytes[parsed.headers.first().map_or(len, |first| offset(first.name))..len];
    known
        .into_head(
            Scanned { method, path, query, fields, len },
            target_authority,
            minor == 1,
            limits,
        )
        .map(Some)
}

/// The likely path of a GET that has not been parsed yet. It is not validated, so use it only for a
/// prefetch.
pub(super) fn peek_path(bytes: &[u8]) -> Option<&[u8]> {
    let target = bytes.strip_prefix(b"GET ")?;
    Some(&target[..memchr::memchr2(b' ', b'?', target)?])
}

/// Like [`peek_path`], for each of the pipelined requests in `bytes`.
pub(super) fn peek_paths(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    static NEXT: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\nGET /"));
    std::iter::once(0)
        .chain(NEXT.find_iter(bytes).map(|at| at + 1))
        .filter_map(|at| peek_path(&bytes[at..]))
}

/// Refuses an unfinished head that is already too long.
pub(super) fn check_partial(bytes: &[u8], limits: &Limits) -> Result<(), RequestError> {
    check_request_line(bytes, limits)?;
    if bytes.len() >= limits.head_bytes { Err(RequestError::HeadTooLarge) } else { Ok(()) }
}

fn check_request_line(bytes: &[u8], limits: &Limits) -> Result<(), RequestError> {
    match bytes.get(2..limits.target_bytes.saturating_add(REQUEST_LINE_SLACK)) {
        Some(longest) if memchr::memchr(b'\n', longest).is_none() => {
            Err(RequestError::TargetTooLong)
        }
        _ => Ok(()),
    }
}

type AuthorityPathQuery<'a> = (Option<&'a [u8]>, &'a [u8], &'a [u8]);

/// Splits a request target in any of the four forms of RFC 9112, 3.2. Returns `None` if it is
/// invalid.
fn split_target<'a>(method: &str, target: &'a str) -> Option<AuthorityPathQuery<'a>> {
    let (authority, local) = if target.starts_with('/') {
        (None, target.as_bytes())
    } else if let Some((_, authority, local)) = Scheme::split_url(target) {
        let valid = !authority.is_empty() && host::is_authority(authority.as_bytes());
        (Some(valid.then_some(authority.as_bytes())?), local.as_bytes())
    } else {
        let pathless = method == "CONNECT" || (method, target) == ("OPTIONS", "*");
        return pathless.then_some((None, b"", b""));
    };
    let (path, query) = match local.iter().position(|&byte| byte == b'?' || byte == b'#') {
        None => (local, &[][..]),
        Some(at) if local[at..].contains(&b'#') => return None,
        Some(at) => (&local[..at], &local[at + 1..]),
    };
    Some((authority, if path.is_empty() { b"/" } else { path }, query))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_head_is_read_as_httparse_reads_it() {
        let head = b"GET /a/b?c=d HTTP/1.1\r\nHost: s.example\r\nUser-Agent:  Mozilla/5.0 (X11; Linux) \r\nExpect: 100-continue \r\nX-1:\r\nConnection: close\r\n\r\n";
        let tight =
            Limits { target_bytes: 8, head_bytes: head.len(), headers: 5, ..Limits::default() };
        let mut taken = 0;
        for (at, byte) in (0..head.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let [before, after] = [&head[..at], &head[at..]];
            for bytes in [
                [before, &[byte], &after[1..]].concat(),
                [before, &[byte], after, head].concat(),
                before.to_vec(),
            ] {
                for limits in [Limits::default(), tight] {
                    if let Some(usual) = parse_usual_head(&bytes, &limits) {
                        let any = parse_any_head(&bytes, &limits);
                        assert_eq!(
                            format!("{:?}", Ok::<_, ()>(Some(usual))),
                            format!("{any:?}"),
                            "{}",
                            bytes.escape_ascii()
                        );
                        taken += 1;
                    }
                }
            }
        }
        assert!(taken > 10_000, "{taken}");
    }

    #[test]
    fn a_long_method_is_refused_whole_as_it_is_in_pieces() {
        let limits = Limits::default();
        let line = format!("{} / HTTP/1.0", "X".repeat(limits.target_bytes + REQUEST_LINE_SLACK));
        for sent in [format!("{line}\r\n\r\n"), line] {
            assert_eq!(
                parse_head(sent.as_bytes(), &limits).err(),
                Some(RequestError::TargetTooLong)
            );
        }
    }
}
