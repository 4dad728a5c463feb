//! Which worker a datagram belongs to. The first two bytes of its connection id say so.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator};

const ID_BYTES: usize = 8;
/// Set in the first byte of a handshake's packets.
const LONG_HEADER: u8 = 0x80;

#[derive(Debug, Clone, Copy)]
pub struct Routing {
    pub workers: usize,
}

impl Routing {
    /// A client makes up the id in its first packet, so new connections spread evenly. The worker
    /// that gets that packet then issues only ids that lead back to itself.
    pub fn owner(self, datagram: &[u8]) -> Option<usize> {
        // A long header has the version and the id's length before the id.
        let id = datagram.get(if Self::is_handshake(datagram) { 6 } else { 1 }..)?;
        Some(usize::from(u16::from_be_bytes(*id.first_chunk()?)) % self.workers)
    }

    pub fn is_handshake(datagram: &[u8]) -> bool {
        datagram.first().is_some_and(|byte| byte & LONG_HEADER != 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct IdGenerator {
    pub routing: Routing,
    pub worker: usize,
}

impl ConnectionIdGenerator for IdGenerator {
    fn generate_cid(&mut self) -> ConnectionId {
        let (mut id, workers) = (rand::random::<[u8; ID_BYTES]>(), self.routing.workers);
        let multiple = rand::random_range(0..(1 << 16) / workers) * workers;
        id[..2].copy_from_slice(&((multiple + self.worker) as u16).to_be_bytes());
        ConnectionId::new(&id)
    }

    fn cid_len(&self) -> usize {
        ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_leads_back_to_its_worker_in_both_forms_of_header() {
        for routing in [1, 3, 4, 63, 1000].map(|workers| Routing { workers }) {
            for worker in (0..routing.workers).cycle().take(2000) {
                let id = IdGenerator { routing, worker }.generate_cid();
                for header in [&b"\x40"[..], b"\xe0\0\0\0\x01\x08"] {
                    assert_eq!(routing.owner(&[header, &id].concat()), Some(worker));
                }
            }
            assert_eq!([routing.owner(b""), routing.owner(b"\xc0\0\0\0\x01\x08\0")], [None; 2]);
        }
    }
}
