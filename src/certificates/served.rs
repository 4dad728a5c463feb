//! What the certificates' thread publishes: the certificate for each name, the pending challenges,
//! and the list that an operator sees.

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use smallvec::SmallVec;

use super::{
    Listed,
    certificate::{ByName, find, for_handshake},
};
use crate::protocol::tls;

/// An HTTP-01 challenge's path is this, followed by its token.
pub const CHALLENGE_PREFIX: &[u8] = b"/.well-known/acme-challenge/";

#[derive(Debug, Default)]
pub struct Certificates {
    pub(super) by_name: ArcSwap<ByName>,
    /// By the name that is being validated.
    pub(super) challenges: ArcSwap<HashMap<String, Arc<Challenge>>>,
    pub(super) list: ArcSwap<Vec<Listed>>,
}

/// What proves to the authority that a name leads to this server.
#[derive(Debug)]
pub(super) struct Challenge {
    /// The answer to HTTP-01: the token, a dot and the thumbprint of the account's key.
    pub key_authorization: String,
    /// The answer to TLS-ALPN-01.
    pub certificate: Arc<CertifiedKey>,
}

impl Certificates {
    /// Sorted by name.
    pub fn list(&self) -> Arc<Vec<Listed>> {
        self.list.load_full()
    }

    /// Whether a visitor to `host`, in any case, would get a certificate for it.
    pub fn has_one_for(&self, host: &[u8]) -> bool {
        // No name in a certificate is this long.
        let host =
            SmallVec::<[u8; 256]>::from_iter(host.iter().take(256).map(u8::to_ascii_lowercase));
        str::from_utf8(&host).is_ok_and(|it| for_handshake(&self.by_name.load(), it).is_some())
    }

    /// The body that answers the HTTP-01 challenge with this token, if it is pending. The request's
    /// host is not compared, since a proxy may have changed it.
    pub fn key_authorization(&self, token: &[u8]) -> Option<String> {
        let challenges = self.challenges.load();
        let mut answers = challenges.values().map(|it| &it.key_authorization);
        answers.find(|it| it.split_once('.').is_some_and(|it| it.0.as_bytes() == token)).cloned()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        if tls::is_challenge(&hello) {
            return self.challenges.load().get(name).map(|it| Arc::clone(&it.certificate));
        }
        find(&self.by_name.load(), name).map(|it| Arc::clone(&it.key))
    }
}

impl tls::Certificates for Certificates {
    fn covers(&self, server_name: &str, host: &str) -> bool {
        let by_name = self.by_name.load();
        find(&by_name, server_name).is_some_and(|it| it.covers(&host.to_ascii_lowercase()))
    }
}
