use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::{Headers, Peer};
use crate::link::Scheme;

/// The peers whose `X-Forwarded-*` headers are trusted.
#[derive(Debug, Clone, Default)]
pub struct TrustedProxies(pub Vec<IpNet>);

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// The visitor's address: the rightmost entry of `X-Forwarded-For` that is not a trusted proxy,
    /// or the leftmost if all are in trusted networks. The header is ignored unless `peer` is
    /// trusted.
    pub fn client(&self, peer: IpAddr, headers: Headers) -> IpAddr {
        if !self.contains(peer) {
            return peer;
        }
        let lines = headers.get_all("x-forwarded-for").rev();
        let entries =
            lines.flat_map(|line| line.rsplit(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let mut client = peer;
        for address in entries.filter(|entry| !entry.is_empty()).map_while(forwarded_address) {
            client = address;
            if !self.contains(client) {
                break;
            }
        }
        client
    }

    /// Whether `peer` looks like a proxy that the operator has not declared: it has a private or
    /// loopback address and sends `X-Forwarded-For`, but is not trusted.
    pub fn is_undeclared(&self, peer: IpAddr, headers: Headers) -> bool {
        let is_private = match peer {
            IpAddr::V4(address) => address.is_private() || address.is_link_local(),
            IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
        };
        (is_private || peer.is_loopback())
            && !self.contains(peer)
            && headers.get("x-forwarded-for").is_some()
    }

    /// The scheme that the visitor used.
    #[inline]
    pub fn scheme(&self, peer: Peer, headers: Headers) -> Scheme {
        let says_https = |line: &[u8]| {
            let first = line.split(|&byte| byte == b',').next().unwrap_or_default();
            first.trim_ascii().eq_ignore_ascii_case(b"https")
        };
        if peer.is_secure
            || self.contains(peer.address)
                && headers.get("x-forwarded-proto").is_some_and(says_https)
        {
            Scheme::Https
        } else {
            Scheme::Http
        }
    }
}

/// What counts as one client: an IPv4 address, or the /64 of an IPv6 one.
pub fn network_of(address: IpAddr) -> Ipv6Addr {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64),
    }
}

/// Parses an entry of `X-Forwarded-For`, which may have a port, brackets, quotes or an IPv6 zone.
fn forwarded_address(entry: &[u8]) -> Option<IpAddr> {
    let entry = std::str::from_utf8(entry).ok()?.trim_matches('"');
    let parse = |text: &str| {
        let zoned = || text.split_once('%')?.0.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
        text.parse().ok().or_else(zoned)
    };
    let address = match entry.strip_prefix('[') {
        Some(bracketed) => parse(bracketed.split_once(']')?.0),
        None => parse(entry).or_else(|| {
            let (address, port) = entry.rsplit_once(':')?;
            port.parse::<u16>().ok().and(parse(address))
        }),
    };
    Some(address?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(peer: &str, headers: &str) -> String {
        let lines = format!("{headers}\r\n");
        let trusted = TrustedProxies(vec!["10.0.0.0/8".parse().unwrap()]);
        trusted.client(peer.parse().unwrap(), Headers(lines.as_bytes())).to_string()
    }

    #[test]
    fn the_client_is_the_rightmost_untrusted_entry() {
        let chain = "X-Forwarded-For: 198.51.100.9, 203.0.113.7, 10.0.0.1";
        assert_eq!(client("10.0.0.2", chain), "203.0.113.7");
        assert_eq!(client("192.0.2.1", chain), "192.0.2.1");
        let two_lines = "X-Forwarded-For: 198.51.100.9\r\nx-forwarded-for: ::ffff:203.0.113.7";
        assert_eq!(client("10.0.0.2", two_lines), "203.0.113.7");
        assert_eq!(client("10.0.0.2", "X-Forwarded-For: 198.51.100.9, unknown"), "10.0.0.2");
        assert_eq!(client("10.0.0.2", "X-Forwarded-For: 10.9.9.9, 10.0.0.1"), "10.9.9.9");
    }

    #[test]
    fn an_address_is_read_in_every_spelling() {
        for (entry, expected) in [
            ("203.0.113.7:51234", "203.0.113.7"),
            ("\"203.0.113.7\",", "203.0.113.7"),
            ("[2001:db8::1]:443", "2001:db8::1"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("2001:db8::1:51234", "2001:db8::1"),
            ("fe80::1%eth0", "fe80::1"),
            ("::ffff:203.0.113.7:80", "203.0.113.7"),
            ("203.0.113.7:x", "10.0.0.2"),
        ] {
            assert_eq!(client("10.0.0.2", &format!("X-Forwarded-For: {entry}")), expected);
        }
    }
}
