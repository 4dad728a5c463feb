//! One QUIC connection's task, which waits for datagrams, its timer and all its requests at once.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::pin,
    rc::Rc,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::{FutureExt, task::AtomicWaker};
use quinn_proto::{ConnectionEvent, ConnectionHandle, EndpointEvent};

use super::Quic;
use crate::{
    metrics::{CloseReason, Protocol},
    protocol::http3::{self, ErrorCode},
    resolve::Pending,
    worker::{
        Responder, Worker,
        deadlines::{Ticket, Waiting},
    },
};

/// A task runs before the next batch of datagrams is received, unless it is waiting for its turn. Any
/// more than this are dropped, and the client sends them again.
const MAX_WAITING_DATAGRAMS: usize = 4096;

/// How the worker's other tasks reach a connection's.
#[derive(Default)]
pub(super) struct Inbox {
    events: RefCell<Vec<ConnectionEvent>>,
    is_evicted: Cell<bool>,
    is_woken: Cell<bool>,
    waker: AtomicWaker,
}

impl Inbox {
    pub fn deliver(&self, event: ConnectionEvent) {
        let mut events = self.events.borrow_mut();
        if events.len() < MAX_WAITING_DATAGRAMS {
            events.push(event);
        }
        self.wake();
    }

    pub fn evict(&self) {
        self.is_evicted.set(true);
        self.wake();
    }

    pub fn wake(&self) {
        self.is_woken.set(true);
        self.waker.wake();
    }

    fn poll(&self, context: &Context) -> Poll<()> {
        self.waker.register(context.waker());
        if self.is_woken.get() { Poll::Ready(()) } else { Poll::Pending }
    }
}

pub(super) fn spawn(
    worker: &Rc<Worker>,
    quic: &Rc<Quic>,
    handle: ConnectionHandle,
    accepted: quinn_proto::Connection,
    socket: usize,
    is_proven: bool,
) {
    let (inbox, now) = (Rc::<Inbox>::default(), Instant::now());
    quic.inboxes.borrow_mut().insert(handle, Rc::clone(&inbox));

    let ticket = quic.by_age.borrow_mut().enter(Rc::clone(&inbox), now);
    worker.metrics().connections_accepted.add(1);
    worker.count_open_connections();
    // Boxed, since a task is moved several times as it is spawned, and this is large.
    let mut connection = Box::new(Connection {
        http3: http3::Connection::new(accepted, &worker.settings.limits, now),
        worker: Rc::clone(worker),
        quic: Rc::clone(quic),
        handle,
        inbox,
        ticket,
        socket,
        is_proven,
    });
    // The panic hook reports any panic, which then ends only this connection.
    monoio::spawn(async move { _ = AssertUnwindSafe(connection.serve()).catch_unwind().await });
}

struct Connection {
    http3: http3::Connection<Pending>,
    worker: Rc<Worker>,
    quic: Rc<Quic>,
    handle: ConnectionHandle,
    inbox: Rc<Inbox>,
    ticket: Ticket,
    socket: usize,
    /// The client has shown that it receives at its address.
    is_proven: bool,
}

impl Connection {
    /// A closed connection is forgotten at once, so that its memory is free. If the close is lost, or
    /// congestion control holds it back, the client's next packet gets a stateless reset.
    async fn serve(&mut self) {
        let quic = Rc::clone(&self.quic);
        let mut timer = pin!(monoio::time::sleep_until(self.http3.deadline().into()));
        loop {
            let now = Instant::now();
            if self.inbox.is_evicted.get() {
                self.http3.end(ErrorCode::NoError, Some(CloseReason::Limit));
            }
            let ends_turn = self.run_round(now);
            let held = quic.budget.hold(self.http3.held_bytes());
            if held.is_none() {
                self.http3.end(ErrorCode::NoError, Some(CloseReason::Limit));
            }
            self.transmit(now);
            if self.http3.is_ending() {
                self.http3.close(now);
                self.transmit(now);
                if let Some(why) = self.http3.close_reason {
                    self.worker.metrics().closed_connections(why).add(1);
                }
                return;
            }
            if ends_turn {
                self.worker.yielder.yield_now().await;
                continue;
            }
            timer.as_mut().reset(self.http3.deadline().into());
            poll_fn(|context| {
                // The requests are polled first, so that a busy client cannot starve them.
                let has_work = self.http3.poll(|pending| pending.poll(context)).is_ready()
                    || self.inbox.poll(context).is_ready()
                    || timer.as_mut().poll(context).is_ready();
                if has_work { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    /// Returns true if the connection's turn has ended.
    fn run_round(&mut self, now: Instant) -> bool {
        self.inbox.is_woken.set(false);
        self.worker.idle.note_work();
        for datagram in self.inbox.events.take() {
            self.http3.receive(datagram, now);
        }
        let (worker, transport) = (&self.worker, &mut self.http3.quic);
        // The endpoint is told of the connection's end only once, when this is dropped.
        while let Some(event) = transport.poll_endpoint_events().filter(|it| !it.is_drained()) {
            let reply = self.quic.endpoint.borrow_mut().handle_event(self.handle, event);
            if let Some(event) = reply {
                transport.handle_event(event);
            }
        }

        let serves = |server_name: Option<&str>, peer, authority: &[u8]| {
            worker.serves(server_name, peer, authority)
        };
        let input = http3::Input { now, wall_time: worker.clock.wall(now), serves: &serves };
        let Responder { resolver, server } = &mut *worker.responder.borrow_mut();
        let ends_turn =
            server.respond_http3(&mut resolver.handler(input.wall_time), &mut self.http3, input);
        worker.metrics().requests(Protocol::Http3).add(server.waits.len() as u64);
        for &waited in &server.waits {
            worker.metrics().latency.record(waited + now.elapsed(), 1);
        }
        if !self.is_proven && self.http3.has_finished_handshake() {
            self.is_proven = true;
            self.quic.unproven.borrow_mut().prove();
        }
        if self.http3.is_busy() {
            self.quic.by_age.borrow_mut().wait(self.ticket, Waiting::Untimed, now);
        }
        ends_turn
    }

    fn transmit(&mut self, now: Instant) {
        let (socket, out) = (&self.quic.sockets[self.socket], &mut *self.quic.out.borrow_mut());
        while !self.http3.has_peer_closed {
            out.clear();
            match self.http3.quic.poll_transmit(now, socket.max_datagrams(), out) {
                Some(transmit) => socket.send(&transmit, out),
                None => return,
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let quic = &self.quic;
        quic.endpoint.borrow_mut().handle_event(self.handle, EndpointEvent::drained());
        quic.inboxes.borrow_mut().remove(&self.handle);
        if !self.is_proven {
            quic.unproven.borrow_mut().abandon(Instant::now());
        }
        quic.by_age.borrow_mut().leave(self.ticket);
        self.worker.metrics().quic_unconfirmed_answers.add(self.http3.unconfirmed_answers() as u64);
        self.worker.count_open_connections();
    }
}
