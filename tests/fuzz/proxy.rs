//! Input: the first bytes of a connection to a PROXY listener.

use std::net::{IpAddr, Ipv4Addr};

use hopd::{http::Peer, protocol::read_proxy_header};

#[derive(Debug, PartialEq)]
enum Reading {
    Waiting,
    Refused,
    Header { len: usize, peer: IpAddr, is_secure: bool },
}

/// Checks that every prefix of the input either asks for more bytes or parses as the whole does.
pub fn run(data: &[u8]) {
    let whole = read(data);
    for cut in 1..data.len().min(256) {
        let start = read(&data[..cut]);
        assert!(start == Reading::Waiting || start == whole, "{start:?} at {cut}, but {whole:?}");
    }
    if let Reading::Header { len, .. } = whole {
        assert_eq!(read(&data[..len]), whole, "a header must not wait for what follows it");
    }
}

fn read(bytes: &[u8]) -> Reading {
    let mut peer = Peer::from(IpAddr::from(Ipv4Addr::LOCALHOST));
    match read_proxy_header(bytes, &mut peer) {
        Ok(None) => Reading::Waiting,
        Ok(Some(len)) => Reading::Header { len, peer: peer.address, is_secure: peer.is_secure },
        Err(_) => Reading::Refused,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let binary = |kind: &[u8; 2], body: &[u8]| {
        [b"\r\n\r\n\0\r\nQUIT\n", &kind[..], &(body.len() as u16).to_be_bytes(), body].concat()
    };
    let headers = [
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 80\r\n".to_vec(),
        b"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::1 65535 443\r\n".to_vec(),
        b"PROXY UNKNOWN\r\n".to_vec(),
        binary(b"\x20\x00", &[]),
        binary(b"\x21\x11", &[&[1; 12][..], b"\x20\0\x05\x01\0\0\0\0"].concat()),
        binary(b"\x21\x21", &[1; 36]),
        binary(b"\x21\x31", &[1; 216]),
    ];
    headers.map(|header| [&header[..], b"GET / HTTP/1.0\r\n\r\n"].concat()).into()
}
