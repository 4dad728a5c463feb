//! One connection's task: it reads, answers every request that has arrived, and writes once.

mod http1;
mod http2;
mod socket;
mod stream;

use std::{
    io,
    net::IpAddr,
    os::fd::{AsRawFd, OwnedFd},
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::Once,
    time::Instant,
};

use futures_util::FutureExt;

use self::stream::Stream;
use super::{
    ListenerKind, Session, Worker,
    deadlines::{Ticket, Waiting},
};
use crate::{
    metrics::CloseReason,
    protocol::{Transport, http2::PREFACE},
};

/// The size of an idle connection's read buffer. A browser's request fits unless its cookies are
/// large.
const IDLE_INBOX_BYTES: usize = 1024;

pub(super) fn spawn(worker: &Rc<Worker>, socket: OwnedFd, peer: IpAddr, kind: ListenerKind) {
    let Ok(transport) = transport(worker, kind, peer) else {
        return worker.metrics().closed_connections(CloseReason::Proxy).add(1);
    };
    let stream = Stream::new(socket);
    let ticket = worker.deadlines.borrow_mut().enter(stream.as_raw_fd(), Instant::now());
    worker.metrics().connections_accepted.add(1);
    worker.count_open_connections();
    let mut session = Session::new(peer);
    session.peer.is_offered_http3 =
        kind.tls && !kind.proxy_protocol && !worker.shared.trusted_proxies.contains(peer);
    let mut connection = Connection {
        worker: Rc::clone(worker),
        stream,
        ticket,
        session,
        transport,
        has_read: false,
        is_in_request: false,
        inbox: Vec::with_capacity(IDLE_INBOX_BYTES),
        idle_inbox: None,
        eager_steps: 0,
    };
    // An I/O error is the client's doing, and the panic hook has already reported any panic. Either
    // ends only this connection.
    monoio::spawn(async move { _ = AssertUnwindSafe(connection.serve()).catch_unwind().await });
}

/// Returns `None` for plain HTTP. The transport is boxed so that plain connections stay small.
fn transport(
    worker: &Worker,
    kind: ListenerKind,
    peer: IpAddr,
) -> io::Result<Option<Box<Transport>>> {
    if kind == ListenerKind::default() {
        return Ok(None);
    }
    if kind.proxy_protocol && !worker.shared.trusted_proxies.contains(peer) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| tracing::warn!(%peer, "a PROXY listener refuses this peer; name it with --trusted-proxy"));
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let tls = worker.settings.tls.as_ref().filter(|_| kind.tls);
    Ok(Some(Box::new(Transport::new(kind.proxy_protocol, tls)?)))
}

struct Connection {
    worker: Rc<Worker>,
    stream: Stream,
    ticket: Ticket,
    session: Session,
    transport: Option<Box<Transport>>,
    has_read: bool,
    /// A request, or the handshake before it, has begun to arrive, so the request timeout is
    /// running.
    is_in_request: bool,
    /// The bytes that have been received and not yet answered.
    inbox: Vec<u8>,
    /// Holds the small buffer while `inbox` is a large one from the pool.
    idle_inbox: Option<Vec<u8>>,
    /// How many reads, and writes of a full buffer, have been made since it last had to wait.
    eager_steps: u32,
}

impl Connection {
    async fn serve(&mut self) -> io::Result<()> {
        let mut received_at = self.receive_http().await?;
        // Anything that could still become HTTP/2's preface is too short to be an HTTP/1.1 request.
        while !self.is_http2() && PREFACE.starts_with(&self.inbox) {
            // This sends the handshake's messages, if there are any.
            self.send(self.worker.buffers.borrow(), false).await?;
            received_at = self.receive_http().await?;
        }
        if self.is_http2() {
            // Boxed, so that HTTP/2's state does not enlarge every connection's task.
            Box::pin(self.serve_http2(received_at)).await
        } else {
            self.serve_http1(received_at).await
        }
    }

    /// A client chooses HTTP/2 in the TLS handshake or, if it knows that the server speaks it, just
    /// by sending the preface.
    fn is_http2(&self) -> bool {
        self.inbox.starts_with(PREFACE)
            || !self.inbox.is_empty()
                && self.transport.as_ref().is_some_and(|it| it.has_negotiated_http2())
    }

    fn wait(&self, waiting: Waiting, now: Instant) {
        self.worker.deadlines.borrow_mut().wait(self.ticket, waiting, now);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.worker.deadlines.borrow_mut().leave(self.ticket);
        self.worker.idle.forget(self.stream.as_raw_fd());
        self.worker.count_open_connections();
    }
}
