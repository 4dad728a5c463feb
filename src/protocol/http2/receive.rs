//! What each kind of frame from a client does (RFC 9113, sections 5 and 6).
//!
//! An `Err` ends the connection at once, with that code.

use std::borrow::Cow;

use super::{
    answer::Round,
    connection::{DRAIN_PING, MAX_STREAMS, Phase},
    frame::{self, ErrorCode, Frame, MAX_31_BITS, MAX_PAYLOAD, PREFACE, flag, kind, setting},
    stream::{State, Stream},
};
use crate::{
    http::{Handler, RequestError},
    metrics::CloseReason,
    protocol::{
        BATCH_BYTES, MAX_DISCARDED_BYTES,
        allowance::{Exceeded, Overhead},
        fields::{HeadError, HeadReader},
    },
};

/// How many CONTINUATION frames may follow one HEADERS frame.
const MAX_CONTINUATIONS: usize = 64;

type Outcome<T = ()> = Result<T, ErrorCode>;

impl<H: Handler> Round<'_, H> {
    /// Takes whole frames off `bytes`. Returns true if it stopped only because the output is full or
    /// the turn has ended.
    pub fn receive(&mut self, bytes: &mut &[u8], reader: &mut HeadReader) -> Outcome<bool> {
        if self.connection.phase == Phase::AwaitingPreface {
            match bytes.strip_prefix(PREFACE) {
                Some(frames) => (*bytes, self.connection.phase) = (frames, Phase::AwaitingSettings),
                None if PREFACE.starts_with(bytes) => return Ok(false),
                None => return Err(ErrorCode::Protocol),
            }
        }
        while self.out.len() < BATCH_BYTES && !self.ends_turn() {
            let mut rest = *bytes;
            let Some(frame) = Frame::take(&mut rest)? else { return Ok(false) };
            self.check_stream_id(frame)?;
            if frame.kind == kind::HEADERS {
                let Some(block) = self.take_block(frame, &mut rest)? else { return Ok(false) };
                self.headers(frame, block, reader)?;
            } else {
                self.other_frame(frame)?;
            }
            *bytes = rest;
        }
        Ok(!bytes.is_empty())
    }

    #[inline(always)]
    fn check_stream_id(&self, Frame { kind, flags, stream, .. }: Frame) -> Outcome {
        let is_clients = stream % 2 == 1;
        let has_been_opened = is_clients && stream <= self.connection.newest_stream;
        let is_allowed = match kind {
            _ if self.connection.phase == Phase::AwaitingSettings => {
                kind == kind::SETTINGS && flags & flag::ACK == 0 && stream == 0
            }
            kind::HEADERS => is_clients,
            kind::DATA | kind::RST_STREAM | kind::CONTINUATION => has_been_opened,
            kind::WINDOW_UPDATE => has_been_opened || stream == 0,
            kind::SETTINGS | kind::PING | kind::GOAWAY => stream == 0,
            kind::PRIORITY => stream != 0,
            kind::PUSH_PROMISE => false,
            _ => true,
        };
        if is_allowed { Ok(()) } else { Err(ErrorCode::Protocol) }
    }

    /// Takes off `rest` the CONTINUATION frames that belong to `first`. Returns `None` until the
    /// last of them has arrived.
    #[inline(always)]
    fn take_block<'b>(&self, first: Frame<'b>, rest: &mut &'b [u8]) -> Outcome<Option<Block<'b>>> {
        let mut start = first.unpadded()?;
        if first.has(flag::PRIORITY) {
            start = first.skip_priority(start)?;
        }
        let (mut last, mut len, mut continuations) = (first, start.len(), Vec::new());
        while !last.has(flag::END_HEADERS) && len <= self.limits.head_bytes {
            let Some(next) = Frame::take(rest)? else { return Ok(None) };
            if (next.kind, next.stream) != (kind::CONTINUATION, first.stream) {
                return Err(ErrorCode::Protocol);
            }
            if continuations.len() == MAX_CONTINUATIONS {
                return Err(ErrorCode::EnhanceYourCalm);
            }
            continuations.push(next.payload);
            (last, len) = (next, len + next.payload.len());
        }
        Ok(Some(if len > self.limits.head_bytes {
            Err(HeadError::Oversized)
        } else if continuations.is_empty() {
            Ok(start.into())
        } else {
            Ok([start, &continuations.concat()].concat().into())
        }))
    }

    #[inline(always)]
    fn headers(&mut self, frame: Frame, block: Block, reader: &mut HeadReader) -> Outcome {
        let id = frame.stream;
        if id <= self.connection.newest_stream {
            return self.trailers(frame, block, reader);
        }
        self.connection.newest_stream = id;
        if let Phase::Closing { .. } = self.connection.phase {
            return self.spend(Overhead::Reset);
        }
        let is_over_limit = self.connection.streams.len() >= MAX_STREAMS;
        let stream = Stream::new(id, frame.has(flag::END_STREAM), self.input.now);
        reader.head.method = None;
        let read = block.and_then(|it| reader.read(&mut self.connection.decoder, &it, self.limits));
        let head = &reader.head;
        self.head_bytes += head.held_bytes();
        match read {
            Err(HeadError::Undecodable) => return Err(ErrorCode::Compression),
            Err(HeadError::Oversized) => {
                self.reject(stream, RequestError::HeadTooLarge, head.method);
                self.stop_decoding();
            }
            _ if is_over_limit && self.connection.knows_settings => {
                return Err(ErrorCode::Protocol);
            }
            _ if is_over_limit => return self.reset(id, ErrorCode::RefusedStream),
            Err(HeadError::Malformed) => return self.reset_malformed(id),
            Err(HeadError::Rejected(error)) => self.reject(stream, error, head.method),
            Ok(()) if stream.is_request_complete && head.content_length > Some(0) => {
                return self.reset_malformed(id);
            }
            Ok(()) if !head.authority().is_empty() && !(self.input.serves)(head.authority()) => {
                self.reject(stream, RequestError::Misdirected, head.method)
            }
            Ok(()) => self.accept(stream, head),
        }
        Ok(())
    }

    fn trailers(&mut self, frame: Frame, block: Block, reader: &mut HeadReader) -> Outcome {
        let (id, connection) = (frame.stream, &mut *self.connection);
        // A closing connection has skipped some blocks, so its table may be out of date.
        let read = match connection.phase {
            Phase::Closing { .. } => Ok(()),
            _ => {
                block.and_then(|it| reader.read_trailers(&mut connection.decoder, &it, self.limits))
            }
        };
        match read {
            Err(HeadError::Undecodable) => return Err(ErrorCode::Compression),
            Err(HeadError::Oversized) => self.stop_decoding(),
            _ => {}
        }
        match self.connection.stream(id).map(|stream| stream.is_request_complete) {
            Some(false) if read.is_ok() && frame.has(flag::END_STREAM) => self.end_request(id),
            Some(false) => self.reset_malformed(id),
            None if self.connection.ignores(id) => self.spend(Overhead::Empty),
            Some(true) | None => Err(ErrorCode::StreamClosed),
        }
    }

    /// After an oversized block no other can be decoded, but the open streams can still finish.
    fn stop_decoding(&mut self) {
        self.connection.go_away(ErrorCode::EnhanceYourCalm, Some(CloseReason::Http2), self.out);
    }

    #[inline(never)]
    fn other_frame(&mut self, frame: Frame) -> Outcome {
        match frame.kind {
            kind::DATA => self.data(frame),
            kind::SETTINGS => self.settings(frame),
            kind::PING => self.ping(frame),
            kind::WINDOW_UPDATE => self.window_update(frame),
            kind::RST_STREAM => {
                frame.fixed_payload::<4>()?;
                self.connection.remove(frame.stream);
                self.spend(Overhead::Reset)
            }
            kind::PRIORITY => {
                frame.skip_priority(&frame.fixed_payload::<5>()?)?;
                self.spend(Overhead::Empty)
            }
            // The rest of an oversized block is the only CONTINUATION that can come on its own.
            kind::CONTINUATION if !matches!(self.connection.phase, Phase::Closing { .. }) => {
                Err(ErrorCode::Protocol)
            }
            // A client that sends GOAWAY closes the connection itself. Unknown kinds are ignored.
            _ => self.spend(Overhead::Empty),
        }
    }

    /// The receive windows are opened again at once. The limit on a body is what bounds the memory.
    fn data(&mut self, frame: Frame) -> Outcome {
        let (id, data, is_last) = (frame.stream, frame.unpadded()?, frame.has(flag::END_STREAM));
        if !frame.payload.is_empty() {
            frame::write_window_update(self.out, 0, frame.payload.len());
        }
        let Some(stream) = self.connection.stream(id).filter(|it| !it.is_request_complete) else {
            return if self.connection.ignores(id) {
                self.spend(Overhead::Empty)
            } else {
                self.reset(id, ErrorCode::StreamClosed)
            };
        };
        let is_useful = match &mut stream.state {
            State::Receiving(request)
                if request.body.len() + data.len() > self.limits.body_bytes =>
            {
                let method = request.head.method;
                if let Some(stream) = self.connection.remove(id) {
                    self.reject(stream, RequestError::BodyTooLarge, method);
                }
                true
            }
            State::Receiving(request) => {
                request.body.extend_from_slice(data);
                !data.is_empty()
            }
            State::Discarding { bytes } if *bytes >= MAX_DISCARDED_BYTES => {
                return self.reset(id, ErrorCode::NoError);
            }
            State::Discarding { bytes } => {
                // A small frame costs as much work as a large one.
                *bytes += data.len().max(1 << 10);
                !data.is_empty()
            }
            _ => false,
        };
        if is_last {
            return self.end_request(id);
        }
        if !frame.payload.is_empty() {
            frame::write_window_update(self.out, id, frame.payload.len());
        }
        if is_useful { Ok(()) } else { self.spend(Overhead::Empty) }
    }

    fn end_request(&mut self, id: u32) -> Outcome {
        let Some(stream) = self.connection.stream(id) else { return Ok(()) };
        if let State::Receiving(request) = &stream.state
            && request.head.content_length.is_some_and(|len| len != request.body.len())
        {
            return self.reset_malformed(id);
        }
        stream.is_request_complete = true;
        match stream.state {
            State::Discarding { .. } => _ = self.connection.remove(id),
            _ => stream.make_ready(),
        }
        Ok(())
    }

    fn settings(&mut self, frame: Frame) -> Outcome {
        self.spend(Overhead::Settings)?;
        let connection = &mut *self.connection;
        if frame.has(flag::ACK) {
            connection.knows_settings = true;
            return frame.fixed_payload::<0>().map(drop);
        }
        let (settings, []) = frame.payload.as_chunks::<6>() else {
            return Err(ErrorCode::FrameSize);
        };
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
                (setting::HEADER_TABLE_SIZE, _) => connection.sender.owes_table_size = true,
                (setting::ENABLE_PUSH, 2..) => return Err(ErrorCode::Protocol),
                (setting::INITIAL_WINDOW_SIZE, size) => {
                    connection.sender.initial_stream_window = checked_window(size.into())?
                }
                (setting::MAX_FRAME_SIZE, size)
                    if !(MAX_PAYLOAD as u32..1 << 24).contains(&size) =>
                {
                    return Err(ErrorCode::Protocol);
                }
                _ => {}
            }
        }
        for stream in &connection.streams {
            checked_window(connection.sender.initial_stream_window + stream.credit)?;
        }
        Frame { flags: flag::ACK, payload: &[], ..frame }.write(self.out);
        if connection.phase == Phase::AwaitingSettings {
            connection.phase = Phase::Open;
        }
        Ok(())
    }

    fn ping(&mut self, frame: Frame) -> Outcome {
        self.spend(Overhead::Ping)?;
        let payload = frame.fixed_payload::<8>()?;
        if !frame.has(flag::ACK) {
            Frame { flags: flag::ACK, ..frame }.write(self.out);
        } else if self.connection.phase == Phase::Draining && payload == DRAIN_PING {
            self.connection.say_goodbye(self.out);
        }
        Ok(())
    }

    fn window_update(&mut self, frame: Frame) -> Outcome {
        self.spend(Overhead::Empty)?;
        let increment = i64::from(frame::read_31_bits(frame.fixed_payload()?));
        let sender = &mut self.connection.sender;
        if increment == 0 {
            return Err(ErrorCode::Protocol);
        }
        if frame.stream == 0 {
            sender.window = checked_window(sender.window + increment)?;
        }
        let initial = sender.initial_stream_window;
        let Some(stream) = self.connection.stream(frame.stream) else { return Ok(()) };
        stream.credit += increment;
        match checked_window(initial + stream.credit) {
            Ok(_) => Ok(()),
            Err(code) => self.reset(frame.stream, code),
        }
    }

    /// The stream gets no response, but it is counted as a bad request.
    fn reset_malformed(&mut self, id: u32) -> Outcome {
        self.handler.reject(RequestError::Malformed, self.input.peer);
        self.answers += 1;
        self.reset(id, ErrorCode::Protocol)
    }

    fn reset(&mut self, id: u32, code: ErrorCode) -> Outcome {
        self.connection.reset(id, code, self.out);
        self.spend(Overhead::Reset)
    }

    fn spend(&mut self, overhead: Overhead) -> Outcome {
        self.connection.allowance.spend(overhead).map_err(|Exceeded| ErrorCode::EnhanceYourCalm)
    }
}

/// A whole header block, unless it was too long to collect.
type Block<'a> = Result<Cow<'a, [u8]>, HeadError>;

fn checked_window(size: i64) -> Outcome<i64> {
    if size > MAX_31_BITS.into() { Err(ErrorCode::FlowControl) } else { Ok(size) }
}
