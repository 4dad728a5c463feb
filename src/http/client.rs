use std::net::IpAddr;

use ipnet::IpNet;

use super::Request;
use crate::link::Scheme;

/// The peers whose `X-Forwarded-*` headers are believed.
#[derive(Debug, Clone, Default)]
pub struct TrustedProxies(pub Vec<IpNet>);

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// The visitor's address: the last one that a trusted proxy vouches for.
    pub fn client(&self, peer: IpAddr, request: &Request) -> IpAddr {
        if !self.contains(peer) {
            return peer;
        }
        let lines = request.headers("x-forwarded-for").rev();
        lines
            .flat_map(|line| line.rsplit(|&byte| byte == b','))
            .map_while(|entry| std::str::from_utf8(entry).ok()?.trim().parse::<IpAddr>().ok())
            .map(|address| address.to_canonical())
            .find(|&address| !self.contains(address))
            .unwrap_or(peer)
    }

    /// Whether `peer` is on our side of the internet and forwards for others, without being trusted.
    pub fn is_undeclared(&self, peer: IpAddr, request: &Request) -> bool {
        let is_private = match peer {
            IpAddr::V4(address) => address.is_private() || address.is_link_local(),
            IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
        };
        (is_private || peer.is_loopback())
            && !self.contains(peer)
            && request.headers("x-forwarded-for").next().is_some()
    }

    /// The scheme that the visitor used.
    pub fn scheme(&self, peer: IpAddr, request: &Request) -> Scheme {
        let says_https = |line: &[u8]| {
            let first = line.split(|&byte| byte == b',').next().unwrap_or_default();
            first.trim_ascii().eq_ignore_ascii_case(b"https")
        };
        if self.contains(peer)
            && request.headers("x-forwarded-proto").next().is_some_and(says_https)
        {
            Scheme::Https
        } else {
            Scheme::Http
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::{Limits, request::parse_head};

    fn client(peer: &str, headers: &str) -> String {
        let bytes = format!("GET / HTTP/1.0\r\n{headers}\r\n\r\n");
        let head = parse_head(bytes.as_bytes(), &Limits::default()).unwrap().unwrap();
        let trusted = TrustedProxies(vec!["10.0.0.0/8".parse().unwrap()]);
        trusted.client(peer.parse().unwrap(), &head.request).to_string()
    }

    #[test]
    fn the_client_is_the_rightmost_untrusted_entry() {
        let chain = "X-Forwarded-For: 198.51.100.9, 203.0.113.7, 10.0.0.1";
        assert_eq!(client("10.0.0.2", chain), "203.0.113.7");
        assert_eq!(client("192.0.2.1", chain), "192.0.2.1");
        let two_lines = "X-Forwarded-For: 198.51.100.9\r\nx-forwarded-for: ::ffff:203.0.113.7";
        assert_eq!(client("10.0.0.2", two_lines), "203.0.113.7");
        assert_eq!(client("10.0.0.2", "X-Forwarded-For: 198.51.100.9, unknown"), "10.0.0.2");
    }
}
