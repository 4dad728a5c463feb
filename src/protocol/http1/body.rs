//! Finding the end of a message's body, by RFC 9112 sections 6 and 7.

use crate::http::{
    Limits, RequestError,
    syntax::{has_control_byte, number},
};

#[derive(Debug, Clone, Copy)]
pub enum Body {
    Sized(usize),
    Chunked(Chunks),
}

/// How far a chunked body has been read, so that no byte is read twice.
#[derive(Debug, Clone, Copy, Default)]
pub struct Chunks {
    /// The offset in the body at which the next line starts.
    at: usize,
    data_bytes: usize,
    next: Line,
}

#[derive(Debug, Clone, Copy, Default)]
enum Line {
    #[default]
    Size,
    EndOfData,
    Trailer,
}

impl Body {
    #[inline(always)]
    pub fn framed_by(
        content_length: Option<&[u8]>,
        transfer_encoding: Option<&[u8]>,
        is_1_1: bool,
        limits: &Limits,
    ) -> Result<Self, RequestError> {
        match (content_length, transfer_encoding) {
            (None, None) => Ok(Self::Sized(0)),
            (Some(digits), None) => match number(digits, 10)? {
                len if len <= limits.body_bytes => Ok(Self::Sized(len)),
                _ => Err(RequestError::BodyTooLarge),
            },
            (None, Some(codings)) if is_1_1 => {
                let is_chunked =
                    |coding: &[u8]| coding.trim_ascii().eq_ignore_ascii_case(b"chunked");
                let mut last_first = codings.rsplit(|&byte| byte == b',').map(is_chunked);
                match (last_first.next(), last_first.next()) {
                    (Some(true), None) => Ok(Self::Chunked(Chunks::default())),
                    (Some(true), Some(false)) => Err(RequestError::UnknownCoding),
                    _ => Err(RequestError::Malformed),
                }
            }
            _ => Err(RequestError::Malformed),
        }
    }

    /// The content of a complete body. If it is chunked, the chunks are joined in `buffer`.
    #[inline(always)]
    pub fn decode<'a>(self, bytes: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        match self {
            Self::Sized(_) => bytes,
            Self::Chunked(_) => join_chunks(bytes, buffer),
        }
    }

    /// The body's length on the wire, or `None` if not all of it is in `bytes` yet.
    pub fn end(&mut self, bytes: &[u8], limits: &Limits) -> Result<Option<usize>, RequestError> {
        match self {
            Self::Sized(len) => Ok((bytes.len() >= *len).then_some(*len)),
            Self::Chunked(chunks) => {
                // Chunk sizes, extensions and trailers together may take as many bytes as a request
                // head.
                let max_len = limits.body_bytes.saturating_add(limits.head_bytes);
                match chunks.end(&bytes[..bytes.len().min(max_len)], limits)? {
                    None if bytes.len() >= max_len => Err(RequestError::BodyTooLarge),
                    end => Ok(end),
                }
            }
        }
    }
}

impl Chunks {
    fn end(&mut self, bytes: &[u8], limits: &Limits) -> Result<Option<usize>, RequestError> {
        loop {
            let unread = bytes.get(self.at..).unwrap_or_default();
            let Some(newline) = memchr::memchr(b'\n', unread) else {
                return Ok(None);
            };
            let line = unread[..newline].strip_suffix(b"\r").ok_or(RequestError::Malformed)?;
            if has_control_byte(line) {
                return Err(RequestError::Malformed);
            }
            self.at += newline + 1;
            self.next = match self.next {
                Line::Size => self.skip_data(line, limits)?,
                Line::EndOfData if line.is_empty() => Line::Size,
                Line::Trailer if line.is_empty() => return Ok(Some(self.at)),
                Line::Trailer if is_field(line) => Line::Trailer,
                _ => return Err(RequestError::Malformed),
            };
        }
    }

    fn skip_data(&mut self, size_line: &[u8], limits: &Limits) -> Result<Line, RequestError> {
        let size = chunk_size(size_line)?;
        self.data_bytes = self.data_bytes.saturating_add(size);
        if self.data_bytes > limits.body_bytes {
            return Err(RequestError::BodyTooLarge);
        }
        self.at += size;
        Ok(if size == 0 { Line::Trailer } else { Line::EndOfData })
    }
}

fn join_chunks<'a>(mut bytes: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    let chunks = std::iter::from_fn(|| {
        let size_line = bytes.split_off(..=memchr::memchr(b'\n', bytes)?)?;
        let size = chunk_size(size_line.trim_ascii_end()).ok().filter(|&size| size > 0)?;
        bytes.split_off(..size + "\r\n".len())?.get(..size)
    });
    buffer.clear();
    chunks.for_each(|chunk| buffer.extend_from_slice(chunk));
    buffer
}

fn chunk_size(line: &[u8]) -> Result<usize, RequestError> {
    number(
        memchr::memchr(b';', line).map_or(line, |extension| line[..extension].trim_ascii_end()),
        16,
    )
}

fn is_field(line: &[u8]) -> bool {
    memchr::memchr(b':', line)
        .is_some_and(|at| at > 0 && line[..at].iter().all(u8::is_ascii_graphic))
}
