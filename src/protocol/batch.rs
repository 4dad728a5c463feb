//! What a protocol reports after it has dealt with the bytes that a connection received.

/// Once there is this much output, it is written before more requests are answered.
pub const BATCH_BYTES: usize = 64 << 10;
/// While a connection of HTTP/2 or HTTP/3 holds copies of this much of its responses, it starts no
/// more of them. A response that waits behind this much of any others is not timed.
pub const MAX_UNSENT_BYTES: usize = 4 << 20;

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
