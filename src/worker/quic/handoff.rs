//! Gets each datagram to the worker that has its connection.
//!
//! Each worker has sockets of its own, and the kernel chooses among them by the connection's id. A
//! worker passes on any datagram that reaches it by mistake, such as one that waited out a restart.

use std::{io, net::UdpSocket, sync::Arc};

use tokio::sync::mpsc;

use super::socket::{Datagram, Socket};
use crate::{
    protocol::http3::{ResetKey, Routing},
    system::socket,
};

/// How many datagrams may wait for one worker. More are dropped, and their clients send them again.
const QUEUED: usize = 1024;

#[derive(Clone)]
pub(super) struct Router(Arc<[mpsc::Sender<Datagram>]>);

impl Router {
    pub fn routing(&self) -> Routing {
        Routing { workers: self.0.len() }
    }

    pub fn pass_on(&self, datagram: Datagram, owner: usize) {
        _ = self.0[owner].try_send(datagram);
    }
}

/// One worker's share of the QUIC listeners.
pub struct QuicListeners {
    pub(super) sockets: Vec<Socket>,
    pub(super) router: Router,
    pub(super) passed_on: mpsc::Receiver<Datagram>,
    pub(super) reset_key: ResetKey,
}

impl QuicListeners {
    /// Takes each worker's sockets, which were bound in the order of the workers.
    pub fn new(by_worker: Vec<Vec<UdpSocket>>, reset_key: ResetKey) -> io::Result<Vec<Self>> {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            by_worker.iter().map(|_| mpsc::channel(QUEUED)).unzip();
        let router = Router(senders.into());
        if let [first, _, ..] = &by_worker[..] {
            // This fails if the workers share one socket. They then pass datagrams on.
            for socket in first {
                _ = socket::steer(socket, &router.routing().program());
            }
        }
        let listeners = by_worker.into_iter().zip(receivers).map(|(sockets, passed_on)| {
            Ok(Self {
                sockets: Socket::all(sockets)?,
                router: router.clone(),
                passed_on,
                reset_key,
            })
        });
        listeners.collect()
    }
}
