//! What one request is waiting for, and what it has learned so far.

use std::{
    rc::Rc,
    task::{Context, Poll, ready},
};

use crate::{
    cache::coherence::{Fill, PendingLookup},
    gates::PendingGate,
    link::Moment,
    origin::PendingFetch,
};

/// Stays empty, and allocates nothing, for a request that never has to wait.
#[derive(Default)]
pub struct Pending(pub(super) Option<Box<Waits>>);

#[derive(Default)]
pub(super) struct Waits {
    /// When the request first had to wait.
    pub since: Moment,
    pub lookup: Option<Rc<PendingLookup>>,
    pub gate: PendingGate,
    /// A copy of the cache entries that the request had read when it asked to pass a gate.
    pub read_before_gate: Vec<Fill>,
    pub fetch: PendingFetch,
    /// The click of a request that was answered early, until the handshake completes.
    pub held_click: Vec<u8>,
}

impl Pending {
    pub(super) fn waits(&mut self, now: Moment) -> &mut Waits {
        self.0.get_or_insert_with(|| Box::new(Waits { since: now, ..Waits::default() }))
    }

    /// Whether the request is waiting for an origin, whose own timeout may be longer than the
    /// connection's.
    pub fn awaits_origin(&self) -> bool {
        self.0.as_ref().is_some_and(|waits| matches!(waits.fetch, PendingFetch::Waiting(_)))
    }

    /// Whether the request is waiting for a password to be checked, which is work worth saving if its
    /// client has gone.
    pub fn awaits_password(&self) -> bool {
        self.0.as_ref().is_some_and(|waits| waits.gate.awaits_password())
    }

    /// Ready once the request should be passed to the handler again.
    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        let Some(waits) = &mut self.0 else { return Poll::Ready(()) };
        ready!(waits.gate.poll(context));
        ready!(waits.fetch.poll(context));
        waits.lookup.as_ref().map_or(Poll::Ready(()), |lookup| lookup.poll(context))
    }
}
