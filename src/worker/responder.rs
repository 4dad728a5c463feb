//! Joins a connection's protocol to the resolver: from received bytes to the bytes to send.

use std::{net::IpAddr, time::Duration};

use crate::{
    http::{Limits, Peer, Timeouts},
    link::Moment,
    protocol::{Batch, http1, http2, http3},
    resolve::{Pending, Resolver},
};

/// What is remembered about one HTTP/1.1 connection between reads.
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
    pub(super) http2: http2::Server,
    http3: http3::Server,
}

impl Responder {
    pub fn new(resolver: Resolver, limits: Limits, timeouts: Timeouts) -> Self {
        Self {
            resolver,
            http1: http1::Server::new(limits),
            http2: http2::Server::new(limits, timeouts),
            http3: http3::Server::new(limits, timeouts),
        }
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

    /// Appends to `out` every frame that an HTTP/2 connection can send now.
    pub fn respond_http2(
        &mut self,
        connection: &mut http2::Connection<Pending>,
        input: http2::Input,
        out: &mut Vec<u8>,
    ) -> Batch {
        self.http2.respond(&mut self.resolver.handler(input.now), connection, input, out)
    }

    /// Gives QUIC everything that an HTTP/3 connection can send now. Returns how long ago each request
    /// that was answered began to arrive, and whether the connection's turn has ended.
    pub(super) fn respond_http3(
        &mut self,
        connection: &mut http3::Connection<Pending>,
        input: http3::Input,
    ) -> (&[Duration], bool) {
        self.http3.respond(&mut self.resolver.handler(input.wall_time), connection, input)
    }
}
