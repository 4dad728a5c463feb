//! The loop of an HTTP/1.1 connection, which waits for one thing at a time.

use std::{
    future::poll_fn,
    io,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Connection;
use crate::{
    metrics::Protocol,
    protocol::Next,
    worker::{buffers::Buffers, deadlines::Waiting},
};

/// A client that has only closed its own direction looks like one that has gone. It still gets any
/// answer that is ready within this time.
const CHECK_FOR_CLOSE_EVERY: Duration = Duration::from_millis(500);

impl Connection {
    /// The inbox already holds the first bytes.
    pub(super) async fn serve_http1(&mut self, mut received_at: Instant) -> io::Result<()> {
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
            self.worker.metrics().requests(Protocol::Http1).add(batch.answers);
            // A client that pipelines keeps its large buffer, which spares its next batch a second
            // read.
            if batch.answers > 1 && self.inbox.capacity() <= Buffers::BYTES {
                self.inbox.drain(..batch.consumed);
            } else {
                self.discard(batch.consumed);
            }
            self.send_batch(out, batch).await?;
            if batch.answers > 0 {
                let now = Instant::now();
                self.worker.metrics().latency.record(now - received_at, batch.answers);
                self.is_in_request = !self.inbox.is_empty();
                self.wait(
                    if self.is_in_request { Waiting::Progress } else { Waiting::NextRequest },
                    now,
                );
            }
            match batch.next {
                Next::Read => {
                    received_at = self.receive_http().await?;
                    started_at = received_at;
                }
                Next::Answer if self.session.pending.awaits_password() => {
                    started_at = Box::pin(self.wait_while_open()).await?
                }
                Next::Answer => started_at = self.wait_for_pending().await,
                Next::Close if self.inbox.is_empty() => return Ok(()),
                // Boxed, so that this rare future does not enlarge every connection's task.
                Next::Close => return Box::pin(self.linger()).await,
            }
        }
    }

    /// Like [`wait_for_pending`](Self::wait_for_pending), but fails if the client closes the
    /// connection. That drops the request, and with it its place in the backend's queue.
    async fn wait_while_open(&mut self) -> io::Result<Instant> {
        loop {
            let waited = monoio::time::timeout(CHECK_FOR_CLOSE_EVERY, self.wait_for_pending());
            if let Ok(now) = waited.await {
                return Ok(now);
            }
            let socket = PollFd::new(&self.stream, PollFlags::RDHUP);
            if poll(&mut [socket], Some(&Timespec::default())) == Ok(1) {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Returns when the wait ended.
    async fn wait_for_pending(&mut self) -> Instant {
        // Time spent waiting for an origin does not count towards the client's timeout.
        let awaits_origin = self.session.pending.awaits_origin();
        if awaits_origin {
            self.wait(Waiting::Untimed, Instant::now());
        }
        poll_fn(|context| self.session.pending.poll(context)).await;
        let now = Instant::now();
        if awaits_origin {
            self.wait(Waiting::Progress, now);
        }
        now
    }
}
