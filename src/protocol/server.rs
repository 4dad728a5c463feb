//! What the versions of HTTP have in common: a worker's buffers, and what a round reports.

use std::time::Duration;

use super::HeadReader;
use crate::http::{DateLine, Limits, Timeouts};

/// Once there is this much output, it is written before more requests are answered.
pub const BATCH_BYTES: usize = 64 << 10;
/// While a connection of HTTP/2 or HTTP/3 holds copies of this much of its responses, it starts no
/// more of them. A response that waits behind this much of any others is not timed.
pub const MAX_UNSENT_BYTES: usize = 4 << 20;

/// The state that all the connections of one worker share. Each version of HTTP adds the method that
/// answers its connections.
#[derive(Default)]
pub struct Server {
    pub(super) limits: Limits,
    pub(super) timeouts: Timeouts,
    pub(super) date: DateLine,
    /// The joined chunks of a body in HTTP/1.1.
    pub(super) chunks: Vec<u8>,
    pub(super) heads: HeadReader,
    /// How long each request had taken, for those that the last round answered from a stored stream.
    /// HTTP/3 stores every stream. In HTTP/2, they are among the answers that the [`Batch`] counts.
    pub waits: Vec<Duration>,
}

impl Server {
    pub fn new(limits: Limits, timeouts: Timeouts) -> Self {
        Self { limits, timeouts, ..Self::default() }
    }
}

/// What a protocol reports after it has dealt with the bytes that a connection received.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Batch {
    /// How many bytes of the input were dealt with.
    pub consumed: usize,
    pub answers: u64,
    pub next: Next,
    /// The batch cost so much work that the worker should serve its other connections first.
    pub ends_turn: bool,
}

/// What the connection should do once the output is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Read,
    /// Pass in the rest of the input again without reading, because the output was full or the
    /// turn has ended. In HTTP/1.1 the cause may also be a request that is waiting, which must be
    /// ready first.
    Answer,
    Close,
}
