//! Joins a connection's protocol to the resolver: from received bytes to the bytes to send.

use crate::{
    http::{Limits, Timeouts},
    link::Moment,
    protocol::{Batch, Server, http1},
    resolve::{Pending, Resolver},
};

/// What is remembered about one HTTP/1.1 connection between reads.
pub type Session = http1::Connection<Pending>;

pub struct Responder {
    pub(super) resolver: Resolver,
    pub(super) server: Server,
}

impl Responder {
    pub fn new(resolver: Resolver, limits: Limits, timeouts: Timeouts) -> Self {
        Self { resolver, server: Server::new(limits, timeouts) }
    }

    /// Appends to `out` the responses to the whole requests at the start of `input`.
    ///
    /// The whole path of a hit is inlined into this function on purpose. Copying its small structs
    /// from call to call would cost more than the work that is done with them.
    pub fn respond(
        &mut self,
        session: &mut Session,
        input: &[u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Batch {
        self.server.respond_http1(&mut self.resolver.handler(now), session, input, now, out)
    }
}
