//! Connection timeouts without timers: finds the connection that has waited longest, in constant
//! time.
//!
//! All waits of one kind have the same timeout, so a queue in order of arrival is also in order of
//! deadline. Each queue is a circular, doubly linked list of slots, with an empty sentinel slot.
//! The sentinels are the first slots, one for each kind of wait.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    FirstByte,
    NextRequest,
    /// The same on an HTTP/2 connection.
    NextStream,
    /// Waiting for the rest of a request, or for the client to read the response.
    Progress,
    /// Waiting for an origin or for the streams of HTTP/2 or HTTP/3, which have timeouts of their own.
    Untimed,
}

const QUEUES: [Waiting; 5] = [
    Waiting::FirstByte,
    Waiting::NextRequest,
    Waiting::NextStream,
    Waiting::Progress,
    Waiting::Untimed,
];

/// The index of a connection's slot.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket(usize);

struct Slot<T> {
    /// `None` once the connection has been taken to be cut off.
    connection: Option<T>,
    since: Instant,
    previous: usize,
    next: usize,
}

pub(super) struct Deadlines<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<usize>,
    /// The number of connections that have been taken to be cut off, and have not closed yet.
    closing: usize,
}

impl<T> Default for Deadlines<T> {
    fn default() -> Self {
        let since = Instant::now();
        let sentinels =
            (0..QUEUES.len()).map(|at| Slot { connection: None, since, previous: at, next: at });
        Self { slots: sentinels.collect(), vacant: Vec::new(), closing: 0 }
    }
}

impl<T> Deadlines<T> {
    pub fn open(&self) -> usize {
        self.slots.len() - QUEUES.len() - self.vacant.len()
    }

    /// The number of open connections that are not being cut off.
    pub fn staying(&self) -> usize {
        debug_assert!(self.closing <= self.open());
        self.open() - self.closing
    }

    pub fn enter(&mut self, connection: T, now: Instant) -> Ticket {
        let at = self.vacant.pop().unwrap_or(self.slots.len());
        let slot = Slot { connection: Some(connection), since: now, previous: at, next: at };
        match self.slots.get_mut(at) {
            Some(vacant) => *vacant = slot,
            None => self.slots.push(slot),
        }
        self.wait(Ticket(at), Waiting::FirstByte, now);
        Ticket(at)
    }

    /// Moves the connection to the back of the queue for `waiting`, which restarts its timeout.
    pub fn wait(&mut self, Ticket(at): Ticket, waiting: Waiting, now: Instant) {
        if self.slots[at].connection.is_none() {
            return;
        }
        self.unlink(at);
        let sentinel = waiting as usize;
        let last = std::mem::replace(&mut self.slots[sentinel].previous, at);
        self.slots[last].next = at;
        let slot = &mut self.slots[at];
        (slot.previous, slot.next, slot.since) = (last, sentinel, now);
    }

    /// Whether the connection has been taken to be cut off.
    pub fn is_taken(&self, Ticket(at): Ticket) -> bool {
        self.slots[at].connection.is_none()
    }

    pub fn leave(&mut self, Ticket(at): Ticket) {
        debug_assert!(at >= QUEUES.len() && self.vacant.last() != Some(&at), "it has left already");
        self.unlink(at);
        self.closing -= usize::from(self.slots[at].connection.take().is_none());
        self.vacant.push(at);
    }

    pub fn take_overdue(&mut self, waiting: Waiting, timeout: Duration, now: Instant) -> Option<T> {
        let at = self.first(waiting)?;
        (now.saturating_duration_since(self.slots[at].since) >= timeout).then(|| self.take(at))?
    }

    pub fn take_longest_waiting(&mut self) -> Option<T> {
        let firsts = QUEUES.into_iter().filter_map(|waiting| self.first(waiting));
        let at = firsts.min_by_key(|&at| self.slots[at].since)?;
        self.take(at)
    }

    fn first(&self, waiting: Waiting) -> Option<usize> {
        Some(self.slots[waiting as usize].next).filter(|&at| at >= QUEUES.len())
    }

    fn take(&mut self, at: usize) -> Option<T> {
        self.unlink(at);
        debug_assert!(self.slots[at].connection.is_some(), "a queue holds only open connections");
        self.closing += 1;
        self.slots[at].connection.take()
    }

    fn unlink(&mut self, at: usize) {
        let Slot { previous, next, .. } = self.slots[at];
        debug_assert_eq!((self.slots[previous].next, self.slots[next].previous), (at, at));
        self.slots[previous].next = next;
        self.slots[next].previous = previous;
        (self.slots[at].previous, self.slots[at].next) = (at, at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn activity_moves_a_connection_to_the_back() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut deadlines = Deadlines::default();
        let [a, b, c] = ['a', 'b', 'c'].map(|name| deadlines.enter(name, start));
        deadlines.wait(b, Waiting::NextRequest, at(1));
        deadlines.wait(a, Waiting::NextRequest, at(2));
        deadlines.wait(b, Waiting::NextRequest, at(3));

        assert_eq!(deadlines.take_longest_waiting(), Some('c'));
        deadlines.wait(c, Waiting::NextRequest, at(3));
        let mut overdue = || deadlines.take_overdue(Waiting::NextRequest, at(5) - start, at(7));
        assert_eq!([overdue(), overdue()], [Some('a'), None]);
        assert_eq!((deadlines.open(), deadlines.staying()), (3, 1));

        for ticket in [a, b, c] {
            deadlines.leave(ticket);
        }
        assert_eq!((deadlines.open(), deadlines.take_longest_waiting()), (0, None));
    }
}
