//! Passes requests to the handler, and sends its responses as far as the windows allow.

use std::{mem, time::Duration};

use super::{
    connection::Connection,
    server::Input,
    stream::{State, Stream},
};
use crate::{
    http::{Body, Handler, Limits, Request, RequestError, Response},
    link::Method,
    protocol::{
        MAX_UNSENT_BYTES,
        fields::{Head, StoredRequest},
    },
};

/// Everything that one call of `Server::respond_http2` works with.
pub struct Round<'a, H: Handler> {
    pub handler: &'a mut H,
    pub connection: &'a mut Connection<H::Pending>,
    pub input: Input<'a>,
    pub limits: &'a Limits,
    pub date: &'a [u8],
    pub out: &'a mut Vec<u8>,
    pub answers: u64,
    /// How much the connection's responses have left to send of the bodies that they have copied.
    pub copied_bytes: usize,
    /// The size of the heads that have been decoded.
    pub head_bytes: usize,
}

/// A few bytes can repeat a large head from the table of fields, so decoding counts as work too.
const HEAD_BYTES_IN_TURN: usize = 512 << 10;

/// What a stream is to be answered for.
enum Cause<'a, Pending> {
    Request(&'a Request<'a>, &'a mut Pending),
    Error(RequestError, Option<Method>),
}

impl<H: Handler> Round<'_, H> {
    #[inline(always)]
    pub fn ends_turn(&self) -> bool {
        self.handler.has_used_its_turn() || self.head_bytes >= HEAD_BYTES_IN_TURN
    }

    /// Takes a new stream, whose head is valid.
    #[inline(always)]
    pub fn accept(&mut self, mut stream: Stream<H::Pending>, head: &Head) {
        let mut pending = H::Pending::default();
        if !stream.is_request_complete {
            if head.expects_continue {
                self.connection.sender.write_continue(self.out, stream.id);
            }
            stream.state = State::Receiving(StoredRequest::new(head.clone(), Vec::new(), pending));
        } else if self.copied_bytes >= MAX_UNSENT_BYTES {
            stream.state = State::Ready(StoredRequest::new(head.clone(), Vec::new(), pending));
        } else if !self.answer(&mut stream, Cause::Request(&head.request(&[]), &mut pending)) {
            stream.state = State::Waiting(StoredRequest::new(head.clone(), Vec::new(), pending));
        }
        self.connection.keep(stream);
    }

    /// Answers with an error page, whether or not the whole request has arrived.
    pub fn reject(
        &mut self,
        mut stream: Stream<H::Pending>,
        error: RequestError,
        method: Option<Method>,
    ) {
        self.answer(&mut stream, Cause::Error(error, method));
        self.connection.keep(stream);
    }

    /// Moves each stored stream on as far as it can go. Returns true if one could go further once
    /// the output has been written.
    pub fn advance_streams(&mut self, waits: &mut Vec<Duration>) -> bool {
        let mut streams = mem::take(&mut self.connection.streams);
        let mut bytes_ahead = 0;
        streams.retain_mut(|stream| {
            match stream.take_state() {
                State::Ready(mut stored)
                    if self.copied_bytes < MAX_UNSENT_BYTES && !self.ends_turn() =>
                {
                    let StoredRequest { head, body, pending } = &mut *stored;
                    let waited = self.input.now.since(stream.since);
                    if self.answer(stream, Cause::Request(&head.request(body), pending)) {
                        waits.push(waited)
                    } else {
                        stream.state = State::Waiting(stored)
                    }
                }
                State::Sending { body, sent } => {
                    if bytes_ahead >= MAX_UNSENT_BYTES {
                        stream.since = self.input.now;
                    }
                    bytes_ahead += body.len();
                    let unsent = send_body(self.connection, self.out, stream, &body[sent..]);
                    stream.state = match unsent.len() {
                        0 => stream.after_response(),
                        len => State::Sending { sent: body.len() - len, body },
                    };
                }
                unchanged => stream.state = unchanged,
            }
            !stream.is_closed()
        });
        let has_room = streams.iter().map(Stream::copied_bytes).sum::<usize>() < MAX_UNSENT_BYTES;
        let can_go_further = streams.iter().any(|stream| match stream.state {
            State::Ready(_) => has_room,
            State::Sending { .. } => self.connection.sender.window_of(stream) > 0,
            _ => false,
        });
        // An idle connection keeps no memory for streams.
        self.connection.streams = if streams.is_empty() { Vec::new() } else { streams };
        can_go_further
    }

    /// Returns false if the request has to wait. Otherwise the stream is in its next state.
    #[inline(always)]
    fn answer(&mut self, stream: &mut Stream<H::Pending>, cause: Cause<H::Pending>) -> bool {
        let (response, method) = match cause {
            Cause::Request(request, pending) => {
                (self.handler.respond(request, self.input.peer, pending), Some(request.method))
            }
            Cause::Error(error, method) => {
                (Some(self.handler.reject(error, self.input.peer)), method)
            }
        };
        let Some(response) = response else { return false };
        let body = match response {
            Response::Content { body, .. } if method != Some(Method::Head) => Some(body),
            _ => None,
        };
        let bytes: &[u8] = body.map_or(&[], |it| it);
        self.answers += 1;
        self.connection.allowance.count_answer();
        self.connection.sender.write_head(
            self.out,
            stream.id,
            response,
            self.date,
            bytes.is_empty(),
        );
        stream.state = match send_body(self.connection, self.out, stream, bytes) {
            [] => stream.after_response(),
            unsent => {
                stream.since = self.input.now;
                if let Some(shared @ Body::Shared(_)) = body {
                    State::Sending { body: shared.clone(), sent: bytes.len() - unsent.len() }
                } else {
                    self.copied_bytes += unsent.len();
                    State::Sending { body: Body::Owned(unsent.into()), sent: 0 }
                }
            }
        };
        true
    }
}

/// Returns the part of `body` that could not be sent.
#[inline(always)]
fn send_body<'b, P>(
    connection: &mut Connection<P>,
    out: &mut Vec<u8>,
    stream: &mut Stream<P>,
    mut body: &'b [u8],
) -> &'b [u8] {
    while !body.is_empty()
        && let Some(len) = connection.sender.write_data(out, stream, body)
    {
        connection.allowance.count_data_frame();
        body = &body[len..];
    }
    body
}
