//! Reads one request from the bytes of its stream (RFC 9114, section 4.1).

use std::mem;

use super::{
    frame::{ErrorCode, Frames, kind},
    qpack::Qpack,
};
use crate::{
    http::{Limits, RequestError},
    link::Method,
    protocol::fields::{Head, HeadError, HeadReader},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The whole connection must be closed.
    Connection(ErrorCode),
    /// The stream must be reset.
    Stream(ErrorCode),
    /// The request gets an error page.
    Rejected(RequestError),
}

impl From<HeadError> for Failure {
    fn from(error: HeadError) -> Self {
        match error {
            HeadError::Undecodable => Self::Connection(ErrorCode::QpackDecompression),
            HeadError::Malformed => Self::Stream(ErrorCode::Message),
            HeadError::Oversized => Self::Rejected(RequestError::HeadTooLarge),
            HeadError::Rejected(error) => Self::Rejected(error),
        }
    }
}

#[derive(Default)]
pub struct RequestReader {
    frames: Frames,
    /// The part of a HEADERS frame that has arrived.
    block: Vec<u8>,
    head: Option<Head>,
    body: Vec<u8>,
    has_trailers: bool,
    /// It may be known even if the head was rejected.
    pub(super) method: Option<Method>,
    /// The client is waiting for a 100 before it sends the body.
    pub(super) owes_continue: bool,
}

impl RequestReader {
    pub fn read(
        &mut self,
        mut bytes: &[u8],
        heads: &mut HeadReader,
        limits: &Limits,
    ) -> Result<(), Failure> {
        while let Some(piece) = self.frames.next(&mut bytes) {
            match piece.kind {
                kind::HEADERS if !self.has_trailers => {
                    piece
                        .append_to(&mut self.block, limits.head_bytes)
                        .ok_or(Failure::Rejected(RequestError::HeadTooLarge))?;
                    if piece.left == 0 {
                        self.decode_block(heads, limits)?;
                    }
                }
                kind::DATA if self.head.is_some() && !self.has_trailers => {
                    piece
                        .append_to(&mut self.body, limits.body_bytes)
                        .ok_or(Failure::Rejected(RequestError::BodyTooLarge))?;
                }
                other if kind::is_defined(other) => {
                    return Err(Failure::Connection(ErrorCode::FrameUnexpected));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn decode_block(&mut self, heads: &mut HeadReader, limits: &Limits) -> Result<(), HeadError> {
        let block = mem::take(&mut self.block);
        if self.head.is_some() {
            self.has_trailers = true;
            return heads.read_trailers(&mut Qpack, &block, limits);
        }
        let outcome = heads.read(&mut Qpack, &block, limits);
        (self.method, self.owes_continue) = (heads.head.method, heads.head.expects_continue);
        outcome.map(|()| self.head = Some(heads.head.clone()))
    }

    /// Returns the head and the body. Call this when the stream has ended.
    pub fn finish(&mut self) -> Result<(Head, Vec<u8>), Failure> {
        if !self.frames.is_between_frames() {
            return Err(Failure::Connection(ErrorCode::Frame));
        }
        let head = self.head.take().ok_or(Failure::Stream(ErrorCode::RequestIncomplete))?;
        if head.content_length.is_some_and(|len| len != self.body.len()) {
            return Err(Failure::Stream(ErrorCode::Message));
        }
        Ok((head, mem::take(&mut self.body)))
    }

    pub fn held_bytes(&self) -> usize {
        self.block.len() + self.head.as_ref().map_or(0, Head::held_bytes) + self.body.len()
    }
}
