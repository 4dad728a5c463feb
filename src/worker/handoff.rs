//! Spreads the connections of one inherited socket over the workers.
//!
//! If the workers all waited on that socket, each connection would wake every one of them, and the
//! quickest would get most. So one thread accepts, and hands each connection to the next worker.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::fd::OwnedFd,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use tokio::sync::mpsc::{self, Permit};

use super::{Driver, ListenerKind, accept};

/// How many connections may wait for one worker. When all queues are full, connections wait in the
/// kernel's backlog.
const QUEUED: usize = 16;
const BACK_OFF: Duration = Duration::from_millis(1);
/// How soon the thread notices that the workers have stopped.
pub(super) const CHECK_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// An error means that the process is out of descriptors, so the worker should close a connection.
pub(super) type Accepted = Result<(OwnedFd, Option<SocketAddr>), Errno>;

/// A worker's end.
pub(super) type Handoff = mpsc::Receiver<Accepted>;

pub struct Distributor {
    listener: TcpListener,
    workers: Vec<mpsc::Sender<Accepted>>,
}

impl Distributor {
    pub fn new(
        listener: TcpListener,
        kind: ListenerKind,
        workers: usize,
    ) -> io::Result<(Self, Vec<Handoff>)> {
        accept::prepare(&listener, kind)?;
        let (workers, handoffs) = (0..workers).map(|_| mpsc::channel(QUEUED)).unzip();
        Ok((Self { listener, workers }, handoffs))
    }

    /// Runs until every worker has stopped taking connections. Later ones wait for the next process.
    pub fn run(self, driver: Driver) {
        let mut next = 0;
        while !self.workers.iter().all(mpsc::Sender::is_closed) {
            if poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&CHECK_EVERY)) != Ok(1)
            {
                continue;
            }
            // The place is reserved first, so that no connection is accepted that no worker will take.
            let Some((index, place)) = self.reserve(next) else {
                std::thread::sleep(BACK_OFF);
                continue;
            };
            match accept::accept(&self.listener, driver) {
                Err(Errno::AGAIN | Errno::CONNABORTED | Errno::INTR) => continue,
                Err(error) => {
                    place.send(Err(error));
                    std::thread::sleep(accept::BACK_OFF);
                }
                accepted => place.send(accepted),
            }
            next = index + 1;
        }
    }

    /// The next worker in turn. One whose queue is half full may be stalled, and comes last.
    fn reserve(&self, next: usize) -> Option<(usize, Permit<'_, Accepted>)> {
        let in_turn = self.workers.iter().enumerate().cycle().skip(next).take(self.workers.len());
        let keeping_up = in_turn.clone().filter(|(_, worker)| worker.capacity() > QUEUED / 2);
        keeping_up
            .chain(in_turn)
            .find_map(|(index, worker)| Some((index, worker.try_reserve().ok()?)))
    }
}
