//! What is remembered about one connection between rounds.

use std::{
    task::Poll,
    time::{Duration, Instant},
};

use bytes::Bytes;
use quinn_proto::{ConnectionError, ConnectionEvent, Dir, StreamId, crypto::rustls::HandshakeData};

use super::{
    control::{self, OneWayReaders},
    frame::ErrorCode,
    stream::{State, Stream},
};
use crate::{
    http::{Limits, Peer},
    metrics::CloseReason,
    protocol::{allowance::Allowance, fields::StoredRequest},
};

/// After a GOAWAY, requests that were already on their way are accepted for this long.
const GOAWAY_GRACE: Duration = Duration::from_millis(500);

pub struct Connection<Pending> {
    /// The caller sends what this has to transmit.
    pub quic: quinn_proto::Connection,
    /// It keeps the first address, which the handshake proves. A later one may be forged, so it must
    /// not count for rate limits or for `--trusted-proxy`.
    pub(super) peer: Peer,
    pub(super) server_name: Option<String>,
    pub(super) streams: Vec<Stream<Pending>>,
    /// The requests that have been answered, though the handshake is not complete.
    pub(super) answered_early: Vec<StoredRequest<Pending>>,
    pub(super) one_way: OneWayReaders,
    pub(super) allowance: Allowance,
    /// When the connection began, or last had a request open.
    pub(super) last_busy: Instant,
    pub(super) last_heard: Instant,
    /// The stream after the last one that was accepted.
    pub(super) next_request: u64,
    /// Once a GOAWAY has been sent: until when new requests are accepted, and why it was sent.
    pub(super) going_away: Option<(Instant, Option<CloseReason>)>,
    pub(super) deadline: Instant,
    pub(super) control_stream: Option<StreamId>,
    control_unsent: Vec<u8>,
    /// Set once hopd has decided to close the connection.
    ending: Option<ErrorCode>,
    /// Why hopd ended the connection. `None` if the client did, or the daemon is stopping.
    pub close_reason: Option<CloseReason>,
    pub has_peer_closed: bool,
}

impl<Pending> Connection<Pending> {
    pub fn new(quic: quinn_proto::Connection, limits: &Limits, now: Instant) -> Self {
        let address = quic.remote_address().ip().to_canonical();
        Self {
            quic,
            peer: Peer { address, is_secure: true, is_offered_http3: true, is_early: true },
            server_name: None,
            streams: Vec::new(),
            answered_early: Vec::new(),
            one_way: OneWayReaders::default(),
            allowance: Allowance::default(),
            last_busy: now,
            last_heard: now,
            next_request: 0,
            going_away: None,
            deadline: now,
            control_stream: None,
            control_unsent: control::opening(limits),
            ending: None,
            close_reason: None,
            has_peer_closed: false,
        }
    }

    pub fn receive(&mut self, datagram: ConnectionEvent, now: Instant) {
        self.last_heard = now;
        self.quic.handle_event(datagram);
    }

    /// When the next round is due, if nothing happens before.
    pub fn deadline(&mut self) -> Instant {
        self.quic.poll_timeout().map_or(self.deadline, |due| due.min(self.deadline))
    }

    /// Ready if the wait of any request has ended.
    pub fn poll(&mut self, mut poll: impl FnMut(&mut Pending) -> Poll<()>) -> Poll<()> {
        let mut any = Poll::Pending;
        for stream in &mut self.streams {
            if let State::Waiting(request) = &mut stream.state
                && poll(&mut request.pending).is_ready()
                && let State::Waiting(request) = stream.take_state()
            {
                (stream.state, any) = (State::Ready(request), Poll::Ready(()));
            }
        }
        any
    }

    /// The memory that unfinished requests and responses take.
    pub fn held_bytes(&self) -> usize {
        let answered = self.answered_early.iter().map(StoredRequest::held_bytes);
        self.streams.iter().map(Stream::held_bytes).chain(answered).sum()
    }

    pub fn has_finished_handshake(&self) -> bool {
        !self.peer.is_early
    }

    pub fn unconfirmed_answers(&self) -> usize {
        self.answered_early.len()
    }

    pub fn is_busy(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some() || self.quic.is_closed()
    }

    /// Answers nothing more, and tells the client which of its requests it can repeat. The caller
    /// then transmits, and calls [`close`](Self::close).
    pub fn end(&mut self, code: ErrorCode, why: Option<CloseReason>) {
        if !self.is_ending() {
            (self.ending, self.close_reason) = (Some(code), why);
            control::write_goaway(&mut self.control_unsent, self.next_request);
            self.send_control();
        }
    }

    /// From here on, QUIC transmits nothing but the close.
    pub fn close(&mut self, now: Instant) {
        self.quic.close(now, self.ending.unwrap_or(ErrorCode::NoError).into(), Bytes::new());
    }

    pub(super) fn note_loss(&mut self, error: ConnectionError) {
        match error {
            ConnectionError::TimedOut => self.close_reason = Some(CloseReason::Idle),
            ConnectionError::TransportError(_) if self.peer.is_early => {
                self.close_reason = Some(CloseReason::Tls)
            }
            ConnectionError::TransportError(_) => self.close_reason = Some(CloseReason::Http3),
            _ => self.has_peer_closed = true,
        }
    }

    /// Early requests may follow the client's hello at once.
    pub(super) fn note_hello(&mut self) {
        let agreed = self.quic.crypto_session().handshake_data();
        let agreed = agreed.and_then(|it| it.downcast::<HandshakeData>().ok());
        self.server_name = agreed.and_then(|it| it.server_name);
        if self.quic.has_0rtt() {
            self.open_control_stream();
        }
    }

    pub(super) fn finish_handshake(&mut self) {
        self.peer.is_early = false;
        self.open_control_stream();
        for stream in &mut self.streams {
            stream.state = match stream.take_state() {
                State::Early(request) => State::Ready(request),
                unchanged => unchanged,
            };
        }
    }

    /// The settings are not sent until a request can be answered. They would take up room that the
    /// handshake may need, and this way they share a packet with the first response.
    fn open_control_stream(&mut self) {
        self.control_stream = self.control_stream.or_else(|| self.quic.streams().open(Dir::Uni));
    }

    pub(super) fn go_away(&mut self, now: Instant, why: Option<CloseReason>) {
        if self.going_away.is_none() && !self.is_ending() {
            self.going_away = Some((now + GOAWAY_GRACE, why));
            control::write_goaway(&mut self.control_unsent, control::HIGHEST_REQUEST);
        }
    }

    pub(super) fn accepts_requests(&self, now: Instant) -> bool {
        let is_in_time = self.going_away.is_none_or(|(until, _)| now < until);
        !self.is_ending() && (is_in_time || self.awaits_first_request())
    }

    /// A client connects because it has a request, so a stop waits for that even over a slow network.
    pub(super) fn awaits_first_request(&self) -> bool {
        self.next_request == 0
    }

    pub(super) fn send_control(&mut self) {
        if let Some(id) = self.control_stream.filter(|_| !self.control_unsent.is_empty()) {
            let written = self.quic.send_stream(id).write(&self.control_unsent);
            self.control_unsent.drain(..written.unwrap_or(0));
        }
    }

    /// Ends both directions of a request's stream, and forgets it. Either may have ended already.
    pub(super) fn reset(&mut self, id: StreamId, code: ErrorCode) {
        _ = self.quic.recv_stream(id).stop(code.into());
        _ = self.quic.send_stream(id).reset(code.into());
        self.streams.retain(|it| it.id != id);
    }
}
