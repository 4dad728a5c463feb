//! One round of a connection: it reads the frames that have arrived, and moves each stream on.

use std::time::Duration;

use super::{
    answer::Round,
    connection::{Connection, MAX_STREAMS, Phase},
    frame::{self, ErrorCode, setting},
    stream::Stream,
};
use crate::{
    http::{Handler, Peer, Timeouts},
    link::Moment,
    metrics::CloseReason,
    protocol::{Batch, Next, Server},
};

/// Acknowledgements that closely follow a response may delay the idle timeout by this much. They are
/// part of every visit, and so are not worth a timer.
const IDLE_SLACK: Duration = Duration::from_secs(1);

/// What a connection has received, and from whom.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    pub peer: Peer,
    pub now: Moment,
    /// Whether requests for this authority may be answered on this connection.
    pub serves: &'a dyn Fn(&[u8]) -> bool,
}

impl Server {
    /// Appends to `out` everything that can be sent now. Call this again when more bytes arrive,
    /// when [`Connection::poll`] is ready, at [`Connection::deadline`], and when the daemon starts to drain.
    pub fn respond_http2<H: Handler>(
        &mut self,
        handler: &mut H,
        connection: &mut Connection<H::Pending>,
        input: Input,
        out: &mut Vec<u8>,
    ) -> Batch {
        let Input { mut bytes, now, .. } = input;
        if connection.phase == Phase::New {
            let head_bytes = self.limits.head_bytes.try_into().unwrap_or(u32::MAX);
            let settings = [
                (setting::MAX_CONCURRENT_STREAMS, MAX_STREAMS as u32),
                (setting::MAX_HEADER_LIST_SIZE, head_bytes),
            ];
            frame::write_settings(out, &settings);
            connection.phase = Phase::AwaitingPreface;
        }
        connection.allowance.renew(now);
        self.waits.clear();
        let before = (connection.newest_stream, connection.has_streams());

        let mut round = Round {
            copied_bytes: connection.streams.iter().map(Stream::copied_bytes).sum(),
            head_bytes: 0,
            handler,
            connection,
            input,
            limits: &self.limits,
            date: self.date.value_at(now),
            out,
            answers: 0,
        };
        let has_more = match round.receive(&mut bytes, &mut self.heads) {
            Ok(has_frames) => round.advance_streams(&mut self.waits) || has_frames,
            Err(code) => {
                round.connection.go_away(code, Some(CloseReason::Http2), round.out);
                round.connection.streams.clear();
                false
            }
        };
        let (answers, ends_turn) = (round.answers, round.ends_turn());

        if before != (connection.newest_stream, false) {
            connection.last_busy = now;
        }
        let has_freed_room = self.enforce_timeouts::<H>(connection, now, out);
        if connection.is_open() && handler.is_draining() {
            connection.start_draining(out);
        }
        let next = match connection.phase {
            Phase::Closing { .. } if !connection.has_streams() => Next::Close,
            _ if has_more || has_freed_room => Next::Answer,
            _ => Next::Read,
        };
        Batch { consumed: input.bytes.len() - bytes.len(), answers, next, ends_turn }
    }

    /// Resets the streams that are overdue, and sets the next deadline. Returns true if it reset any.
    fn enforce_timeouts<H: Handler>(
        &self,
        connection: &mut Connection<H::Pending>,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> bool {
        let Timeouts { request, idle } = self.timeouts;
        let open = connection.streams.len();
        let deadline_of =
            |it: &Stream<_>| it.is_timed(H::has_own_timeout).then(|| it.since + request);
        while let Some(stream) =
            connection.streams.iter().find(|it| deadline_of(it).is_some_and(|due| due <= now))
        {
            connection.reset(stream.id, ErrorCode::Cancel, out);
        }
        let has_reset = connection.streams.len() < open;
        let idle_for = now.since(connection.last_busy);
        if has_reset || idle_for >= idle {
            let why = if has_reset { CloseReason::Slow } else { CloseReason::Idle };
            connection.go_away(ErrorCode::NoError, Some(why), out);
        }
        connection.deadline = if connection.has_streams() {
            connection.streams.iter().filter_map(deadline_of).min()
        } else {
            // The worker times an idle connection from its last bytes, which a ping would restart.
            (idle_for > IDLE_SLACK).then(|| connection.last_busy + idle)
        };
        has_reset
    }
}
