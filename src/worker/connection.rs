//! One connection's loop: it reads, answers every request that has arrived, and writes once.

use std::{
    future::poll_fn, io, mem, net::IpAddr, os::fd::AsRawFd, panic::AssertUnwindSafe, pin::pin,
    rc::Rc, sync::Once, time::Instant,
};

use futures_util::FutureExt;
use monoio::{
    buf::IoBufMut,
    io::{AsyncReadRent, AsyncWriteRent, AsyncWriteRentExt},
    net::TcpStream,
};
use rustix::{
    buffer::spare_capacity,
    net::{RecvFlags, SendFlags, Shutdown},
};

use super::{
    ListenerKind, Session, Worker,
    buffers::Buffers,
    deadlines::{Ticket, Waiting},
};
use crate::{
    metrics::CloseReason,
    protocol::{Transport, http1::Next},
    system::socket,
};

/// The size of an idle connection's read buffer. A browser's request fits unless its cookies are
/// large.
const IDLE_INBOX_BYTES: usize = 1024;
/// Under epoll, a read does not yield if data is waiting, so a client that floods its connection
/// would starve the others.
const READS_WITHOUT_YIELDING: u32 = 32;

pub(super) fn spawn(
    worker: &Rc<Worker>,
    socket: std::net::TcpStream,
    peer: IpAddr,
    kind: ListenerKind,
) {
    let Ok(transport) = transport(worker, kind, peer) else {
        return worker.metrics().closed_connections(CloseReason::Proxy).add(1);
    };
    let Ok(stream) = TcpStream::from_std(socket) else { return };
    let ticket = worker.deadlines.borrow_mut().enter(stream.as_raw_fd(), Instant::now());
    worker.metrics().connections_accepted.add(1);
    worker.metrics().connections_open.set(worker.deadlines.borrow().open() as u64);
    let mut connection = Connection {
        worker: Rc::clone(worker),
        stream,
        ticket,
        session: Session::new(peer),
        transport,
        is_in_request: false,
        inbox: Vec::with_capacity(IDLE_INBOX_BYTES),
        idle_inbox: None,
        eager_reads: 0,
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
    let tls = worker.settings.tls.clone().filter(|_| kind.tls);
    Ok(Some(Box::new(Transport::new(kind.proxy_protocol, tls)?)))
}

struct Connection {
    worker: Rc<Worker>,
    stream: TcpStream,
    ticket: Ticket,
    session: Session,
    transport: Option<Box<Transport>>,
    /// A request, or the handshake before it, has begun to arrive, so the request timeout is
    /// running.
    is_in_request: bool,
    /// The bytes that have been received and not yet answered.
    inbox: Vec<u8>,
    /// Holds the small buffer while `inbox` is a large one from the pool.
    idle_inbox: Option<Vec<u8>>,
    /// How many reads in a row have completed without yielding.
    eager_reads: u32,
}

impl Connection {
    async fn serve(&mut self) -> io::Result<()> {
        loop {
            let decoded_len = self.inbox.len();
            self.receive().await?;
            let received_at = Instant::now();
            if !mem::replace(&mut self.is_in_request, true) {
                self.wait(Waiting::Progress, received_at);
            }
            if let Some(transport) = &mut self.transport {
                match transport.decode(&mut self.inbox, decoded_len, &mut self.session.peer) {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(error) => {
                        transport
                            .close_reason(&error)
                            .inspect(|&why| self.worker.metrics().closed_connections(why).add(1));
                        return Box::pin(self.send_alert()).await;
                    }
                }
            }
            match self.answer(received_at).await? {
                Next::Read | Next::Answer => {}
                Next::Close if self.inbox.is_empty() => return Ok(()),
                // Boxed, so that this rare future does not enlarge every connection's task.
                Next::Close => return Box::pin(self.linger()).await,
            }
        }
    }

    async fn answer(&mut self, received_at: Instant) -> io::Result<Next> {
        let mut started_at = received_at;
        loop {
            let mut out = self.worker.buffers.borrow();
            let now = self.worker.clock.wall(started_at);
            let batch = self.worker.responder.borrow_mut().respond(
                &mut self.session,
                &self.inbox,
                now,
                &mut out,
            );
            // A client that pipelines keeps its large buffer, which spares its next batch a second
            // read.
            if batch.answers > 1 && self.inbox.capacity() <= Buffers::BYTES {
                self.inbox.drain(..batch.consumed);
            } else {
                self.discard(batch.consumed);
            }
            if let Some(transport) = &mut self.transport {
                transport.encode(&mut out, batch.next == Next::Close)?;
            }
            if batch.next == Next::Close {
                self.send_with_fin(&mut out);
            }
            if !self.worker.buffers.hold(out.len()) {
                self.worker.metrics().closed_connections(CloseReason::Limit).add(1);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let (written, out) = self.stream.write_all(out).await;
            self.worker.buffers.release(out.len());
            self.worker.buffers.give_back(out);
            written?;
            if batch.answers > 0 {
                let now = Instant::now();
                self.worker.metrics().latency.record(now - received_at, batch.answers);
                self.is_in_request = !self.inbox.is_empty();
                self.wait(
                    if self.is_in_request { Waiting::Progress } else { Waiting::NextRequest },
                    now,
                );
            }
            if batch.next != Next::Answer {
                return Ok(batch.next);
            }
            // Time spent waiting for an origin does not count towards the client's timeout.
            let awaits_origin = self.session.http1.pending.awaits_origin();
            if awaits_origin {
                self.wait(Waiting::Origin, Instant::now());
            }
            poll_fn(|context| self.session.http1.pending.poll(context)).await;
            started_at = Instant::now();
            if awaits_origin {
                self.wait(Waiting::Progress, started_at);
            }
        }
    }

    /// Sends the last response without blocking. `MSG_MORE` holds it back until the shutdown, so
    /// that it shares a packet with the FIN. Whatever the kernel does not take stays in `out`.
    fn send_with_fin(&self, out: &mut Vec<u8>) {
        let socket = socket::borrow(&self.stream);
        let sent = rustix::net::send(
            socket,
            out,
            SendFlags::MORE | SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
        out.drain(..sent.unwrap_or(0));
        if out.is_empty() {
            _ = rustix::net::shutdown(socket, Shutdown::Write);
        }
    }

    /// Waits for bytes, then takes all that are there so that a batch gets one write.
    async fn receive(&mut self) -> io::Result<()> {
        if self.eager_reads >= READS_WITHOUT_YIELDING {
            self.eager_reads = 0;
            self.worker.yielder.yield_now().await;
        }
        self.grow_if_full();
        let (filled, capacity) = (self.inbox.len(), self.inbox.capacity());
        let (received, inbox) = {
            let mut read =
                pin!(self.stream.read(mem::take(&mut self.inbox).slice_mut(filled..capacity)));
            self.eager_reads += 1;
            poll_fn(|context| {
                let progress = read.as_mut().poll(context);
                if progress.is_pending() {
                    self.eager_reads = 0;
                }
                progress
            })
            .await
        };
        self.inbox = inbox.into_inner();
        if received? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if self.inbox.len() == capacity && self.idle_inbox.is_none() {
            self.grow_if_full();
            // The small buffer filled up, so more is probably waiting. An error can be ignored
            // here, since the next read will fail too.
            _ = rustix::net::recv(
                socket::borrow(&self.stream),
                spare_capacity(&mut self.inbox),
                RecvFlags::DONTWAIT,
            );
        }
        Ok(())
    }

    /// Grows the inbox if it is full. The limits on a request's size bound how large it can get.
    fn grow_if_full(&mut self) {
        if self.inbox.len() < self.inbox.capacity() {
            return;
        }
        if self.idle_inbox.is_some() {
            self.inbox.reserve(self.inbox.len());
        } else {
            let mut large = self.worker.buffers.borrow();
            large.append(&mut self.inbox);
            self.idle_inbox = Some(mem::replace(&mut self.inbox, large));
        }
    }

    fn discard(&mut self, len: usize) {
        self.inbox.drain(..len);
        if let Some(small) = self.idle_inbox.take_if(|_| self.inbox.is_empty()) {
            self.worker.buffers.give_back(mem::replace(&mut self.inbox, small));
        }
    }

    async fn send_alert(&mut self) -> io::Result<()> {
        let mut out = Vec::new();
        self.transport.iter_mut().try_for_each(|transport| transport.encode(&mut out, true))?;
        self.stream.write_all(out).await.0.map(drop)
    }

    /// Closing with bytes unread sends a reset, which can destroy the answer (RFC 9112, 9.6).
    async fn linger(&mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        loop {
            self.discard(self.inbox.len());
            self.receive().await?;
        }
    }

    fn wait(&self, waiting: Waiting, now: Instant) {
        self.worker.deadlines.borrow_mut().wait(self.ticket, waiting, now);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut deadlines = self.worker.deadlines.borrow_mut();
        deadlines.leave(self.ticket);
        self.worker.metrics().connections_open.set(deadlines.open() as u64);
    }
}
