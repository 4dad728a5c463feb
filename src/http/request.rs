use std::{net::IpAddr, time::Duration};

use super::{Headers, pages::TOKEN_FIELD};
use crate::link::{Method, query};

/// A whole request, borrowed from the buffer that it was received in.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub method: Method,
    pub version: Version,
    pub authority: &'a [u8],
    /// Starts with a slash, or is empty in `OPTIONS *` and `CONNECT`.
    pub path: &'a [u8],
    /// Without the `?`.
    pub query: &'a [u8],
    /// Every click needs these three headers, so the parser picks them out. Each is the first
    /// value that was sent, or empty.
    pub user_agent: &'a [u8],
    pub accept_language: &'a [u8],
    pub referer: &'a [u8],
    pub headers: Headers<'a>,
    /// With any transfer coding removed.
    pub body: &'a [u8],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    Http10,
    #[default]
    Http11,
    Http2,
    Http3,
}

impl Version {
    pub fn name(self) -> &'static str {
        ["HTTP/1.0", "HTTP/1.1", "HTTP/2.0", "HTTP/3.0"][self as usize]
    }
}

impl Request<'_> {
    /// The first value of a field, if the body is a form.
    pub fn form_field(&self, name: &str) -> Option<Vec<u8>> {
        const FORM: &[u8] = b"application/x-www-form-urlencoded";
        self.headers
            .get("content-type")?
            .get(..FORM.len())
            .filter(|it| it.eq_ignore_ascii_case(FORM))?;
        let field =
            query::pieces(self.body).find(|piece| query::same(piece.name, name.as_bytes()))?;
        Some(query::decoded(field.value?).collect())
    }

    /// The random number that hopd put in a gate's form, if this request posts that form.
    pub fn form_token(&self) -> Option<u128> {
        let field = (self.method == Method::Post).then(|| self.form_field(TOKEN_FIELD))??;
        u128::from_str_radix(str::from_utf8(&field).ok()?, 16).ok()
    }
}

/// The other end of the connection that a request came on.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    /// The socket's address, or the one that a PROXY header gave.
    pub address: IpAddr,
    /// The visitor used TLS, either to us or to a balancer that said so in its PROXY header.
    pub is_secure: bool,
    /// The visitor's TLS ends here, with no proxy between, so they could reach a QUIC listener too.
    pub is_offered_http3: bool,
    /// The handshake is not complete, so the request may be a copy, and the address may be forged.
    pub is_early: bool,
}

impl From<IpAddr> for Peer {
    fn from(address: IpAddr) -> Self {
        Self { address, is_secure: false, is_offered_http3: false, is_early: false }
    }
}

/// The largest request that is accepted.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub target_bytes: usize,
    pub head_bytes: usize,
    pub headers: usize,
    pub body_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { target_bytes: 16 << 10, head_bytes: 64 << 10, headers: 128, body_bytes: 16 << 10 }
    }
}

/// How long a client may keep the server waiting.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// For a whole request to arrive, or for a response to be read.
    pub request: Duration,
    /// Between requests.
    pub idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { request: Duration::from_secs(10), idle: Duration::from_secs(75) }
    }
}

/// Why a request is rejected without being looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestError {
    Malformed,
    BodyTooLarge,
    TargetTooLong,
    HeadTooLarge,
    UnknownCoding,
    /// The connection's certificate does not cover the request's host.
    Misdirected,
}

impl RequestError {
    /// In the order of the variants.
    pub(super) const STATUSES: [u16; 6] = [400, 413, 414, 431, 501, 421];
}
