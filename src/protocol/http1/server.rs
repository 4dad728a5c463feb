//! Answers all the requests that a connection has received, in order, into one buffer.

use std::net::IpAddr;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{
    CONTINUE, Framed, Framer, Persistence, ResponseWriter,
    head::{peek_path, peek_paths},
};
use crate::{
    http::{Body, Handler, Peer, Response},
    link::{Method, Moment},
    protocol::{BATCH_BYTES, Batch, Next, Server},
    system::memory::Prefetch,
};

/// How many pipelined requests have their links prefetched together.
const LOOKAHEAD: usize = 16;
/// A shared body up to this size is copied to the output with its head.
const MAX_COPIED_BYTES: usize = BATCH_BYTES / 2;

/// The state of one connection.
pub struct Connection<Pending> {
    pub peer: Peer,
    framer: Framer,
    /// Responses must be sent in order, so only the first unanswered request can be waiting.
    pub pending: Pending,
    /// The body of the batch's last response, which the caller takes and sends after the output.
    pub large_body: Option<Bytes>,
}

impl<Pending: Default> Connection<Pending> {
    pub fn new(address: IpAddr) -> Self {
        let peer = address.into();
        Self { peer, framer: Framer::default(), pending: Pending::default(), large_body: None }
    }
}

impl Server {
    /// Appends to `out` the responses to the whole requests at the start of `input`.
    #[inline(always)]
    pub fn respond_http1<H: Handler>(
        &mut self,
        handler: &mut H,
        connection: &mut Connection<H::Pending>,
        input: &[u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Batch {
        let peer = connection.peer;
        let mut batch = Batch { consumed: 0, answers: 0, next: Next::Read, ends_turn: false };
        while batch.consumed < input.len() && batch.next == Next::Read {
            if out.len() >= BATCH_BYTES || batch.ends_turn {
                return Batch { next: Next::Answer, ..batch };
            }
            let unread = &input[batch.consumed..];
            // Prefetch now, so that the link is loaded from memory while the headers are parsed.
            if batch.answers == 0
                && let Some(path) = peek_path(unread)
            {
                handler.prefetch(path, Prefetch::Record);
            }
            let (response, persistence, mut head_only) =
                match connection.framer.next(unread, &self.limits, &mut self.chunks) {
                    Ok(Framed::Whole { request, persistence, len }) => {
                        if len < unread.len() && batch.answers.is_multiple_of(LOOKAHEAD as u64) {
                            prefetch_pipelined(handler, &unread[len..]);
                        }
                        let persistence =
                            if handler.is_draining() { Persistence::Close } else { persistence };
                        let Some(response) =
                            handler.respond(&request, peer, &mut connection.pending)
                        else {
                            let ends_turn = handler.has_used_its_turn();
                            return Batch { next: Next::Answer, ends_turn, ..batch };
                        };
                        connection.pending = H::Pending::default();
                        batch.consumed += len;
                        (response, persistence, request.method == Method::Head)
                    }
                    Ok(Framed::Partial) => break,
                    Ok(Framed::WantsContinue) => {
                        out.extend_from_slice(CONTINUE);
                        break;
                    }
                    // The start of the next request cannot be found, so the connection has to end.
                    Err(error) => (
                        handler.reject(error, peer),
                        Persistence::Close,
                        unread.starts_with(b"HEAD "),
                    ),
                };
            if let Response::Content { body: Body::Shared(body), .. } = response
                && body.len() > MAX_COPIED_BYTES
                && !head_only
            {
                (connection.large_body, head_only) = (Some(body.clone()), true);
                batch.next = Next::Answer;
            }
            ResponseWriter { out, date_line: self.date.at(now), persistence, head_only }
                .write(response);
            batch.answers += 1;
            batch.ends_turn = handler.has_used_its_turn();
            if persistence == Persistence::Close {
                batch.next = Next::Close;
            }
        }
        batch
    }
}

fn prefetch_pipelined(handler: &mut impl Handler, requests: &[u8]) {
    let paths: SmallVec<[_; LOOKAHEAD]> = peek_paths(requests).take(LOOKAHEAD).collect();
    for what in [Prefetch::Slot, Prefetch::Record] {
        paths.iter().for_each(|path| handler.prefetch(path, what));
    }
}
