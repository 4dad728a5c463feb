//! The layers between a socket and HTTP: first a PROXY header, then TLS. A listener may have either
//! or both.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
};

use rustls::{ServerConfig, ServerConnection};

use super::{read_proxy_header, tls};
use crate::{http::Peer, metrics::CloseReason};

pub struct Transport {
    awaits_proxy_header: bool,
    tls: Option<ServerConnection>,
}

impl Transport {
    pub fn new(has_proxy_header: bool, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        let mut tls = tls.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        // The caller already limits how much it writes at once.
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(None));
        Ok(Self { awaits_proxy_header: has_proxy_header, tls })
    }

    /// Replaces the received bytes in `inbox[start..]` by the HTTP that they carry. Returns false
    /// if the PROXY header is still incomplete.
    pub fn decode(
        &mut self,
        inbox: &mut Vec<u8>,
        mut start: usize,
        peer: &mut Peer,
    ) -> io::Result<bool> {
        if self.awaits_proxy_header {
            let Some(len) = read_proxy_header(inbox, peer)? else { return Ok(false) };
            inbox.drain(..len);
            (self.awaits_proxy_header, start) = (false, 0);
        }
        let Some(tls) = &mut self.tls else { return Ok(true) };
        peer.is_secure = true;
        if tls::decrypt(tls, inbox, start)? && inbox.len() == start {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(true)
    }

    /// Which layer an error of [`decode`](Self::decode) came from. `None` if the client simply
    /// left.
    pub fn close_reason(&self, error: &io::Error) -> Option<CloseReason> {
        let layer = if self.awaits_proxy_header { CloseReason::Proxy } else { CloseReason::Tls };
        (error.kind() != ErrorKind::UnexpectedEof).then_some(layer)
    }

    /// Replaces the HTTP in `out` by the bytes to send, which include any handshake messages and
    /// alerts.
    pub fn encode(&mut self, out: &mut Vec<u8>, is_last: bool) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        tls::encrypt(tls, out)?;
        if is_last { tls::close_notify(tls, out) } else { Ok(()) }
    }
}
