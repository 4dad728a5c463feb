//! One round of a connection: it reads what has arrived, and moves each stream on.

use std::time::{Duration, Instant};

use super::{
    answer::Round,
    connection::Connection,
    frame::ErrorCode,
    stream::{State, Stream},
};
use crate::{
    http::{DateLine, Handler, Limits, Peer, Timeouts},
    link::Moment,
    metrics::CloseReason,
    protocol::HeadReader,
};

/// A client that has sent nothing for this long, though it owes its first request or acknowledgements,
/// has probably lost its network. A stop does not wait for it any longer.
const SILENCE: Duration = Duration::from_secs(1);
/// The most that a stop is lengthened for a client that keeps sending packets but no first request.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(2);

/// The state that all the connections of one worker share.
pub struct Server {
    limits: Limits,
    timeouts: Timeouts,
    date: DateLine,
    heads: HeadReader,
    answered: Vec<Duration>,
}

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
    pub fn new(limits: Limits, timeouts: Timeouts) -> Self {
        Self {
            limits,
            timeouts,
            date: DateLine::default(),
            heads: HeadReader::default(),
            answered: Vec::new(),
        }
    }

    /// Returns, for each request that it answered, how long ago that began to arrive. Also returns
    /// whether the connection's turn has ended. Another round is then due once others have had theirs.
    ///
    /// Call this after QUIC has handled datagrams, when [`Connection::poll`] is ready, at
    /// [`Connection::deadline`], and when the daemon starts to drain.
    pub fn respond<H: Handler>(
        &mut self,
        handler: &mut H,
        connection: &mut Connection<H::Pending>,
        input: Input,
    ) -> (&[Duration], bool) {
        let now = input.now;
        self.answered.clear();
        connection.allowance.renew(input.wall_time);
        connection.quic.handle_timeout(now);
        if handler.is_draining() {
            connection.go_away(now, None);
        }
        let was_busy = connection.is_busy();
        let mut round = Round {
            handler,
            connection,
            input,
            limits: &self.limits,
            heads: &mut self.heads,
            date: self.date.value_at(input.wall_time),
            answered: &mut self.answered,
        };
        if let Err(code) = round.receive() {
            round.connection.end(code, Some(CloseReason::Http3));
        }
        // A response could no longer be sent, so answering would count a click that nobody gets.
        if !round.connection.is_ending() {
            reset_overdue::<H>(round.connection, self.timeouts, now);
            round.connection.send_control();
            round.advance_streams();
            if was_busy || connection.is_busy() {
                connection.last_busy = now;
            }
            end_or_set_deadline::<H>(connection, self.timeouts, now);
        }
        (&self.answered, handler.has_used_its_turn())
    }
}

fn due<H: Handler>(stream: &Stream<H::Pending>, timeouts: Timeouts) -> Option<Instant> {
    stream.is_timed(H::has_own_timeout).then(|| stream.since + timeouts.request)
}

/// A client with an overdue stream is also told to go away, so that it cannot hold memory for ever.
fn reset_overdue<H: Handler>(
    connection: &mut Connection<H::Pending>,
    timeouts: Timeouts,
    now: Instant,
) {
    let is_overdue = |stream: &&Stream<_>| due::<H>(stream, timeouts).is_some_and(|due| due <= now);
    while let Some(stream) = connection.streams.iter().find(is_overdue) {
        connection.reset(stream.id, ErrorCode::RequestCancelled);
        connection.go_away(now, Some(CloseReason::Slow));
    }
}

fn end_or_set_deadline<H: Handler>(
    connection: &mut Connection<H::Pending>,
    timeouts: Timeouts,
    now: Instant,
) {
    let awaits_only_client =
        connection.streams.iter().all(|it| matches!(it.state, State::Sending(_)));
    let next_due = connection.streams.iter().filter_map(|stream| due::<H>(stream, timeouts)).min();
    let (deadline, why) = match connection.going_away {
        Some((until, why)) if connection.awaits_first_request() => {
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
