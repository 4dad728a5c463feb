//! Reading an origin's response.
//!
//! monoio-http decodes the head, but only after its length has been checked here: that decoder has
//! no limit of its own, and panics on a very long header name. Its body decoders accept ambiguous
//! lengths and reject trailers, so the body is framed by hopd's own [`Body`].

use bytes::BytesMut;
use http::{HeaderMap, StatusCode, Version, response::Parts};
use monoio_codec::{Decoded, Decoder};
use monoio_http::h1::codec::decoder::ResponseHeadDecoder;

use crate::{
    http::{Limits, RequestError},
    protocol::http1::Body,
};

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_INTERIM_RESPONSES: u8 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ResponseError {
    #[error("its head is longer than 32 KiB")]
    HeadTooLarge,
    #[error("its body is longer than max_body")]
    BodyTooLarge,
    #[error("it is not well-formed HTTP/1, with at most 96 headers")]
    Malformed,
    #[error("it ended early")]
    CutShort,
    #[error("it is longer than it said")]
    Overrun,
}

impl From<RequestError> for ResponseError {
    fn from(error: RequestError) -> Self {
        if error == RequestError::BodyTooLarge { Self::BodyTooLarge } else { Self::Malformed }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct OriginResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether the connection can be reused for another request.
    pub keeps_alive: bool,
}

impl OriginResponse {
    /// The items of a comma-separated header, in lower case.
    pub(super) fn list(&self, name: &str) -> impl Iterator<Item = String> {
        let items = self
            .headers
            .get_all(name)
            .into_iter()
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        items
            .map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase())
            .filter(|item| !item.is_empty())
    }

    pub(super) fn is_bodiless(&self) -> bool {
        matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }
}

/// Parses one response incrementally, as its bytes arrive.
pub struct ResponseReader {
    limits: Limits,
    /// Counts the heads read so far, to bound the number of 1xx responses.
    interim: u8,
    /// The response whose head has been read, and its body's framing. With no framing, the body
    /// ends when the connection closes.
    begun: Option<(OriginResponse, Option<Body>)>,
}

impl ResponseReader {
    pub fn new(max_body: usize) -> Self {
        // For a body, `head_bytes` limits the space that chunk sizes and trailers may take.
        let limits = Limits {
            body_bytes: max_body,
            head_bytes: MAX_HEAD_BYTES.max(max_body),
            ..Limits::default()
        };
        Self { limits, interim: 0, begun: None }
    }

    /// `bytes` holds what has arrived and was not consumed by an earlier call, and `has_ended` says
    /// that the origin has closed the connection. Returns `None` if more bytes are needed.
    pub fn read(
        &mut self,
        bytes: &mut BytesMut,
        has_ended: bool,
    ) -> Result<Option<OriginResponse>, ResponseError> {
        let unfinished = if has_ended { Err(ResponseError::CutShort) } else { Ok(None) };
        while self.begun.is_none() {
            let Some(head) = take_head(bytes)? else { return unfinished };
            if !head.status.is_informational() {
                self.begun = Some(self.begin(head)?);
            } else if head.status == StatusCode::SWITCHING_PROTOCOLS
                || self.interim == MAX_INTERIM_RESPONSES
            {
                return Err(ResponseError::Malformed);
            }
            self.interim += 1;
        }
        let body = match self.begun.as_mut().and_then(|(_, framing)| framing.as_mut()) {
            None if bytes.len() > self.limits.body_bytes => {
                return Err(ResponseError::BodyTooLarge);
            }
            None if has_ended => bytes.to_vec(),
            None => return Ok(None),
            Some(framing) => match framing.end(bytes, &self.limits)? {
                None => return unfinished,
                Some(len) if len < bytes.len() => return Err(ResponseError::Overrun),
                Some(_) => framing.decode(bytes, &mut Vec::new()).to_vec(),
            },
        };
        Ok(self.begun.take().map(|(response, _)| OriginResponse { body, ..response }))
    }

    fn begin(
        &self,
        Parts { status, headers, version, .. }: Parts,
    ) -> Result<(OriginResponse, Option<Body>), ResponseError> {
        let mut response = OriginResponse { status, headers, body: Vec::new(), keeps_alive: false };
        let single_value = |name| match Vec::from_iter(response.headers.get_all(name))[..] {
            [] => Ok(None),
            [value] => Ok(Some(value.as_bytes())),
            _ => Err(ResponseError::Malformed),
        };
        let is_1_1 = version == Version::HTTP_11;
        let framing = match (single_value("content-length")?, single_value("transfer-encoding")?) {
            _ if response.is_bodiless() => Some(Body::Sized(0)),
            (None, None) => None,
            (length, codings) => Some(Body::framed_by(length, codings, is_1_1, &self.limits)?),
        };
        response.keeps_alive =
            is_1_1 && framing.is_some() && response.list("connection").all(|it| it != "close");
        Ok((response, framing))
    }
}

fn take_head(bytes: &mut BytesMut) -> Result<Option<Parts>, ResponseError> {
    let start = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
    let Some(end) = memchr::memmem::find(start, b"\r\n\r\n") else {
        return if start.len() == MAX_HEAD_BYTES {
            Err(ResponseError::HeadTooLarge)
        } else {
            Ok(None)
        };
    };
    // The decoder accepts bare line feeds, so it could end the head before `end` and drop the bytes
    // in between.
    if memchr::memchr_iter(b'\n', &start[..end]).any(|at| !start[..at].ends_with(b"\r")) {
        return Err(ResponseError::Malformed);
    }
    match ResponseHeadDecoder.decode(bytes) {
        Ok(Decoded::Some(head)) => Ok(Some(head)),
        _ => Err(ResponseError::Malformed),
    }
}
