//! A request's stream, from its first byte until the client has acknowledged the response.

use std::time::Instant;

use bytes::Bytes;
use quinn_proto::StreamId;

use super::request::RequestReader;
use crate::protocol::fields::StoredRequest;

/// quinn may keep this much for a stream whose bytes arrive out of order, and does not tell.
const REORDERING_BYTES: usize = 32 << 10;

pub struct Stream<Pending> {
    pub id: StreamId,
    /// When the request began to arrive or, once it is answered, when the response began.
    pub since: Instant,
    pub state: State<Pending>,
}

pub enum State<Pending> {
    Receiving(Box<RequestReader>),
    /// The request can be passed to the handler.
    Ready(Box<StoredRequest<Pending>>),
    /// The handler has said that the request must wait.
    Waiting(Box<StoredRequest<Pending>>),
    /// The request came as early data, and must wait for the end of the handshake.
    Early(Box<StoredRequest<Pending>>),
    Sending(Frames),
    Closed,
}

/// A response. QUIC keeps the bytes that it has taken until they are acknowledged.
pub struct Frames {
    /// What was made for this response, and then any body that it shares with others.
    pub unsent: [Bytes; 2],
    pub copied_bytes: usize,
    pub shared_bytes: usize,
}

impl Frames {
    pub fn is_written(&self) -> bool {
        self.unsent.iter().all(Bytes::is_empty)
    }
}

impl<Pending> Stream<Pending> {
    /// Leaves the stream closed, unless the caller gives it another state.
    pub fn take_state(&mut self) -> State<Pending> {
        std::mem::replace(&mut self.state, State::Closed)
    }

    /// Whether the request timeout is running for this stream.
    pub fn is_timed(&self, has_own_timeout: impl Fn(&Pending) -> bool) -> bool {
        match &self.state {
            State::Waiting(request) => !has_own_timeout(&request.pending),
            // It is held up only by other streams, which are timed.
            State::Ready(_) | State::Closed => false,
            State::Receiving(_) | State::Early(_) | State::Sending(_) => true,
        }
    }

    pub fn copied_bytes(&self) -> usize {
        if let State::Sending(frames) = &self.state { frames.copied_bytes } else { 0 }
    }

    pub fn held_bytes(&self) -> usize {
        match &self.state {
            State::Receiving(reader) => reader.held_bytes() + REORDERING_BYTES,
            State::Ready(request) | State::Waiting(request) | State::Early(request) => {
                request.held_bytes()
            }
            State::Sending(_) | State::Closed => self.copied_bytes(),
        }
    }
}
