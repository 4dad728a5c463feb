//! What some listeners put around HTTP: a PROXY header, then TLS. It does no I/O.

use std::{
    io::{self, ErrorKind},
    net::IpAddr,
    sync::Once,
};

use ppp::{HeaderResult, PartialResult, v1, v2};
use rustls::ServerConnection;

use super::tls;
use crate::{
    metrics::CloseReason,
    resolve::Session,
    worker::{ListenerKind, Settings},
};

const LONGEST_TEXT_HEADER: usize = 107;
/// After the signature of a binary header: version 2, and the command LOCAL.
const LOCAL: u8 = 0x20;
/// In a binary header: the client reached the balancer over TLS.
const TLS_FIELD: u8 = 0x20;

pub struct Transport {
    awaits_proxy_header: bool,
    tls: Option<ServerConnection>,
}

impl Transport {
    /// `None` for plain HTTP.
    pub fn new(
        entrance: ListenerKind,
        peer: IpAddr,
        settings: &Settings,
    ) -> io::Result<Option<Box<Self>>> {
        if entrance == ListenerKind::default() {
            return Ok(None);
        }
        if entrance.proxy_protocol && !settings.trusted_proxies.contains(peer) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!(%peer, "a PROXY listener refuses this peer; name it with --trusted-proxy"));
            return Err(ErrorKind::PermissionDenied.into());
        }
        let config = settings.tls.clone().filter(|_| entrance.tls);
        let mut tls = config.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        // A batch is bounded already.
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(None));
        Ok(Some(Box::new(Self { awaits_proxy_header: entrance.proxy_protocol, tls })))
    }

    /// Turns what `inbox` holds from `opened` on into HTTP. False if more must arrive first.
    pub fn open(
        &mut self,
        inbox: &mut Vec<u8>,
        mut opened: usize,
        session: &mut Session,
    ) -> io::Result<bool> {
        if self.awaits_proxy_header {
            let Some(len) = read_proxy_header(inbox, session)? else { return Ok(false) };
            inbox.drain(..len);
            (self.awaits_proxy_header, opened) = (false, 0);
        }
        let Some(tls) = &mut self.tls else { return Ok(true) };
        session.is_secure = true;
        if tls::open(tls, inbox, opened)? && inbox.len() == opened {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(true)
    }

    /// The layer that an error of [`open`](Self::open) came from. `None` if the client just left.
    pub fn blame(&self, error: &io::Error) -> Option<CloseReason> {
        let layer = if self.awaits_proxy_header { CloseReason::Proxy } else { CloseReason::Tls };
        (error.kind() != ErrorKind::UnexpectedEof).then_some(layer)
    }

    /// Turns answers into what is sent, along with whatever TLS has to say itself.
    pub fn seal(&mut self, out: &mut Vec<u8>, is_last: bool) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        tls::seal(tls, out)?;
        if is_last { tls::say_goodbye(tls, out) } else { Ok(()) }
    }
}

/// The header's length, once it is whole.
pub fn read_proxy_header(mut bytes: &[u8], session: &mut Session) -> io::Result<Option<usize>> {
    // The parser gets one whole line: it takes a text header that is cut inside a word for a wrong
    // one, and reads on past a bare LF.
    if bytes.starts_with(b"P") {
        match memchr::memchr(b'\n', bytes) {
            Some(end) => bytes = &bytes[..=end],
            None if bytes.len() < LONGEST_TEXT_HEADER => return Ok(None),
            None => {}
        }
    }
    // A balancer's own connection, as for a health check. Its address family means nothing, but the
    // parser would insist on addresses of that family.
    if let Some(&[LOCAL, _family, high, low, ..]) = bytes.strip_prefix(v2::PROTOCOL_PREFIX) {
        let len = v2::PROTOCOL_PREFIX.len() + 4 + usize::from(u16::from_be_bytes([high, low]));
        return Ok((len <= bytes.len()).then_some(len));
    }
    let (len, client): (_, Option<IpAddr>) = match HeaderResult::parse(bytes) {
        HeaderResult::V1(Ok(header)) => (
            header.header.len(),
            match header.addresses {
                v1::Addresses::Tcp4(it) => Some(it.source_address.into()),
                v1::Addresses::Tcp6(it) => Some(it.source_address.into()),
                v1::Addresses::Unknown => None,
            },
        ),
        HeaderResult::V2(Ok(header)) => {
            let mut fields = header.tlvs().map_while(Result::ok);
            session.is_secure = fields.any(|it| {
                it.kind == TLS_FIELD && it.value.first().is_some_and(|bits| bits & 1 == 1)
            });
            let client = match header.addresses {
                v2::Addresses::IPv4(it) => Some(it.source_address.into()),
                v2::Addresses::IPv6(it) => Some(it.source_address.into()),
                _ => None,
            };
            (header.len(), client)
        }
        HeaderResult::V2(partial) if partial.is_incomplete() => return Ok(None),
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    session.peer = client.map_or(session.peer, |it| it.to_canonical());
    Ok(Some(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_header_ends_at_its_first_line_feed() {
        let read = |bytes: &[u8]| {
            read_proxy_header(bytes, &mut Session::new([127, 0, 0, 1].into()))
                .map_err(|it| it.kind())
        };
        assert_eq!(read(b"PROXY UNKNOWN a\r"), Ok(None));
        assert_eq!(read(b"PROXY UNKNOWN a\r\nb\r\n"), Ok(Some(17)));
        assert_eq!(read(b"PROXY UNKNOWN a\n"), Err(ErrorKind::InvalidData));
        assert_eq!(read(b"PROXY UNKNOWN a\nb\r\n"), Err(ErrorKind::InvalidData));
    }
}
