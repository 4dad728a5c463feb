//! The loop of an HTTP/1.1 connection, which waits for one thing at a time.

use std::{future::poll_fn, io, time::Instant};

use super::Connection;
use crate::{
    metrics::Protocol,
    protocol::Next,
    worker::{buffers::Buffers, deadlines::Waiting},
};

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
            self.send(out, batch.next == Next::Close).await?;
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
                Next::Answer => started_at = self.wait_for_pending().await,
                Next::Close if self.inbox.is_empty() => return Ok(()),
                // Boxed, so that this rare future does not enlarge every connection's task.
                Next::Close => return Box::pin(self.linger()).await,
            }
        }
    }

    /// Returns when the wait ended.
    async fn wait_for_pending(&mut self) -> Instant {
        // Time spent waiting for an origin does not count towards the client's timeout.
        let awaits_origin = self.session.http1.pending.awaits_origin();
        if awaits_origin {
            self.wait(Waiting::Untimed, Instant::now());
        }
        poll_fn(|context| self.session.http1.pending.poll(context)).await;
        let now = Instant::now();
        if awaits_origin {
            self.wait(Waiting::Progress, now);
        }
        now
    }
}
