//! Joins a connection's protocol to the resolver: from received bytes to the bytes to send.

use std::net::IpAddr;

use crate::{
    http::{Limits, Peer},
    link::Moment,
    protocol::http1::{self, Batch},
    resolve::{Pending, Resolver},
};

/// What is remembered about one connection between reads.
pub struct Session {
    pub peer: Peer,
    pub(super) http1: http1::Connection<Pending>,
}

impl Session {
    pub fn new(address: IpAddr) -> Self {
        Self { peer: address.into(), http1: http1::Connection::default() }
    }
}

pub struct Responder {
    pub(super) resolver: Resolver,
    http1: http1::Server,
}

impl Responder {
    pub fn new(resolver: Resolver, limits: Limits) -> Self {
        Self { resolver, http1: http1::Server::new(limits) }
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
        self.http1.respond(
            &mut self.resolver.handler(now),
            &mut session.http1,
            session.peer,
            input,
            now,
            out,
        )
    }
}
