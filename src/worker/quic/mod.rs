//! A worker's QUIC: it admits new connections, and delivers each datagram to its connection's task.
//!
//! QUIC's connections have limits of their own, so that no flood of them can displace TCP's.

mod connection;
mod handoff;
mod receive;
mod socket;
mod unproven;

use std::{cell::RefCell, io, rc::Rc, time::Instant};

pub use handoff::QuicListeners;
use hashbrown::HashMap;
use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, Incoming, Transmit};
use tokio::sync::mpsc;

use self::{
    connection::Inbox,
    handoff::Router,
    socket::{Datagram, Socket},
    unproven::Unproven,
};
use super::{Settings, Worker, budget::Budget, deadlines::Deadlines};
use crate::{metrics::CloseReason, protocol::http3};

/// Past this many, the longest idle is closed. No descriptor limits them, as it does for TCP.
const MAX_CONNECTIONS: usize = 4096;
/// If one in this many of those places is taken by a handshake with an unproven address, new clients
/// must prove theirs first. That costs them a round trip, and hopd no memory.
const UNPROVEN_ONE_IN: usize = 8;
/// The memory that slow clients may hold.
const BUDGET_BYTES: usize = 64 << 20;

pub(super) struct Quic {
    endpoint: RefCell<Endpoint>,
    sockets: Vec<Socket>,
    router: Router,
    inboxes: RefCell<HashMap<ConnectionHandle, Rc<Inbox>>>,
    /// The connections, in the order of their last requests.
    by_age: RefCell<Deadlines<Rc<Inbox>>>,
    max_connections: usize,
    unproven: RefCell<Unproven>,
    budget: Budget,
    /// Holds the datagrams that are about to be sent.
    out: RefCell<Vec<u8>>,
}

impl Quic {
    /// Also returns the queue that [`start`](Self::start) takes.
    pub fn new(
        listeners: QuicListeners,
        settings: &Settings,
        worker: usize,
    ) -> io::Result<(Rc<Self>, mpsc::Receiver<Datagram>)> {
        let QuicListeners { sockets, router, passed_on, reset_key } = listeners;
        let tls =
            settings.tls.as_ref().ok_or_else(|| io::Error::other("QUIC needs certificates"))?;
        let endpoint =
            http3::endpoint(tls, settings.timeouts, &reset_key, router.routing(), worker)?;
        let max_connections = settings.connections_per_worker.min(MAX_CONNECTIONS);
        let quic = Rc::new(Self {
            endpoint: RefCell::new(endpoint),
            sockets,
            router,
            inboxes: RefCell::default(),
            by_age: RefCell::default(),
            max_connections,
            unproven: RefCell::new(Unproven::new(max_connections.div_ceil(UNPROVEN_ONE_IN))),
            budget: Budget::new(BUDGET_BYTES),
            out: RefCell::default(),
        });
        Ok((quic, passed_on))
    }

    pub fn open_connections(&self) -> usize {
        self.by_age.borrow().open()
    }

    /// Makes every connection run a round, in which it notices that the daemon is stopping.
    pub fn wake_all(&self) {
        self.inboxes.borrow().values().for_each(|inbox| inbox.wake());
    }

    fn handle(self: &Rc<Self>, worker: &Rc<Worker>, datagram: Datagram) {
        let Datagram { socket, remote, local_ip, ecn, bytes } = datagram;
        let (now, out) = (Instant::now(), &mut *self.out.borrow_mut());
        out.clear();
        let event = self.endpoint.borrow_mut().handle(now, remote, local_ip, ecn, bytes, out);
        let reply = match event {
            Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                if let Some(inbox) = self.inboxes.borrow().get(&handle) {
                    inbox.deliver(event);
                }
                None
            }
            Some(DatagramEvent::NewConnection(incoming)) => {
                self.admit(worker, incoming, socket, now, out)
            }
            Some(DatagramEvent::Response(reply)) => Some(reply),
            None => None,
        };
        if let Some(reply) = &reply {
            self.sockets[socket].send(reply, out);
        }
    }

    /// Returns the reply, if the client is turned away with one.
    fn admit(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        incoming: Incoming,
        socket: usize,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Option<Transmit> {
        let mut endpoint = self.endpoint.borrow_mut();
        // A refusal would make a browser avoid QUIC for minutes. Without one, it sends its packet
        // again, to the next process, or its attempt over TCP wins.
        if worker.shared.health.is_draining() {
            endpoint.ignore(incoming);
            return None;
        }
        let is_proven = incoming.remote_address_validated();
        if !is_proven && !self.unproven.borrow_mut().admit(now) {
            worker.metrics().quic_retries.add(1);
            let retry = endpoint.retry(incoming, out);
            return retry.map_err(|error| endpoint.ignore(error.into_incoming())).ok();
        }
        match endpoint.accept(incoming, now, out, None) {
            Ok((handle, accepted)) => {
                drop(endpoint);
                self.make_room();
                connection::spawn(worker, self, handle, accepted, socket, is_proven);
                None
            }
            Err(refusal) => {
                if !is_proven {
                    self.unproven.borrow_mut().abandon(now);
                }
                let is_answered = refusal.response.is_some();
                worker.metrics().closed_connections(CloseReason::Tls).add(is_answered.into());
                refusal.response
            }
        }
    }

    fn make_room(&self) {
        let mut by_age = self.by_age.borrow_mut();
        if by_age.staying() >= self.max_connections
            && let Some(inbox) = by_age.take_longest_waiting()
        {
            inbox.evict();
        }
    }
}
