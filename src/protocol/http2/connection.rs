//! What is remembered about one connection between reads.

use std::{collections::VecDeque, task::Poll};

use super::{
    frame::{self, ErrorCode, Frame, MAX_31_BITS, kind},
    hpack::Hpack,
    stream::{State, Stream},
    write::Sender,
};
use crate::{link::Moment, metrics::CloseReason, protocol::allowance::Allowance};

/// How many streams a client may have open at once.
pub const MAX_STREAMS: usize = 128;

pub struct Connection<Pending> {
    pub(super) phase: Phase,
    pub(super) decoder: Hpack,
    pub(super) sender: Sender,
    pub(super) allowance: Allowance,
    /// In the order of their ids.
    pub(super) streams: Vec<Stream<Pending>>,
    /// The highest id that the client has used.
    pub(super) newest_stream: u32,
    /// The last streams that the server reset. The client may have sent more frames on them before
    /// it knew.
    recently_reset: VecDeque<u32>,
    /// The client has acknowledged the server's settings, so it knows [`MAX_STREAMS`].
    pub(super) knows_settings: bool,
    /// When a stream was last open.
    pub(super) last_busy: Moment,
    /// When the next round is due, if nothing else happens before then. It is `None` while every
    /// stream has a timeout of its own, and when the connection has only just become idle.
    pub deadline: Option<Moment>,
    /// Why the server chose to end the connection, if not for a stop.
    pub close_reason: Option<CloseReason>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The server has not sent its settings yet.
    New,
    AwaitingPreface,
    AwaitingSettings,
    Open,
    /// The client has been told to open no more streams. Those that it has already sent are still
    /// accepted, until it answers the ping that followed that message.
    Draining,
    /// Streams above `last_stream` are ignored, and the client knows that it may retry them.
    Closing {
        last_stream: u32,
    },
}

/// The payload of the only ping that the server sends.
pub const DRAIN_PING: [u8; 8] = *b"draining";

impl<Pending> Connection<Pending> {
    pub fn new(now: Moment) -> Self {
        Self {
            phase: Phase::New,
            decoder: Hpack::default(),
            sender: Sender::default(),
            allowance: Allowance::default(),
            streams: Vec::new(),
            newest_stream: 0,
            recently_reset: VecDeque::new(),
            knows_settings: false,
            last_busy: now,
            deadline: None,
            close_reason: None,
        }
    }

    /// Polls each request that is waiting. Ready if any of them can now be answered.
    pub fn poll(&mut self, mut poll_pending: impl FnMut(&mut Pending) -> Poll<()>) -> Poll<()> {
        let mut outcome = Poll::Pending;
        for stream in &mut self.streams {
            if let State::Waiting(request) = &mut stream.state
                && poll_pending(&mut request.pending).is_ready()
            {
                stream.make_ready();
                outcome = Poll::Ready(());
            }
        }
        outcome
    }

    pub fn has_streams(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Whether the client has sent its preface, and has not been told to open no more streams.
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// The size of the requests and responses that are stored.
    pub fn held_bytes(&self) -> usize {
        self.streams.iter().map(Stream::held_bytes).sum()
    }

    /// Appends the frame that tells the client which of its streams were accepted.
    pub fn say_goodbye(&mut self, out: &mut Vec<u8>) {
        self.go_away(ErrorCode::NoError, None, out);
    }

    /// The first step of a graceful stop (RFC 9113, 6.8).
    pub(super) fn start_draining(&mut self, out: &mut Vec<u8>) {
        frame::write_goaway(out, MAX_31_BITS, ErrorCode::NoError);
        Frame { kind: kind::PING, flags: 0, stream: 0, payload: &DRAIN_PING }.write(out);
        self.phase = Phase::Draining;
    }

    /// Accepts no more streams. Those that are open can still finish.
    pub(super) fn go_away(&mut self, code: ErrorCode, why: Option<CloseReason>, out: &mut Vec<u8>) {
        let last_stream = match self.phase {
            Phase::Closing { last_stream } => last_stream,
            _ => self.newest_stream,
        };
        frame::write_goaway(out, last_stream, code);
        self.phase = Phase::Closing { last_stream };
        self.close_reason = self.close_reason.or(why);
    }

    pub(super) fn reset(&mut self, id: u32, code: ErrorCode, out: &mut Vec<u8>) {
        frame::write_reset(out, id, code);
        self.remove(id);
        self.recently_reset.truncate(MAX_STREAMS);
        self.recently_reset.push_front(id);
    }

    /// Whether the frames of this stream should be dropped without complaint.
    pub(super) fn ignores(&self, id: u32) -> bool {
        matches!(self.phase, Phase::Closing { last_stream } if id > last_stream)
            || self.recently_reset.contains(&id)
    }

    pub(super) fn stream(&mut self, id: u32) -> Option<&mut Stream<Pending>> {
        self.position(id).map(|at| &mut self.streams[at])
    }

    pub(super) fn remove(&mut self, id: u32) -> Option<Stream<Pending>> {
        self.position(id).map(|at| self.streams.remove(at))
    }

    /// Stores the stream, unless it is closed.
    #[inline(always)]
    pub(super) fn keep(&mut self, stream: Stream<Pending>) {
        if !stream.is_closed() {
            self.streams.insert(self.streams.partition_point(|it| it.id < stream.id), stream);
        }
    }

    fn position(&self, id: u32) -> Option<usize> {
        self.streams.binary_search_by_key(&id, |stream| stream.id).ok()
    }
}
