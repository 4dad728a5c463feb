//! The sockets of HTTP/3, and its key for stateless resets.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    path::Path,
};

use tracing::warn;

use super::bind;
use crate::{
    protocol::http3::ResetKey,
    system::private_file,
    worker::{QuicDistributor, QuicListeners},
};

/// Empty if HTTP/3 is not served.
#[derive(Default)]
pub(super) struct QuicSockets {
    pub addresses: Vec<SocketAddr>,
    pub by_worker: Vec<QuicListeners>,
    pub distributor: Option<QuicDistributor>,
}

impl QuicSockets {
    /// Inherited sockets replace the addresses.
    pub fn open(
        addresses: &[SocketAddr],
        inherited: &[UdpSocket],
        workers: usize,
        state_dir: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let copies = |_| inherited.iter().map(UdpSocket::try_clone).collect();
        let sockets = match (inherited, addresses) {
            ([], []) => return Ok(Self::default()),
            ([], _) => bind::udp(addresses, workers)?,
            _ => (0..workers).map(copies).collect::<Result<_, _>>()?,
        };
        let addresses = sockets
            .iter()
            .take(1)
            .flatten()
            .map(UdpSocket::local_addr)
            .collect::<Result<_, _>>()?;
        let (by_worker, distributor) =
            QuicListeners::new(sockets, !inherited.is_empty(), reset_key(state_dir))?;
        Ok(Self { addresses, by_worker, distributor })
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
