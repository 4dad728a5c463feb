//! Turns a header block into a request's head, with the checks of RFC 9113, section 8, and
//! RFC 9114, section 4.
//!
//! A request that HTTP/1.1 would reject is rejected here with the same status.

use std::ops::Range;

use super::{Decoder, Field, Undecodable};
use crate::{
    http::{Headers, Limits, Request, RequestError, Version, syntax},
    link::{Method, host},
};

/// The bytes that a field takes in HTTP/1.1 besides its name and value. They count towards the
/// limit on a head here too, so that the limit is the same.
const LINE_OVERHEAD: usize = ": \r\n".len();

#[derive(Debug, PartialEq, Eq)]
pub enum HeadError {
    Undecodable,
    /// The head is over the size limit. Decoding stopped there, since a few bytes can refer to any
    /// amount of text. In HTTP/2, no later block of the connection can be decoded.
    Oversized,
    /// The block breaks a rule of the protocol itself, so its stream must be reset.
    Malformed,
    /// The request gets an error page.
    Rejected(RequestError),
}

impl From<Undecodable> for HeadError {
    fn from(_: Undecodable) -> Self {
        Self::Undecodable
    }
}

#[derive(Debug, Clone, Default)]
pub struct Head {
    version: Version,
    pub method: Option<Method>,
    target: Vec<u8>,
    path_len: usize,
    /// In the form that [`Headers`] reads. The authority is among them, as `host`.
    lines: Vec<u8>,
    picked: Picked,
    pub content_length: Option<usize>,
    pub expects_continue: bool,
}

/// Where some values are in [`Head::lines`].
#[derive(Debug, Clone, Default)]
struct Picked {
    authority: Option<Range<usize>>,
    user_agent: Option<Range<usize>>,
    accept_language: Option<Range<usize>>,
    referer: Option<Range<usize>>,
}

impl Head {
    #[inline(always)]
    pub fn request<'a>(&'a self, body: &'a [u8]) -> Request<'a> {
        Request {
            method: self.method.unwrap_or(Method::Other),
            version: self.version,
            authority: self.authority(),
            path: &self.target[..self.path_len],
            query: self.target.get(self.path_len + 1..).unwrap_or_default(),
            user_agent: self.value(&self.picked.user_agent),
            accept_language: self.value(&self.picked.accept_language),
            referer: self.value(&self.picked.referer),
            headers: Headers(&self.lines),
            body,
        }
    }

    pub fn authority(&self) -> &[u8] {
        self.value(&self.picked.authority)
    }

    pub fn held_bytes(&self) -> usize {
        self.target.len() + self.lines.len()
    }

    fn value(&self, place: &Option<Range<usize>>) -> &[u8] {
        place.clone().map_or(&[], |range| &self.lines[range])
    }

    #[inline(always)]
    fn add_line(&mut self, name: &[u8], value: &[u8]) -> Range<usize> {
        for part in [name, b": ", value, b"\r\n"] {
            self.lines.extend_from_slice(part);
        }
        let end = self.lines.len() - "\r\n".len();
        end - value.len()..end
    }
}

/// A request that is kept from one round to the next.
pub struct StoredRequest<Pending> {
    pub head: Head,
    pub body: Vec<u8>,
    pub pending: Pending,
}

impl<Pending> StoredRequest<Pending> {
    pub fn new(head: Head, body: Vec<u8>, pending: Pending) -> Box<Self> {
        Box::new(Self { head, body, pending })
    }

    pub fn held_bytes(&self) -> usize {
        self.head.held_bytes() + self.body.len()
    }
}

/// The buffers that all the connections of one worker decode into.
#[derive(Default)]
pub struct HeadReader {
    pub head: Head,
    literal: Vec<u8>,
    /// A client may send each cookie as a field of its own, and they must be joined again.
    cookies: Vec<u8>,
}

/// What has been learned about the block that is being read.
#[derive(Default)]
struct Seen {
    pseudo_header: bool,
    scheme: bool,
    path: bool,
    connect: bool,
    regular_header: bool,
    /// Not counting cookies, or the pseudo-headers.
    headers: usize,
    /// Something that makes the block [`HeadError::Malformed`].
    violation: bool,
    /// Something that gets a 400, as it would in HTTP/1.1.
    bad_value: bool,
}

impl HeadReader {
    /// Reads a request's head into `self.head`.
    #[inline(always)]
    pub fn read(
        &mut self,
        decoder: &mut impl Decoder,
        block: &[u8],
        limits: &Limits,
    ) -> Result<(), HeadError> {
        let seen = self.decode(decoder, block, limits)?;
        let head = &mut self.head;
        let has_target = seen.scheme && !head.target.is_empty();
        let is_whole = if seen.connect { !seen.scheme && !seen.path } else { has_target };
        if seen.violation || head.method.is_none() || !is_whole {
            return Err(HeadError::Malformed);
        }
        if head.method == Some(Method::Options) && head.target == b"*" {
            head.target.clear();
        }
        head.path_len = memchr::memchr(b'?', &head.target).unwrap_or(head.target.len());
        // The authority may be absent, as it is when a balancer passes on an HTTP/1.0 health check.
        let is_valid =
            !seen.bad_value && host::is_authority(head.authority()) && is_target(&head.target);
        let error = if head.target.len() > limits.target_bytes {
            RequestError::TargetTooLong
        } else if seen.headers + 1 + usize::from(!self.cookies.is_empty()) > limits.headers {
            RequestError::HeadTooLarge
        } else if !is_valid {
            RequestError::Malformed
        } else if head.content_length.is_some_and(|len| len > limits.body_bytes) {
            RequestError::BodyTooLarge
        } else {
            return Ok(());
        };
        Err(HeadError::Rejected(error))
    }

