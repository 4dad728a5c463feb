//! A UDP socket that receives and sends several datagrams in each system call.

use std::{
    array,
    io::{self, IoSliceMut},
    net::{IpAddr, SocketAddr, UdpSocket},
};

use bytes::BytesMut;
use quinn_proto::{EcnCodepoint, Transmit};
use quinn_udp::{RecvMeta, UdpSocketState};

/// How many messages one call receives. This bounds how long TCP's connections have to wait.
pub const BATCH: usize = 16;
/// The kernel may join the datagrams of one sender into a message of this size.
const MESSAGE_BYTES: usize = 64 << 10;
/// Longer datagrams are dropped, so that a full queue of them stays small. Clients are told to send
/// at most 1,472 bytes.
const MAX_DATAGRAM_BYTES: usize = 2048;

pub struct Datagram {
    /// Which of the listening addresses it came to.
    pub socket: usize,
    pub remote: SocketAddr,
    /// On a wildcard address, the reply must come from this one.
    pub local_ip: Option<IpAddr>,
    pub ecn: Option<EcnCodepoint>,
    pub bytes: BytesMut,
}

pub struct Socket {
    pub udp: UdpSocket,
    state: UdpSocketState,
    index: usize,
}

impl Socket {
    pub fn all(sockets: Vec<UdpSocket>) -> io::Result<Vec<Self>> {
        let prepare = |(index, udp): (_, UdpSocket)| {
            Ok(Self { state: UdpSocketState::new((&udp).into())?, udp, index })
        };
        sockets.into_iter().enumerate().map(prepare).collect()
    }

    /// The space that [`receive`](Self::receive) needs. Most of its pages are never touched.
    pub fn buffer() -> Vec<u8> {
        vec![0; BATCH * MESSAGE_BYTES]
    }

    /// Passes one batch to `handle`, without waiting for any.
    pub fn receive(&self, buffer: &mut [u8], mut handle: impl FnMut(Datagram)) {
        let mut spaces = buffer.chunks_mut(MESSAGE_BYTES);
        let mut messages: [_; BATCH] =
            array::from_fn(|_| IoSliceMut::new(spaces.next().unwrap_or_default()));
        let mut details = [RecvMeta::default(); BATCH];
        let count = self.state.recv((&self.udp).into(), &mut messages, &mut details).unwrap_or(0);
        for (message, meta) in messages.iter().zip(&details[..count]) {
            let datagrams = message[..meta.len].chunks(meta.stride.max(1));
            for bytes in datagrams.filter(|it| it.len() <= MAX_DATAGRAM_BYTES) {
                handle(Datagram {
                    socket: self.index,
                    remote: meta.addr,
                    local_ip: meta.dst_ip,
                    ecn: meta.ecn.and_then(|it| EcnCodepoint::from_bits(it as u8)),
                    bytes: bytes.into(),
                });
            }
        }
    }

    /// How many datagrams one [`send`](Self::send) may hold. Together they must be under 64 KiB.
    pub fn max_datagrams(&self) -> usize {
        self.state.max_gso_segments().min(32)
    }

    /// What the kernel does not take at once is lost, as on the network, and QUIC sends it again.
    pub fn send(&self, transmit: &Transmit, bytes: &[u8]) {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|it| quinn_udp::EcnCodepoint::from_bits(it as u8)),
            contents: &bytes[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        _ = self.state.try_send((&self.udp).into(), &transmit);
    }
}
