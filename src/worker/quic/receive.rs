//! The tasks that take datagrams from a worker's sockets, and from other threads.

use std::{
    io,
    os::fd::AsRawFd,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
};

use tokio::sync::mpsc;

use super::{
    Quic,
    socket::{BATCH, Datagram, Socket},
};
use crate::{system::socket, worker::Worker};

impl Quic {
    /// The tasks run until the worker ends, since open connections need them during a stop too.
    pub fn start(
        self: &Rc<Self>,
        worker: &Rc<Worker>,
        passed_on: mpsc::Receiver<Datagram>,
    ) -> io::Result<()> {
        let receiver = Receiver { worker: Rc::clone(worker), quic: Rc::clone(self) };
        for (index, socket) in self.sockets.iter().enumerate() {
            if !worker.settings.busy_poll.is_zero() {
                socket::allow_busy_poll(&socket.udp);
            }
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
        loop {
            _ = self.worker.yielder.yielding(readiness.readable(false)).await;
            socket.receive(&mut buffer, |datagram| {
                self.worker
                    .idle
                    .note_arrival(socket.udp.as_raw_fd(), datagram.remote.ip().to_canonical());
                self.route(datagram)
            });
        }
    }

    fn route(&self, datagram: Datagram) {
        match self.quic.router.routing().owner(&datagram.bytes) {
            Some(owner) if owner == self.worker.index => self.handle(datagram),
            Some(owner) => self.quic.router.pass_on(datagram, owner),
            None => {}
        }
    }

    async fn take_passed_on(self, mut queue: mpsc::Receiver<Datagram>) {
        let mut batch = Vec::new();
        while self.worker.yielder.yielding(queue.recv_many(&mut batch, BATCH)).await > 0 {
            batch.drain(..).for_each(|datagram| self.handle(datagram));
        }
    }

    /// The panic hook reports any panic, which then costs only this datagram.
    fn handle(&self, datagram: Datagram) {
        _ = panic::catch_unwind(AssertUnwindSafe(|| self.quic.handle(&self.worker, datagram)));
    }
}
