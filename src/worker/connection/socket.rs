//! Moves a connection's bytes between its socket and its buffers, through any transport.

use std::{
    future::poll_fn,
    io, mem,
    os::fd::AsRawFd,
    pin::pin,
    time::{Duration, Instant},
};

use bytes::Bytes;
use monoio::{
    buf::IoBufMut,
    io::{AsyncReadRent, AsyncWriteRent, AsyncWriteRentExt},
};
use rustix::{
    buffer::spare_capacity,
    net::{RecvFlags, SendFlags, Shutdown},
};

use super::Connection;
use crate::{
    metrics::CloseReason,
    protocol::{BATCH_BYTES, Batch, Next},
    worker::{Worker, budget::Held, deadlines::Waiting},
};

/// Under epoll, a read does not yield if data is waiting, nor a write if there is room. A client that
/// keeps its connection busy would starve the others.
const STEPS_WITHOUT_YIELDING: u32 = 32;
/// Responses that follow one another faster than this are worth sending together.
const BATCH_GAP: Duration = Duration::from_micros(20);

impl Connection {
    /// Waits for bytes, and appends the HTTP that they carry to the inbox. During a TLS handshake
    /// there may be none. Returns when they arrived.
    pub(super) async fn receive_http(&mut self) -> io::Result<Instant> {
        loop {
            let decoded_len = self.inbox.len();
            self.receive().await?;
            let received_at = Instant::now();
            self.worker.idle.note_arrival(self.stream.as_raw_fd(), self.session.peer.address);
            if !mem::replace(&mut self.is_in_request, true) {
                self.wait(Waiting::Progress, received_at);
            }
            let Some(transport) = &mut self.transport else { return Ok(received_at) };
            match transport.decode(&mut self.inbox, decoded_len, &mut self.session.peer) {
                Ok(true) => return Ok(received_at),
                Ok(false) => {}
                Err(error) => {
                    // A client that has simply left gets no reply, which would only bounce.
                    if let Some(why) = transport.close_reason(&error) {
                        self.worker.metrics().closed_connections(why).add(1);
                        self.send_last_words(Vec::new());
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Sends a batch's responses, and then lets other connections go first if its turn has ended.
    pub(super) async fn send_batch(&mut self, out: Vec<u8>, batch: Batch) -> io::Result<()> {
        let is_last = batch.next == Next::Close;
        // The rare futures are boxed, so that they do not enlarge every connection's task.
        match self.session.large_body.take() {
            Some(body) => Box::pin(self.send_in_pieces(out, body, is_last)).await?,
            None => self.send(out, is_last).await?,
        }
        if batch.ends_turn {
            Box::pin(self.worker.yielder.yield_now()).await;
        }
        Ok(())
    }

    /// A slow client holds a copy of only one piece of the body.
    async fn send_in_pieces(
        &mut self,
        head: Vec<u8>,
        body: Bytes,
        is_last: bool,
    ) -> io::Result<()> {
        self.send(head, false).await?;
        let mut pieces = body.chunks(BATCH_BYTES);
        while let Some(piece) = pieces.next() {
            self.count_eager_step().await;
            let mut out = self.worker.buffers.borrow();
            out.extend_from_slice(piece);
            self.send(out, is_last && pieces.len() == 0).await?;
        }
        Ok(())
    }

    pub(super) async fn count_eager_step(&mut self) {
        if self.eager_steps >= STEPS_WITHOUT_YIELDING {
            self.eager_steps = 0;
            self.worker.yielder.yield_now().await;
        }
        self.eager_steps += 1;
    }

    /// Sends the HTTP in `out`, which is a buffer from the pool, and anything that the transport
    /// has to say.
    pub(super) async fn send(&mut self, mut out: Vec<u8>, is_last: bool) -> io::Result<()> {
        if let Some(transport) = &mut self.transport {
            transport.encode(&mut out, is_last)?;
        }
        if is_last {
            self.send_with_fin(&mut out);
        } else if !out.is_empty() && (self.stream.is_fresh() || self.follows_a_pause()) {
            self.send_at_once(&mut out, SendFlags::empty());
        }
        self.worker.idle.note_work();
        if out.is_empty() {
            self.worker.buffers.give_back(out);
            return Ok(());
        }
        let _held = hold(&self.worker, out.len())?;
        let (written, out) = self.stream.driven()?.write_all(out).await;
        self.worker.buffers.give_back(out);
        written.map(drop)
    }

    /// A plain system call gets one response out sooner, but io_uring sends many for less CPU.
    fn follows_a_pause(&self) -> bool {
        let now = Instant::now();
        now - self.worker.last_sent_at.replace(now) > BATCH_GAP
    }

    /// Ends the connection with a message that is not worth waiting for the client to read.
    pub(super) fn send_last_words(&mut self, mut out: Vec<u8>) {
        if self.transport.as_mut().is_none_or(|it| it.encode(&mut out, true).is_ok()) {
            self.send_with_fin(&mut out);
        }
    }

    /// Sends the last response without blocking. `MSG_MORE` holds it back until the shutdown, so
    /// that it shares a packet with the FIN.
    fn send_with_fin(&self, out: &mut Vec<u8>) {
        self.send_at_once(out, SendFlags::MORE);
        if out.is_empty() {
            _ = rustix::net::shutdown(&self.stream, Shutdown::Write);
        }
    }

    /// Whatever the kernel does not take stays in `out`.
    fn send_at_once(&self, out: &mut Vec<u8>, flags: SendFlags) {
        let sent =
            rustix::net::send(&self.stream, out, flags | SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        out.drain(..sent.unwrap_or(0));
    }

    /// Waits for bytes, then takes all that are there so that a batch gets one write.
    async fn receive(&mut self) -> io::Result<()> {
        let is_first = self.stream.is_fresh() && !self.has_read;
        self.has_read = true;
        self.count_eager_step().await;
        self.grow_if_full();
        let capacity = self.inbox.capacity();
        let at_once = is_first.then(|| self.receive_at_once().ok()).flatten();
        let received = match at_once {
            Some(received) => received,
            None => self.wait_and_receive().await?,
        };
        if received == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if self.inbox.len() == capacity && self.idle_inbox.is_none() {
            self.grow_if_full();
            // The small buffer filled up, so more is probably waiting. An error can be ignored
            // here, since the next read will fail too.
            _ = self.receive_at_once();
        }
        Ok(())
    }

    fn receive_at_once(&mut self) -> rustix::io::Result<usize> {
        Ok(rustix::net::recv(&self.stream, spare_capacity(&mut self.inbox), RecvFlags::DONTWAIT)?.0)
    }

    async fn wait_and_receive(&mut self) -> io::Result<usize> {
        let (stream, room) = (self.stream.driven()?, self.inbox.len()..self.inbox.capacity());
        let (received, inbox) = {
            let mut read = pin!(stream.read(mem::take(&mut self.inbox).slice_mut(room)));
            poll_fn(|context| {
                let progress = read.as_mut().poll(context);
                if progress.is_pending() {
                    self.eager_steps = 0;
                }
                progress
            })
            .await
        };
        self.inbox = inbox.into_inner();
        received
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

    pub(super) fn discard(&mut self, len: usize) {
        self.inbox.drain(..len);
        if let Some(small) = self.idle_inbox.take_if(|_| self.inbox.is_empty()) {
            self.worker.buffers.give_back(mem::replace(&mut self.inbox, small));
        }
    }

    /// Closing with bytes unread sends a reset, which can destroy the answer (RFC 9112, 9.6).
    pub(super) async fn linger(&mut self) -> io::Result<()> {
        self.stream.driven()?.shutdown().await?;
        loop {
            self.discard(self.inbox.len());
            self.receive().await?;
        }
    }
}

/// Fails if the connection must end because it would hold too much of the worker's memory.
pub(super) fn hold(worker: &Worker, bytes: usize) -> io::Result<Held<'_>> {
    worker.budget.hold(bytes).ok_or_else(|| {
        worker.metrics().closed_connections(CloseReason::Limit).add(1);
        io::ErrorKind::OutOfMemory.into()
    })
}
