//! The sockets of HTTP/3, and its key for stateless resets.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    path::Path,
};

use tracing::warn;

use super::bind;
use crate::{protocol::http3::ResetKey, system::private_file, worker::QuicListeners};

/// Empty if HTTP/3 is not served.
#[derive(Default)]
pub(super) struct QuicSockets {
    pub addresses: Vec<SocketAddr>,
    pub by_worker: Vec<QuicListeners>,
}

impl QuicSockets {
    /// Inherited sockets replace the addresses.
    pub fn open(
        addresses: &[SocketAddr],
        inherited: Vec<UdpSocket>,
        workers: usize,
        state_dir: Option<&Path>,
    ) -> anyhow::Result<Self> {
        if inherited.is_empty() && addresses.is_empty() {
            return Ok(Self::default());
        }
        let mut sockets = bind::udp(if inherited.is_empty() { addresses } else { &[] }, workers)?;
        for socket in inherited {
            for (own, (socket, _)) in sockets.iter_mut().zip(bind::beside(socket.into(), workers)?)
            {
                own.push(socket.into());
            }
        }
        let addresses = sockets
            .iter()
            .take(1)
            .flatten()
            .map(UdpSocket::local_addr)
            .collect::<Result<_, _>>()?;
        Ok(Self { addresses, by_worker: QuicListeners::new(sockets, reset_key(state_dir))? })
    }
}

/// The key is kept, so that after a crash the next process can tell clients at once that their
/// connections are gone. They would otherwise wait for a timeout.
fn reset_key(state_dir: Option<&Path>) -> ResetKey {
    let Some(path) = state_dir.map(|it| it.join("quic-reset-key")) else { return rand::random() };
    fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()).unwrap_or_else(|| {
        let key: ResetKey = rand::random();
        if let Err(error) = private_file::replace(&path, &key) {
            warn!(file = %path.display(), "QUIC connections will not be reset after a crash: {error}");
        }
        key
    })
}
