use super::{Peer, Request, RequestError, Response};
use crate::system::memory::Prefetch;

/// What a protocol passes its requests to.
pub trait Handler {
    /// What one request is waiting for, and what it has received so far. Each request starts with
    /// the default value, and a protocol may have any number of them waiting at once.
    type Pending: Default;

    /// Returns `None` if the request has to wait. Once `pending` is ready, call again with the same
    /// request and the same `pending`. A request from an [early](Peer::is_early) peer waits only for
    /// the handshake.
    fn respond(
        &mut self,
        request: &Request,
        peer: Peer,
        pending: &mut Self::Pending,
    ) -> Option<Response<'_>>;

    /// The handshake has completed for a request that was answered early, so it was no copy.
    fn confirm(&mut self, _pending: &Self::Pending) {}

    /// Whether this wait ends by a timeout of its own, which may be longer than the request's.
    fn has_own_timeout(pending: &Self::Pending) -> bool;

    /// The response to a request that the protocol does not accept.
    fn reject(&mut self, error: RequestError, peer: Peer) -> Response<'_>;

    /// A hint that a request for `path` is about to be passed in.
    fn prefetch(&mut self, path: &[u8], what: Prefetch);

    /// Whether its requests have cost so much work that other connections should be served before
    /// it is given more.
    fn has_used_its_turn(&self) -> bool;

    /// Whether the daemon is stopping, so that clients should take their next request elsewhere.
    fn is_draining(&self) -> bool;
}
