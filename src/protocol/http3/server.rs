//! One round of a connection: it reads what has arrived, and moves each stream on.

use std::time::{Duration, Instant};

use super::{
    answer::Round,
    connection::Connection,
    frame::ErrorCode,
    stream::{State, Stream},
};
use crate::{
    http::{Handler, Peer},
    link::Moment,
    metrics::CloseReason,
    protocol::Server,
};

/// A client that has sent nothing for this long, though it owes its first request or acknowledgements,
/// has probably lost its network. A stop does not wait for it any longer.
const SILENCE: Duration = Duration::from_secs(1);
/// The most that a stop is lengthened for a client that keeps sending packets, but does not finish its
/// handshake and its first request.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(2);

/// Takes the name that the client gave in its handshake, the client, and a request's authority.
type Serves<'a> = &'a dyn Fn(Option<&str>, Peer, &[u8]) -> bool;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub now: Instant,
    pub wall_time: Moment,
    /// Whether a request may be answered on this connection.
    pub serves: Serves<'a>,
}

impl Server {
    /// Gives QUIC everything that can be sent now. Returns whether the connection's turn has ended.
    /// Another round is then due once others have had theirs.
    ///
    /// Call this after QUIC has handled datagrams, when [`Connection::poll`] is ready, at
    /// [`Connection::deadline`], and when the daemon starts to drain.
    pub fn respond_http3<H: Handler>(
        &mut self,
        handler: &mut H,
        connection: &mut Connection<H::Pending>,
        input: Input,
    ) -> bool {
        let now = input.now;
        self.waits.clear();
        connection.allowance.renew(input.wall_time);
        connection.quic.handle_timeout(now);
        if handler.is_draining() {
            connection.go_away(now, None);
        }
        let was_busy = connection.is_busy();
        let mut round = Round { handler, connection, input, server: self };
        if let Err(code) = round.receive() {
            round.connection.end(code, Some(CloseReason::Http3));
        }
        // A response could no longer be sent, so answering would count a click that nobody gets.
        if !round.connection.is_ending() {
            round.reset_overdue();
            round.connection.send_control();
            round.advance_streams();
            if was_busy || round.connection.is_busy() {
                round.connection.last_busy = now;
            }
            round.end_or_set_deadline();
        }
        handler.has_used_its_turn()
    }
}

impl<H: Handler> Round<'_, H> {
    fn due(&self, stream: &Stream<H::Pending>) -> Option<Instant> {
        stream.is_timed(H::has_own_timeout).then(|| stream.since + self.server.timeouts.request)
    }

    /// A client with an overdue stream is also told to go away, so that it cannot hold memory for ever.
    fn reset_overdue(&mut self) {
        let now = self.input.now;
        while let Some(stream) =
            self.connection.streams.iter().find(|it| self.due(it).is_some_and(|due| due <= now))
        {
            self.connection.reset(stream.id, ErrorCode::RequestCancelled);
            self.connection.go_away(now, Some(CloseReason::Slow));
        }
    }

    fn end_or_set_deadline(&mut self) {
        let next_due = self.connection.streams.iter().filter_map(|stream| self.due(stream)).min();
        let (now, timeouts) = (self.input.now, self.server.timeouts);
        let connection = &mut *self.connection;
        let awaits_only_client =
            connection.streams.iter().all(|it| matches!(it.state, State::Sending(_)));
        let (deadline, why) = match connection.going_away {
            Some((until, why)) if connection.peer.is_early || connection.awaits_first_request() => {
                ((connection.last_heard + SILENCE).clamp(until, until + FIRST_REQUEST_WAIT), why)
            }
            Some(going_away) if !connection.is_busy() => going_away,
            Some((until, why)) if awaits_only_client => {
                // A client has nothing to acknowledge until its response begins.
                let began = connection.streams.iter().map(|stream| stream.since);
                (until.max(began.fold(connection.last_heard, Instant::max) + SILENCE), why)
            }
            _ if connection.is_busy() => (now + timeouts.idle, None),
            _ if connection.quic.is_handshaking() => {
                (connection.last_busy + timeouts.request, Some(CloseReason::Slow))
            }
            // QUIC has an idle timeout too, but any ping restarts that.
            _ => (connection.last_busy + timeouts.idle, Some(CloseReason::Idle)),
        };
        connection.deadline = next_due.map_or(deadline, |due| due.min(deadline));
        if deadline <= now {
            connection.end(ErrorCode::NoError, why);
        }
    }
}
