use std::sync::Arc;

use rustls::{
    ServerConfig, ServerConnection,
    compress::CompressionCache,
    server::{ClientHello, NoServerSessionStorage, ProducesTickets, ResolvesServerCert},
};

use super::{TicketKeys, compression::COMPRESSORS, hkdf, sessions::Sessions, spare_keys};
use crate::link::host;

/// The name of HTTP/2 in ALPN.
pub const HTTP2: &[u8] = b"h2";
/// The protocol that a certificate authority asks for to validate a name (RFC 8737).
pub const ACME: &[u8] = b"acme-tls/1";
/// In order of preference.
const PROTOCOLS: [&[u8]; 4] = [HTTP2, b"http/1.1", b"http/1.0", ACME];

/// How many compressed certificate chains each worker keeps.
const COMPRESSED_CHAINS: usize = 128;

/// Whether the handshake will agree on [`ACME`], because the client offers no HTTP.
pub fn is_challenge(hello: &ClientHello) -> bool {
    let is_offered =
        |ours: &&[u8]| hello.alpn().is_some_and(|mut theirs| theirs.any(|it| it == *ours));
    PROTOCOLS.into_iter().find(is_offered) == Some(ACME)
}

/// The certificates that a [`Server`] chooses from.
pub trait Certificates: ResolvesServerCert {
    /// Whether the certificate that is served for `server_name` is valid for `host` too.
    fn covers(&self, server_name: &str, host: &str) -> bool;
}

/// What all TLS listeners share.
#[derive(Debug, Clone)]
pub struct Server {
    config: Arc<ServerConfig>,
    certificates: Arc<dyn Certificates>,
    /// `None` if QUIC accepts no early data, and resumes from tickets as TCP does.
    early_sessions: Option<Arc<Sessions>>,
    /// rustls accepts early data only if it makes no tickets.
    no_tickets: Arc<dyn ProducesTickets>,
}

impl Server {
    /// Sessions are resumed from tickets, so any worker can resume one and none keeps a session
    /// cache.
    pub fn new(
        certificates: Arc<dyn Certificates>,
        ticket_keys: Arc<TicketKeys>,
    ) -> Result<Self, rustls::Error> {
        let mut provider = hkdf::provider();
        provider.kx_groups = provider.kx_groups.into_iter().map(spare_keys::in_place_of).collect();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates.clone());
        let no_tickets = std::mem::replace(&mut config.ticketer, ticket_keys);
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 1;
        // Over TCP, a whole handshake fits the first flight without compression.
        config.cert_compressors.clear();
        // aws-lc takes tens of milliseconds to seed its generator. No visitor should wait for that.
        config.crypto_provider().secure_random.fill(&mut [0])?;
        config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        Ok(Self { config: Arc::new(config), certificates, early_sessions: None, no_tickets })
    }

    /// Lets a client that returns over QUIC send its request with its first packets.
    pub fn accept_early_data(&mut self) {
        self.early_sessions = Some(Arc::new(Sessions::new()));
    }

    /// The same certificates, for a server that speaks only HTTP/1.1.
    pub fn http1_config(&self) -> Arc<ServerConfig> {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![b"http/1.1".into()];
        config.into()
    }

    /// The same certificates, for one worker's QUIC.
    ///
    /// Until a client has proved its address, QUIC may send it only three times as much as it has
    /// sent. So a long chain that is not compressed costs a round trip.
    pub fn quic_config(&self) -> ServerConfig {
        let mut config = ServerConfig::clone(&self.config);
        config.alpn_protocols = vec![b"h3".into()];
        config.cert_compressors = COMPRESSORS.into();
        // The cache has a lock, so workers do not share one.
        config.cert_compression_cache = CompressionCache::new(COMPRESSED_CHAINS).into();
        if let Some(sessions) = &self.early_sessions {
            config.ticketer = Arc::clone(&self.no_tickets);
            config.session_storage = sessions.clone();
            // QUIC allows only this value. Its flow control is the real limit.
            config.max_early_data_size = u32::MAX;
        }
        config
    }

    pub fn accept(&self) -> Result<ServerConnection, rustls::Error> {
        let mut connection = ServerConnection::new(Arc::clone(&self.config))?;
        // The caller already limits how much it writes at once.
        connection.set_buffer_limit(None);
        Ok(connection)
    }

    /// Whether a connection that was opened for `server_name` may carry requests for `authority`.
    pub fn serves(&self, server_name: &str, authority: &[u8]) -> bool {
        let (name, _port) = host::split_port(authority);
        // Clients nearly always spell the two alike, and the exact comparison is the faster one.
        name == server_name.as_bytes()
            || name.eq_ignore_ascii_case(server_name.as_bytes())
            || self.certificates.covers(server_name, &String::from_utf8_lossy(name))
    }
}
