//! Chooses the certificate for the name that a client asks for.

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// Certificates by lower-case DNS name. The wildcard `*.example.com` is stored as `.example.com`,
/// and the empty name holds the certificate for clients that send no SNI.
pub(super) type ByName = HashMap<String, Arc<CertifiedKey>>;

#[derive(Debug, Default)]
pub(super) struct Certificates(pub ArcSwap<ByName>);

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (by_name, name) = (self.0.load(), hello.server_name().unwrap_or_default());
        by_name.get(name).or_else(|| by_name.get(&name[name.find('.')?..])).cloned()
    }
}
