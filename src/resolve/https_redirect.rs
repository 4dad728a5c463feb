//! `--https-redirect`: sends plain HTTP to the same URL over HTTPS.

use percent_encoding::percent_encode;

use crate::{
    certificates::{CHALLENGE_PREFIX, Certificates},
    link::{NOT_IN_HEADER, Visit, host},
};

#[derive(Debug, Clone, Copy)]
pub struct HttpsRedirect {
    /// The port of hopd's own TLS listener, if it has one.
    pub tls_port: Option<u16>,
    /// hopd has a TLS listener for visitors, whether or not a balancer is in front of it.
    pub ends_tls: bool,
}

impl HttpsRedirect {
    /// `None` for a request that names no host, or a host with no certificate, and for a challenge. One
    /// that is not hopd's own may be for an origin, or for a server that a link leads to.
    pub(super) fn locate(
        self,
        visit: &Visit,
        certificates: Option<&Certificates>,
        location: &mut Vec<u8>,
    ) -> Option<()> {
        let (name, port) = host::split_port(visit.authority);
        if name.is_empty() || visit.path.starts_with(CHALLENGE_PREFIX) {
            return None;
        }
        // The visitor's handshake would be refused, unless a proxy with certificates of its own takes it.
        if certificates.is_some_and(|it| self.ends_tls && !it.has_one_for(name))
            && visit.visitor.header("x-forwarded-proto").is_empty()
        {
            return None;
        }
        b"https://"[..].clone_into(location);
        location.extend_from_slice(name);
        // A visitor who came to the standard port expects the standard port, whatever it maps to.
        if let Some(tls_port) =
            self.tls_port.filter(|&it| it != 443 && !matches!(port, b"" | b"80"))
        {
            location.push(b':');
            location.extend_from_slice(itoa::Buffer::new().format(tls_port).as_bytes());
        }
        let separator: &[u8] = if visit.query.is_empty() { b"" } else { b"?" };
        for part in [visit.path, separator, visit.query] {
            location.extend(percent_encode(part, NOT_IN_HEADER).flat_map(str::bytes));
        }
        Some(())
    }
}
