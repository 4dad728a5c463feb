//! Carries datagrams between clients and a server, as a bad network would.

use std::{
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Client,
    Server,
}

/// Stops when it is dropped.
pub struct Relay {
    pub address: SocketAddr,
    _running: Arc<()>,
}

impl Relay {
    /// Drops one datagram in ten, and delays the others by up to 20 ms, which also reorders them.
    pub fn lossy(server: SocketAddr) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self::new(server, move |_, _| {
            (random.u8(..10) > 0).then(|| Duration::from_millis(random.u64(..20)))
        })
    }

    /// `delay` says how long to hold each datagram, or `None` to drop it.
    pub fn new(
        server: SocketAddr,
        mut delay: impl FnMut(Sender, &[u8]) -> Option<Duration> + Send + 'static,
    ) -> Self {
        let (front, running) = (bind(), Arc::new(()));
        let (address, is_running) = (front.local_addr().unwrap(), Arc::downgrade(&running));
        std::thread::spawn(move || {
            // The first socket faces the clients. Each other faces the server, for one client.
            let (mut sockets, mut held) = (vec![(front, address)], Vec::new());
            while is_running.strong_count() > 0 {
                let mut waits =
                    Vec::from_iter(sockets.iter().map(|it| PollFd::new(&it.0, PollFlags::IN)));
                _ = poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }));
                for at in 0..sockets.len() {
                    let mut buffer = [0; 2048];
                    let Ok((len, from)) = sockets[at].0.recv_from(&mut buffer) else { continue };
                    let (sender, by, to) = match sockets.iter().position(|it| it.1 == from) {
                        _ if at > 0 => (Sender::Server, 0, sockets[at].1),
                        Some(known) => (Sender::Client, known, server),
                        None => {
                            sockets.push((bind(), from));
                            (Sender::Client, sockets.len() - 1, server)
                        }
                    };
                    let due = delay(sender, &buffer[..len]).map(|it| Instant::now() + it);
                    held.extend(due.map(|due| (due, by, to, buffer[..len].to_vec())));
                }
                for (_, by, to, bytes) in held.extract_if(.., |it| it.0 <= Instant::now()) {
                    _ = sockets[by].0.send_to(&bytes, to);
                }
            }
        });
        Self { address, _running: running }
    }
}

fn bind() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}
