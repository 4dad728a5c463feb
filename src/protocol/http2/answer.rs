//! Passes requests to the handler, and sends its responses as far as the windows allow.

use std::{mem, time::Duration};

use super::{
    connection::Connection,
    server::Input,
    stream::{State, StoredRequest, Stream},
};
use crate::{
    http::{Handler, Limits, Request, RequestError, Response},
    link::Method,
    protocol::{MAX_UNSENT_BYTES, fields::Head},
};

/// Everything that one call of [`Server::respond`](super::Server::respond) works with.
pub struct Round<'a, H: Handler> {
    pub handler: &'a mut H,
    pub connection: &'a mut Connection<H::Pending>,
    pub input: Input<'a>,
    pub limits: &'a Limits,
    pub date: &'a [u8],
    pub out: &'a mut Vec<u8>,
    pub answers: u64,
    /// How much of their bodies the connection's responses have left to send.
    pub unsent_bytes: usize,
}

/// What a stream is to be answered for.
enum Cause<'a, Pending> {
    Request(&'a Request<'a>, &'a mut Pending),
    Error(RequestError, Option<Method>),
}

impl<H: Handler> Round<'_, H> {
    /// Takes a new stream, whose head is valid.
    #[inline(always)]
    pub fn accept(&mut self, mut stream: Stream<H::Pending>, head: &Head) {
        let mut pending = H::Pending::default();
        if !stream.is_request_complete {
            if head.expects_continue {
                self.connection.sender.write_continue(self.out, stream.id);
            }
            stream.state = State::Receiving(StoredRequest::new(head, pending));
        } else if self.unsent_bytes >= MAX_UNSENT_BYTES {
            stream.state = State::Ready(StoredRequest::new(head, pending));
        } else if !self.answer(&mut stream, Cause::Request(&head.request(&[]), &mut pending)) {
            stream.state = State::Waiting(StoredRequest::new(head, pending));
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
        streams.retain_mut(|stream| {
            match stream.take_state() {
                State::Ready(mut stored) if self.unsent_bytes < MAX_UNSENT_BYTES => {
                    let StoredRequest { head, body, pending } = &mut *stored;
                    let waited = self.input.now.since(stream.since);
                    match self.answer(stream, Cause::Request(&head.request(body), pending)) {
                        true => waits.push(waited),
                        false => stream.state = State::Waiting(stored),
                    }
                }
                State::Sending { body, sent } => {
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
        let has_room = streams.iter().map(Stream::unsent_bytes).sum::<usize>() < MAX_UNSENT_BYTES;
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
            Response::Content { body, .. } if method != Some(Method::Head) => body,
            _ => &[],
        };
        self.answers += 1;
        self.connection.allowance.count_answer();
        self.connection.sender.write_head(
            self.out,
            stream.id,
            response,
            self.date,
            body.is_empty(),
        );
        stream.state = match send_body(self.connection, self.out, stream, body) {
            [] => stream.after_response(),
            unsent => {
                self.unsent_bytes += unsent.len();
                stream.since = self.input.now;
                State::Sending { body: unsent.to_vec(), sent: 0 }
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
