//! The layers between a socket and HTTP: first a PROXY header, then TLS. A listener may have either
//! or both.

use std::io::{self, ErrorKind};

use rustls::ServerConnection;

use super::{read_proxy_header, tls};
use crate::{http::Peer, metrics::CloseReason};

pub struct Transport {
    awaits_proxy_header: bool,
    tls: Option<ServerConnection>,
}

impl Transport {
    pub fn new(has_proxy_header: bool, tls: Option<&tls::Server>) -> io::Result<Self> {
        let tls = tls.map(tls::Server::accept).transpose().map_err(io::Error::other)?;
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
        let has_closed = tls::decrypt(tls, inbox, start)?;
        let must_end = if inbox.len() == start {
            has_closed
        } else {
            // A challenge's connection is for the handshake alone.
            tls.alpn_protocol() == Some(tls::ACME)
        };
        if must_end {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(true)
    }

    /// The name that the client asked for in its TLS handshake.
    pub fn server_name(&self) -> Option<&str> {
        self.tls.as_ref()?.server_name()
    }

    pub fn has_negotiated_http2(&self) -> bool {
        self.tls
            .as_ref()
            .is_some_and(|it| !it.is_handshaking() && it.alpn_protocol() == Some(tls::HTTP2))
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
        tls::encrypt(tls, out, is_last)
    }
}
