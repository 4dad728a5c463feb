//! The PROXY protocol, versions 1 and 2, by which a load balancer passes on its client's address.

use std::{
    io::{self, ErrorKind},
    net::IpAddr,
};

use ppp::{HeaderResult, PartialResult, v1, v2};

use crate::http::Peer;

const LONGEST_TEXT_HEADER: usize = 107;
/// The byte after a binary header's signature that means version 2 and the command LOCAL.
const LOCAL: u8 = 0x20;
/// The type of the TLV field (`PP2_TYPE_SSL`) in a binary header that says whether the client
/// reached the balancer over TLS.
const TLS_FIELD: u8 = 0x20;

/// Reads the header at the start of `bytes` into `peer`. Returns the header's length, or `None` if
/// it is incomplete.
pub fn read_proxy_header(mut bytes: &[u8], peer: &mut Peer) -> io::Result<Option<usize>> {
    // Give the parser exactly one complete line. It would reject a text header that is cut off
    // inside a word, and would read on past a bare LF.
    if bytes.starts_with(b"P") {
        match memchr::memchr(b'\n', bytes) {
            Some(end) => bytes = &bytes[..=end],
            None if bytes.len() < LONGEST_TEXT_HEADER => return Ok(None),
            None => {}
        }
    }
    // LOCAL marks the balancer's own connection, such as a health check. Its address family has no
    // meaning, but the parser would require addresses of that family.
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
            peer.is_secure = fields.any(|it| {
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
    peer.address = client.map_or(peer.address, |it| it.to_canonical());
    Ok(Some(len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_header_ends_at_its_first_line_feed() {
        let read = |bytes: &[u8]| {
            read_proxy_header(bytes, &mut IpAddr::from([127, 0, 0, 1]).into())
                .map_err(|it| it.kind())
        };
        assert_eq!(read(b"PROXY UNKNOWN a\r"), Ok(None));
        assert_eq!(read(b"PROXY UNKNOWN a\r\nb\r\n"), Ok(Some(17)));
        assert_eq!(read(b"PROXY UNKNOWN a\n"), Err(ErrorKind::InvalidData));
        assert_eq!(read(b"PROXY UNKNOWN a\nb\r\n"), Err(ErrorKind::InvalidData));
    }
}
