//! Which worker a datagram belongs to. The first two bytes of its connection id say so.

use std::time::Duration;

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_H, BPF_JA, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_MOD,
    BPF_RET, sock_filter,
};
use quinn_proto::{ConnectionId, ConnectionIdGenerator};

use crate::system::socket::instruction;

const ID_BYTES: usize = 8;
/// Set in the first byte of a handshake's packets.
const LONG_HEADER: u8 = 0x80;
const SHORT_ID_AT: u32 = 1;
/// A long header has the version and the id's length before the id.
const LONG_ID_AT: u32 = 6;

#[derive(Debug, Clone, Copy)]
pub struct Routing {
    pub workers: usize,
}

impl Routing {
    /// A client makes up the id in its first packet, so new connections spread evenly. The worker
    /// that gets that packet then issues only ids that lead back to itself.
    pub fn owner(self, datagram: &[u8]) -> Option<usize> {
        let id_at = if datagram.first()? & LONG_HEADER == 0 { SHORT_ID_AT } else { LONG_ID_AT };
        let id = datagram.get(id_at as usize..)?;
        Some(usize::from(u16::from_be_bytes(*id.first_chunk()?)) % self.workers)
    }

    /// [`owner`](Self::owner) in classic BPF, for the kernel to choose a worker's socket with.
    pub fn program(self) -> [sock_filter; 7] {
        [
            instruction(BPF_LD | BPF_B | BPF_ABS, 0),
            sock_filter { jf: 2, ..instruction(BPF_JMP | BPF_JSET | BPF_K, LONG_HEADER.into()) },
            instruction(BPF_LD | BPF_H | BPF_ABS, LONG_ID_AT),
            instruction(BPF_JMP | BPF_JA, 1),
            instruction(BPF_LD | BPF_H | BPF_ABS, SHORT_ID_AT),
            instruction(BPF_ALU | BPF_MOD | BPF_K, self.workers as u32),
            instruction(BPF_RET | BPF_A, 0),
        ]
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