    /// Checks a block that follows a request's body. Its fields are not used.
    pub fn read_trailers(
        &mut self,
        decoder: &mut impl Decoder,
        block: &[u8],
        limits: &Limits,
    ) -> Result<(), HeadError> {
        let seen = self.decode(decoder, block, limits)?;
        if seen.violation || seen.pseudo_header { Err(HeadError::Malformed) } else { Ok(()) }
    }

    /// Goes on past a bad field, because the rest of the block may add to the decoder's table.
    fn decode<D: Decoder>(
        &mut self,
        decoder: &mut D,
        mut block: &[u8],
        limits: &Limits,
    ) -> Result<Seen, HeadError> {
        let Self { head, literal, cookies } = self;
        head.version = D::VERSION;
        head.target.clear();
        head.lines.clear();
        cookies.clear();
        (head.method, head.picked) = Default::default();
        (head.content_length, head.expects_continue) = Default::default();

        let (mut seen, mut size) = (Seen::default(), 0);
        decoder.start_block(&mut block)?;
        while !block.is_empty() {
            let field = decoder.take_field(&mut block, literal)?;
            size += field.name.len() + field.value.len() + LINE_OVERHEAD;
            if size > limits.head_bytes {
                return Err(HeadError::Oversized);
            }
            seen.bad_value |= syntax::has_control_byte(field.value);
            let is_allowed = match field.name {
                [b':', ..] => read_pseudo_header(field, head, &mut seen),
                _ => read_header(field, head, cookies, &mut seen),
            };
            seen.violation |= !is_allowed;
        }
        if !cookies.is_empty() {
            head.add_line(b"cookie", cookies);
        }
        Ok(seen)
    }
}

/// Returns false if the field is unknown, repeated or out of place.
#[inline(always)]
fn read_pseudo_header(Field { name, value }: Field, head: &mut Head, seen: &mut Seen) -> bool {
    seen.pseudo_header = true;
    let is_repeated = match name {
        b":method" => {
            let method = Method::named(value);
            seen.connect = value == b"CONNECT";
            seen.bad_value |= method == Method::Other && !syntax::is_token(value);
            head.method.replace(method).is_some()
        }
        // Like the scheme of an absolute URL in HTTP/1.1, this is only the client's claim.
        b":scheme" => std::mem::replace(&mut seen.scheme, true),
        b":path" => {
            head.target.extend_from_slice(value);
            std::mem::replace(&mut seen.path, true)
        }
        b":authority" => {
            let place = head.add_line(b"host", value);
            head.picked.authority.replace(place).is_some()
        }
        _ => return false,
    };
    !is_repeated && !seen.regular_header
}

/// Returns false if the protocol forbids the field.
#[inline(always)]
fn read_header(
    Field { name, value }: Field,
    head: &mut Head,
    cookies: &mut Vec<u8>,
    seen: &mut Seen,
) -> bool {
    seen.regular_header = true;
    let value = value.trim_ascii();
    match name {
        b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding" | b"upgrade" => {
            return false;
        }
        b"te" if !value.eq_ignore_ascii_case(b"trailers") => return false,
        b"cookie" => {
            if !cookies.is_empty() {
                cookies.extend_from_slice(b"; ");
            }
            cookies.extend_from_slice(value);
            return true;
        }
        b"host" => {
            match head.picked.authority {
                Some(_) => seen.bad_value |= !host::is_same(head.authority(), value),
                None => head.picked.authority = Some(head.add_line(name, value)),
            }
            return true;
        }
        _ => {}
    }
    seen.headers += 1;
    let place = head.add_line(name, value);
    match name {
        b"user-agent" => _ = head.picked.user_agent.get_or_insert(place),
        b"accept-language" => _ = head.picked.accept_language.get_or_insert(place),
        b"referer" => _ = head.picked.referer.get_or_insert(place),
        b"expect" => head.expects_continue = value.eq_ignore_ascii_case(b"100-continue"),
        b"content-length" => {
            let len = syntax::number(value, 10).ok();
            seen.bad_value |= len.is_none() || head.content_length.is_some();
            head.content_length = len;
        }
        _ => return syntax::is_lower_case_token(name),
    }
    true
}

/// Whether `target` is a path with an optional query. It is empty in `OPTIONS *` and `CONNECT`.
#[inline(always)]
fn is_target(target: &[u8]) -> bool {
    // A fold has no early exit, which lets the compiler test many bytes at once.
    let has_bad_byte =
        target.iter().fold(false, |bad, &byte| bad | (byte <= b' ') | (byte == b'#'));
    let is_text = target.is_ascii() || str::from_utf8(target).is_ok();
    matches!(target, [] | [b'/', ..]) && !has_bad_byte && is_text
}

#[cfg(test)]
mod tests {
    use super::{super::response, *};
    use crate::protocol::http3::qpack::Qpack;

    #[test]
    fn the_headers_are_those_that_http1_would_carry() {
        let (mut block, mut reader) = (Qpack::BLOCK_START.to_vec(), HeadReader::default());
        for line in [
            ":method GET",
            ":scheme https",
            ":authority h",
            ":path /a?b?c",
            "cookie a=1",
            "referer r",
            "cookie b=2",
        ] {
            let (name, value) = line.split_once(' ').unwrap();
            response::field::<Qpack>(&mut block, name.as_bytes(), value.as_bytes());
        }
        reader.read(&mut Qpack, &block, &Limits::default()).unwrap();
        let Request { authority, path, query, referer, headers, .. } = reader.head.request(&[]);
        assert_eq!([authority, path, query, referer], ["h", "/a", "b?c", "r"].map(str::as_bytes));
        assert_eq!(headers.0, b"host: h\r\nreferer: r\r\ncookie: a=1; b=2\r\n");
    }
}
