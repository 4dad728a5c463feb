//! Writes responses as frames, within the client's flow-control windows.

use super::{
    frame::{self, Frame, HEADER_BYTES, MAX_PAYLOAD, flag, kind},
    hpack::{EMPTY_TABLE, Hpack},
    stream::Stream,
};
use crate::{
    http::Response,
    protocol::{BATCH_BYTES, fields},
};

/// The size that every window has until the client says otherwise.
const DEFAULT_WINDOW: i64 = 65_535;

/// The sending side of one connection.
pub struct Sender {
    /// How many bytes of bodies the connection may still send.
    pub window: i64,
    pub initial_stream_window: i64,
    /// The client has set a size for its table of fields, which the next block must acknowledge.
    pub owes_table_size: bool,
}

impl Default for Sender {
    fn default() -> Self {
        Self {
            window: DEFAULT_WINDOW,
            initial_stream_window: DEFAULT_WINDOW,
            owes_table_size: false,
        }
    }
}

impl Sender {
    #[inline(always)]
    pub fn write_head(
        &mut self,
        out: &mut Vec<u8>,
        stream: u32,
        response: Response,
        date: &[u8],
        ends_stream: bool,
    ) {
        let start = self.start_block(out);
        fields::write_response::<Hpack>(out, response, date);
        finish_block(out, start, stream, if ends_stream { flag::END_STREAM } else { 0 });
    }

    pub fn write_continue(&mut self, out: &mut Vec<u8>, stream: u32) {
        let start = self.start_block(out);
        fields::write_status::<Hpack>(out, 100);
        finish_block(out, start, stream, 0);
    }

    /// Writes one DATA frame from the start of `body`, which is all that the stream has left to
    /// send. Returns how many bytes it took, or `None` if it can take none now.
    pub fn write_data<P>(
        &mut self,
        out: &mut Vec<u8>,
        stream: &mut Stream<P>,
        body: &[u8],
    ) -> Option<usize> {
        let len = self.window_of(stream).min(body.len()).min(MAX_PAYLOAD);
        if len == 0 || out.len() >= BATCH_BYTES {
            return None;
        }
        let flags = if len == body.len() { flag::END_STREAM } else { 0 };
        Frame { kind: kind::DATA, flags, stream: stream.id, payload: &body[..len] }.write(out);
        self.window -= len as i64;
        stream.credit -= len as i64;
        Some(len)
    }

    /// How many bytes the stream may send now.
    pub fn window_of<P>(&self, stream: &Stream<P>) -> usize {
        self.window.min(self.initial_stream_window + stream.credit).try_into().unwrap_or(0)
    }

    /// Leaves room for a frame's header, and returns where that is.
    #[inline(always)]
    fn start_block(&mut self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        if std::mem::take(&mut self.owes_table_size) {
            out.push(EMPTY_TABLE);
        }
        start
    }
}

#[inline(always)]
fn finish_block(out: &mut Vec<u8>, start: usize, stream: u32, flags: u8) {
    let len = out.len() - start - HEADER_BYTES;
    if len > MAX_PAYLOAD {
        return split_block(out, start, stream, flags);
    }
    let header = frame::header(kind::HEADERS, flags | flag::END_HEADERS, stream, len);
    out[start..][..HEADER_BYTES].copy_from_slice(&header);
}

/// Rewrites a block that is too long for one frame as HEADERS and CONTINUATION frames.
#[cold]
fn split_block(out: &mut Vec<u8>, start: usize, stream: u32, first_flags: u8) {
    let block = out.split_off(start);
    let mut payloads = block[HEADER_BYTES..].chunks(MAX_PAYLOAD);
    let (mut kind, mut flags) = (kind::HEADERS, first_flags);
    while let Some(payload) = payloads.next() {
        if payloads.len() == 0 {
            flags |= flag::END_HEADERS;
        }
        Frame { kind, flags, stream, payload }.write(out);
        (kind, flags) = (kind::CONTINUATION, 0);
    }
}
