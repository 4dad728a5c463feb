//! Chooses the certificate for the name that a client asks for.

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::protocol::tls;

#[derive(Debug)]
pub(super) struct Certificate {
    pub key: Arc<CertifiedKey>,
    /// Its DNS names, in lower case. The wildcard `*.example.com` is stored as `.example.com`.
    pub names: Vec<String>,
}

/// Certificates by each of their names. The empty name holds the certificate for clients that send
/// no SNI.
pub(super) type ByName = HashMap<String, Arc<Certificate>>;

#[derive(Debug, Default)]
pub(super) struct Certificates(pub ArcSwap<ByName>);

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let by_name = self.0.load();
        find(&by_name, hello.server_name().unwrap_or_default()).map(|it| Arc::clone(&it.key))
    }
}

impl tls::Certificates for Certificates {
    fn covers(&self, server_name: &str, host: &str) -> bool {
        let (by_name, host) = (self.0.load(), host.to_ascii_lowercase());
        let names = find(&by_name, server_name).map_or(&[][..], |it| &it.names);
        exact_then_wildcard(&host).any(|wanted| names.iter().any(|name| name == wanted))
    }
}

fn find<'a>(by_name: &'a ByName, name: &str) -> Option<&'a Certificate> {
    exact_then_wildcard(name).find_map(|name| by_name.get(name)).map(Arc::as_ref)
}

/// The names by which a certificate can cover `host`.
fn exact_then_wildcard(host: &str) -> impl Iterator<Item = &str> {
    [host].into_iter().chain(host.find('.').map(|dot| &host[dot..]))
}
