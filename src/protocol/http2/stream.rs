//! A stream that could not be finished in the round in which it was opened.

use crate::{http::Body, link::Moment, protocol::fields::StoredRequest};

pub struct Stream<Pending> {
    pub id: u32,
    /// When the request began to arrive or, once it is answered, when the response began.
    pub since: Moment,
    /// The stream's send window, less the initial size of every window. A client can then change
    /// the initial size without each stream having to be updated.
    pub credit: i64,
    /// The client has sent END_STREAM.
    pub is_request_complete: bool,
    pub state: State<Pending>,
}

pub enum State<Pending> {
    /// The request's body is still arriving.
    Receiving(Box<StoredRequest<Pending>>),
    /// The handler has said that the request must wait.
    Waiting(Box<StoredRequest<Pending>>),
    /// The request can be passed to the handler.
    Ready(Box<StoredRequest<Pending>>),
    /// `body[sent..]` of the response is waiting for a window, or for room in the output.
    Sending {
        body: Body,
        sent: usize,
    },
    /// The request was rejected before all of it had arrived, and the response has been sent.
    Discarding {
        bytes: usize,
    },
    Closed,
}

impl<Pending> Stream<Pending> {
    pub fn new(id: u32, is_request_complete: bool, now: Moment) -> Self {
        Self { id, since: now, credit: 0, is_request_complete, state: State::Closed }
    }

    /// Leaves the stream closed, unless the caller gives it another state.
    pub fn take_state(&mut self) -> State<Pending> {
        std::mem::replace(&mut self.state, State::Closed)
    }

    /// The state that follows the last byte of the response.
    pub fn after_response(&self) -> State<Pending> {
        if self.is_request_complete { State::Closed } else { State::Discarding { bytes: 0 } }
    }

    pub fn make_ready(&mut self) {
        self.state = match self.take_state() {
            State::Receiving(request) | State::Waiting(request) => State::Ready(request),
            other => other,
        };
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether the request timeout is running for this stream.
    pub fn is_timed(&self, has_own_timeout: impl Fn(&Pending) -> bool) -> bool {
        match &self.state {
            State::Waiting(request) => !has_own_timeout(&request.pending),
            // It is held up only by other streams, which are timed.
            State::Ready(_) => false,
            _ => true,
        }
    }

    pub fn copied_bytes(&self) -> usize {
        match &self.state {
            State::Sending { body: Body::Owned(body), sent } => body.len() - sent,
            _ => 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        match &self.state {
            State::Receiving(request) | State::Waiting(request) | State::Ready(request) => {
                request.held_bytes()
            }
            State::Sending { body: Body::Owned(body), .. } => body.len(),
            State::Sending { .. } | State::Discarding { .. } | State::Closed => 0,
        }
    }
}
