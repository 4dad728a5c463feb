//! Gets each datagram to the worker that has its connection.
//!
//! Each worker usually has sockets of its own, and the kernel chooses among them by the client's
//! address. A worker then passes on only the datagrams of a client whose address has changed. An
//! inherited socket cannot be split like that, so one thread reads it and passes everything on.

use std::{io, net::UdpSocket, sync::Arc};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::mpsc;

use super::socket::{Datagram, Socket};
use crate::{
    protocol::http3::{ResetKey, Routing},
    worker::handoff::CHECK_EVERY,
};

/// How many datagrams may wait for one worker. More are dropped, and their clients send them again.
const QUEUED: usize = 1024;

#[derive(Clone)]
pub(super) struct Router(Arc<[mpsc::Sender<Datagram>]>);

impl Router {
    pub fn routing(&self) -> Routing {
        Routing { workers: self.0.len() }
    }

    pub fn pass_on(&self, datagram: Datagram) {
        if let Some(owner) = self.routing().owner(&datagram.bytes) {
            _ = self.0[owner].try_send(datagram);
        }
    }
}

/// One worker's share of the QUIC listeners.
pub struct QuicListeners {
    pub(super) sockets: Vec<Socket>,
    /// The worker only sends on its sockets, because a [`QuicDistributor`] reads them.
    pub(super) is_distributed: bool,
    pub(super) router: Router,
    pub(super) passed_on: mpsc::Receiver<Datagram>,
    pub(super) reset_key: ResetKey,
}

impl QuicListeners {
    /// Takes each worker's sockets. They are either all its own, or all copies of the same ones.
    pub fn new(
        by_worker: Vec<Vec<UdpSocket>>,
        are_copies: bool,
        reset_key: ResetKey,
    ) -> io::Result<(Vec<Self>, Option<QuicDistributor>)> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            by_worker.iter().map(|_| mpsc::channel(QUEUED)).unzip();
        let router = Router(senders.into());
        let distributor = match &by_worker[..] {
            [sockets, _, ..] if are_copies => {
                let copies = sockets.iter().map(UdpSocket::try_clone).collect::<Result<_, _>>()?;
                Some(QuicDistributor { sockets: Socket::all(copies)?, router: router.clone() })
            }
            _ => None,
        };
        let is_distributed = distributor.is_some();
        let listeners = by_worker.into_iter().zip(receivers).map(|(sockets, passed_on)| {
            let (sockets, router) = (Socket::all(sockets)?, router.clone());
            Ok(Self { sockets, is_distributed, router, passed_on, reset_key })
        });
        Ok((listeners.collect::<io::Result<_>>()?, distributor))
    }
}

pub struct QuicDistributor {
    sockets: Vec<Socket>,
    router: Router,
}

impl QuicDistributor {
    /// Runs until every worker has stopped. Later datagrams wait for the next process.
    pub fn run(self) {
        let mut buffer = Socket::buffer();
        let mut waits =
            Vec::from_iter(self.sockets.iter().map(|it| PollFd::new(&it.udp, PollFlags::IN)));
        loop {
            _ = poll(&mut waits, Some(&CHECK_EVERY));
            if self.router.0.iter().all(mpsc::Sender::is_closed) {
                return;
            }
            for socket in &self.sockets {
                socket.receive(&mut buffer, |datagram| self.router.pass_on(datagram));
            }
        }
    }
}
