//! The tasks that take datagrams from a worker's sockets, and from other threads.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
};

use tokio::sync::mpsc;

use super::{
    Quic,
    socket::{BATCH, Datagram, Socket},
};
use crate::{
    protocol::http3::Routing,
    worker::{Driver, Worker},
};

/// Under epoll, yielding takes up to a millisecond, so more is done between yields.
const BATCHES_UNDER_EPOLL: usize = 4;

impl Quic {
    /// The tasks run until the worker ends, since open connections need them during a stop too.
    pub fn start(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        passed_on: mpsc::Receiver<Datagram>,
    ) -> io::Result<()> {
        let receiver = Receiver { worker: Rc::clone(worker), quic: Rc::clone(self) };
        for (index, socket) in self.sockets.iter().enumerate().filter(|_| !self.is_distributed) {
            let readiness = monoio::net::udp::UdpSocket::from_std(socket.udp.try_clone()?)?;
            monoio::spawn(receiver.clone().read_socket(index, readiness));
        }
        monoio::spawn(receiver.take_passed_on(passed_on));
        Ok(())
    }
}

#[derive(Clone)]
struct Receiver {
    worker: Rc<Worker>,
    quic: Rc<Quic>,
}

impl Receiver {
    async fn read_socket(self, index: usize, readiness: monoio::net::udp::UdpSocket) {
        let (socket, mut buffer) = (&self.quic.sockets[index], Socket::buffer());
        let batches = if self.worker.driver == Driver::Epoll { BATCHES_UNDER_EPOLL } else { 1 };
        loop {
            _ = self.worker.yielder.yielding(readiness.readable(false)).await;
            _ = (0..batches).all(|_| socket.receive(&mut buffer, |datagram| self.route(datagram)));
        }
    }

    /// A handshake stays where the kernel delivers it, since a client's address may not change
    /// during one.
    fn route(&self, datagram: Datagram) {
        if Routing::is_handshake(&datagram.bytes)
            || self.quic.router.routing().owner(&datagram.bytes) == Some(self.worker.index)
        {
            self.handle(datagram);
        } else {
            self.quic.router.pass_on(datagram);
        }
    }

    async fn take_passed_on(self, mut queue: mpsc::Receiver<Datagram>) {
        let mut batch = Vec::new();
        let limit = BATCH * BATCHES_UNDER_EPOLL;
        while self.worker.yielder.yielding(queue.recv_many(&mut batch, limit)).await > 0 {
            batch.drain(..).for_each(|datagram| self.handle(datagram));
        }
    }

    /// The panic hook reports any panic, which then costs only this datagram.
    fn handle(&self, datagram: Datagram) {
        _ = panic::catch_unwind(AssertUnwindSafe(|| self.quic.handle(&self.worker, datagram)));
    }
}
