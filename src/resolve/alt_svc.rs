//! `Alt-Svc`: tells a visitor who came with TLS that their next visit can use HTTP/3.

use crate::link::host;

/// Visitors to short links return rarely. If QUIC no longer works by then, their browser uses TCP.
const MAX_AGE_SECONDS: u32 = 30 * 86_400;

/// Whole header lines.
#[derive(Debug)]
pub struct AltSvc {
    for_standard_port: String,
    for_other_ports: String,
}

impl AltSvc {
    pub fn new(quic_port: u16, tls_port: Option<u16>) -> Self {
        let line = |port| format!("Alt-Svc: h3=\":{port}\"; ma={MAX_AGE_SECONDS}\r\n");
        let public = Self::public_port(quic_port, tls_port);
        Self { for_standard_port: line(public), for_other_ports: line(quic_port) }
    }

    /// If both listeners have the same port and the visitor still came to 443, something maps that
    /// port to ours, and is expected to map UDP too.
    pub fn public_port(quic_port: u16, tls_port: Option<u16>) -> u16 {
        if tls_port == Some(quic_port) { 443 } else { quic_port }
    }

    pub(super) fn line(&self, authority: &[u8]) -> &[u8] {
        match host::split_port(authority).1 {
            b"" | b"443" => self.for_standard_port.as_bytes(),
            _ => self.for_other_ports.as_bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_the_one_that_the_visitor_can_reach() {
        for (quic, tls, authority, port) in [
            (443, 443, "s.example", 443),
            (8443, 8443, "s.example", 443),
            (8443, 8443, "s.example:8443", 8443),
            (784, 443, "s.example", 784),
            (784, 8443, "[::1]:8443", 784),
        ] {
            let line = format!("Alt-Svc: h3=\":{port}\"; ma=2592000\r\n");
            assert_eq!(AltSvc::new(quic, Some(tls)).line(authority.as_bytes()), line.as_bytes());
        }
    }
}
