//! TLS settings, and the certificate for each name.

mod client;
mod records;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::{Ticketer, default_provider},
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
    sign::CertifiedKey,
};

pub use client::{Trust, client_config, system_roots};
pub use records::{open, say_goodbye, seal};

/// By lower-case name. That of a wildcard starts with its dot, and the empty one is for clients without SNI.
pub type ByName = HashMap<String, Arc<CertifiedKey>>;

#[derive(Debug, Default)]
pub struct Certificates(pub ArcSwap<ByName>);

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (by_name, name) = (self.0.load(), hello.server_name().unwrap_or_default());
        by_name.get(name).or_else(|| by_name.get(&name[name.find('.')?..])).cloned()
    }
}

/// Sessions live in tickets, so any core can resume them and none keeps a cache.
pub fn server_config(certificates: Arc<Certificates>) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificates);
    config.ticketer = Ticketer::new()?;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 1;
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(config)
}
