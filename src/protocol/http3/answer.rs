//! Passes requests to the handler, and gives its responses to QUIC as far as the windows allow.

use std::mem;

use bytes::Bytes;
use quinn_proto::StreamId;

use super::{
    connection::Connection,
    frame::{self, ErrorCode, kind},
    qpack::Qpack,
    server::Input,
    stream::{Frames, State, Stream},
};
use crate::{
    http::{Body, Handler, RequestError, Response},
    link::Method,
    protocol::{
        MAX_UNSENT_BYTES, Server,
        fields::{self, StoredRequest},
    },
};

/// Everything that one call of [`Server::respond_http3`] works with.
pub struct Round<'a, H: Handler> {
    pub handler: &'a mut H,
    pub connection: &'a mut Connection<H::Pending>,
    pub input: Input<'a>,
    pub server: &'a mut Server,
}

impl<H: Handler> Round<'_, H> {
    /// Moves each stream on as far as it can go.
    pub fn advance_streams(&mut self) {
        let mut copied: usize = self.connection.streams.iter().map(Stream::copied_bytes).sum();
        let mut bytes_ahead = 0;
        for at in 0..self.connection.streams.len() {
            match self.connection.streams[at].take_state() {
                State::Ready(request)
                    if copied < MAX_UNSENT_BYTES && !self.handler.has_used_its_turn() =>
                {
                    self.answer(at, request);
                    copied += self.connection.streams[at].copied_bytes();
                }
                unchanged => self.connection.streams[at].state = unchanged,
            }
            let stream = &mut self.connection.streams[at];
            if let State::Sending(frames) = &stream.state {
                if bytes_ahead >= MAX_UNSENT_BYTES {
                    stream.since = self.input.now;
                }
                bytes_ahead += frames.copied_bytes + frames.shared_bytes;
            }
        }
        // Short responses are given the connection's window before the downloads can fill it.
        for is_download in [false, true] {
            (0..self.connection.streams.len()).for_each(|at| self.send(at, is_download));
        }
    }

    fn answer(&mut self, at: usize, mut request: Box<StoredRequest<H::Pending>>) {
        let StoredRequest { head, body, pending } = &mut *request;
        match self.handler.respond(&head.request(body), self.connection.peer, pending) {
            Some(response) => {
                let frames =
                    encode(response, head.method, self.server.date.value_at(self.input.wall_time));
                self.start_response(at, frames);
                if self.connection.peer.is_early {
                    self.connection.answered_early.push(*request);
                }
            }
            None if self.connection.peer.is_early => {
                self.connection.streams[at].state = State::Early(request)
            }
            None => self.connection.streams[at].state = State::Waiting(request),
        }
    }

    /// Answers with an error page. The rest of the request is discarded as it arrives. Asking the
    /// client to stop at once would hang Chromium, which then waits for ever to finish its write.
    pub fn reject(&mut self, at: usize, error: RequestError, method: Option<Method>) {
        let response = self.handler.reject(error, self.connection.peer);
        let frames = encode(response, method, self.server.date.value_at(self.input.wall_time));
        self.start_response(at, frames);
    }

    /// If the client's window has no room for all of it, the stream is reset.
    pub fn send_continue(&mut self, id: StreamId) {
        let (mut block, mut frame) = (Qpack::BLOCK_START.to_vec(), Vec::new());
        fields::write_status::<Qpack>(&mut block, 100);
        frame::write(&mut frame, kind::HEADERS, &block);
        if self.connection.quic.send_stream(id).write(&frame).is_ok_and(|len| len < frame.len()) {
            self.connection.reset(id, ErrorCode::RequestRejected);
        }
    }

    fn start_response(&mut self, at: usize, frames: Frames) {
        let stream = &mut self.connection.streams[at];
        self.server.waits.push(self.input.now - mem::replace(&mut stream.since, self.input.now));
        if frames.shared_bytes > 0 {
            // Downloads are sent one after the other, and after every other response.
            let priority = i32::try_from(stream.id.index()).map_or(i32::MIN, |it| -1 - it);
            _ = self.connection.quic.send_stream(stream.id).set_priority(priority);
        }
        stream.state = State::Sending(frames);
        self.connection.allowance.count_answer();
    }

    /// A write fails if the windows are full, or if the client has cancelled. An event follows both.
    fn send(&mut self, at: usize, is_download: bool) {
        let Stream { id, state, .. } = &mut self.connection.streams[at];
        if let State::Sending(frames) = state
            && is_download == (frames.shared_bytes > 0)
            && !frames.is_written()
        {
            let mut stream = self.connection.quic.send_stream(*id);
            _ = stream.write_chunks(&mut frames.unsent);
            if frames.is_written() {
                _ = stream.finish();
            }
        }
    }
}

fn encode(response: Response, method: Option<Method>, date: &[u8]) -> Frames {
    let (mut block, mut frames) = (Vec::with_capacity(256), Vec::with_capacity(256));
    block.extend(Qpack::BLOCK_START);
    fields::write_response::<Qpack>(&mut block, response, date);
    frame::write(&mut frames, kind::HEADERS, &block);
    let mut shared = Bytes::new();
    if let Response::Content { body, .. } = response
        && !body.is_empty()
        && method != Some(Method::Head)
    {
        frame::write_number(&mut frames, kind::DATA);
        frame::write_number(&mut frames, body.len() as u64);
        match body {
            Body::Owned(body) => frames.extend_from_slice(body),
            Body::Shared(body) => shared = body.clone(),
        }
    }
    Frames {
        copied_bytes: frames.len(),
        shared_bytes: shared.len(),
        unsent: [frames.into(), shared],
    }
}
