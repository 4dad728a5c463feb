//! The loop of an HTTP/2 connection, which waits for its socket and all its streams at once.

use std::{future::poll_fn, io, pin::pin, rc::Rc, task::Poll, time::Instant};

use super::{Connection, socket::hold};
use crate::{
    metrics::Protocol,
    protocol::{Batch, Next, http2},
    resolve::Pending,
    worker::{Responder, deadlines::Waiting},
};

type Http2 = http2::Connection<Pending>;

impl Connection {
    /// The inbox already holds the first bytes.
    pub(super) async fn serve_http2(&mut self, mut now: Instant) -> io::Result<()> {
        let worker = Rc::clone(&self.worker);
        let mut http2 = Http2::new(worker.clock.wall(now));
        loop {
            let mut out = worker.buffers.borrow();
            let batch = self.run_round(&mut http2, now, &mut out);
            self.discard(batch.consumed);
            let _held = hold(&worker, http2.held_bytes())?;
            if batch.answers > 0 {
                self.wait(Waiting::Progress, now);
            }
            let waits = worker.responder.borrow().server.waits.len() as u64;
            self.send_batch(out, batch).await?;
            let sent_at = Instant::now();
            worker.metrics().latency.record(sent_at - now, batch.answers - waits);
            now = match batch.next {
                Next::Answer => {
                    self.count_eager_step().await;
                    Instant::now()
                }
                Next::Read => self.wait_for_event(&mut http2, sent_at).await?,
                Next::Close => return self.close_http2(&http2, sent_at).await,
            };
        }
    }

    fn run_round(&self, http2: &mut Http2, now: Instant, out: &mut Vec<u8>) -> Batch {
        let (worker, peer) = (&self.worker, self.session.peer);
        let server_name = self.transport.as_ref().and_then(|it| it.server_name());
        let serves = |authority: &[u8]| worker.serves(server_name, peer, authority);
        let input =
            http2::Input { bytes: &self.inbox, peer, now: worker.clock.wall(now), serves: &serves };
        let Responder { resolver, server } = &mut *worker.responder.borrow_mut();
        let batch = server.respond_http2(&mut resolver.handler(input.now), http2, input, out);
        worker.metrics().requests(Protocol::Http2).add(batch.answers);
        for &took in &server.waits {
            worker.metrics().latency.record(took, 1);
        }
        batch
    }

    /// Waits until there is something to do, and returns when that was.
    async fn wait_for_event(&mut self, http2: &mut Http2, now: Instant) -> io::Result<Instant> {
        self.is_in_request = http2.has_streams() || !self.inbox.is_empty();
        if !self.is_in_request {
            self.wait(Waiting::NextStream, now);
        }
        let needs_more_than_a_read = http2.has_streams() || http2.deadline.is_some();
        if needs_more_than_a_read && !Box::pin(self.wait_for_work_or_bytes(http2, now)).await? {
            return Ok(Instant::now());
        }
        let received = self.receive_http().await;
        if self.worker.deadlines.borrow().is_taken(self.ticket) {
            let mut out = Vec::new();
            http2.say_goodbye(&mut out);
            self.send_last_words(out);
            return Err(io::ErrorKind::TimedOut.into());
        }
        received
    }

    /// Returns true if there are bytes to read. A read cannot be abandoned without losing its
    /// bytes, so this waits only for the socket to become readable.
    async fn wait_for_work_or_bytes(
        &mut self,
        http2: &mut Http2,
        now: Instant,
    ) -> io::Result<bool> {
        // Each stream has its own deadline, so that one slow visitor of a balancer harms no other.
        if http2.has_streams() {
            self.wait(Waiting::Untimed, now);
        }
        let time_left = http2.deadline.map(|due| due.since(self.worker.clock.wall(now)));
        let mut timer = pin!(time_left.map(monoio::time::sleep));
        let is_readable = {
            let mut readable = pin!(self.stream.driven()?.readable(false));
            let mut drain_started = pin!(self.worker.drain_started.notified());
            poll_fn(|context| {
                // The streams are polled first, so that a busy socket cannot starve them.
                let has_work = http2.poll(|pending| pending.poll(context)).is_ready()
                    || timer
                        .as_mut()
                        .as_pin_mut()
                        .is_some_and(|timer| timer.poll(context).is_ready())
                    || drain_started.as_mut().poll(context).is_ready()
                    || self.worker.shared.health.is_draining() && http2.is_open();
                if has_work {
                    Poll::Ready(false)
                } else {
                    readable.as_mut().poll(context).map(|_| true)
                }
            })
            .await
        };
        if http2.has_streams() || !is_readable {
            self.wait(Waiting::Progress, Instant::now());
        }
        Ok(is_readable)
    }

    /// The client is still likely to send acknowledgements, so this always lingers.
    async fn close_http2(&mut self, http2: &Http2, now: Instant) -> io::Result<()> {
        match http2.close_reason {
            Some(why) => self.worker.metrics().closed_connections(why).add(1),
            // The daemon is stopping, and gives an idle connection only a moment.
            None => self.wait(Waiting::NextRequest, now),
        }
        Box::pin(self.linger()).await
    }
}
