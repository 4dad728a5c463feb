//! The settings of QUIC, for a server whose usual client asks once and leaves.

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use quinn_proto::{
    Endpoint, EndpointConfig, ServerConfig, TransportConfig, VarInt,
    crypto::rustls::QuicServerConfig,
};

use super::routing::{IdGenerator, Routing};
use crate::{http::Timeouts, protocol::tls};

/// The least that RFC 9114 recommends. Each costs memory even while it is unused.
const MAX_REQUESTS: u32 = 100;
/// The three that HTTP/3 needs, and one for an extension.
const MAX_ONE_WAY_STREAMS: u32 = 4;
/// Bytes are read as soon as they are in order, so this limits only what may arrive after a gap.
const RECEIVE_WINDOW: u32 = 64 << 10;
/// A lost handshake is sent again after three times this. The default would make that a second.
const ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(100);

/// With this, a server that has forgotten a connection can prove so to its client (RFC 9000, 10.3).
pub type ResetKey = [u8; 32];

/// The QUIC of one worker.
pub fn endpoint(
    tls: &tls::Server,
    timeouts: Timeouts,
    reset_key: &ResetKey,
    routing: Routing,
    worker: usize,
) -> io::Result<Endpoint> {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(MAX_REQUESTS.into())
        .max_concurrent_uni_streams(MAX_ONE_WAY_STREAMS.into())
        .receive_window(RECEIVE_WINDOW.into())
        .stream_receive_window(RECEIVE_WINDOW.into())
        .datagram_receive_buffer_size(None)
        // A client is silent while it waits for a response, and must not time out before that does.
        .max_idle_timeout(Some(
            timeouts.idle.max(timeouts.request).try_into().unwrap_or(VarInt::MAX.into()),
        ))
        .initial_rtt(ASSUMED_ROUND_TRIP)
        // A redirect fits the smallest packet, so probing for larger ones would be wasted.
        .mtu_discovery_config(None);
    let crypto = QuicServerConfig::try_from(tls.quic_config()).map_err(io::Error::other)?;
    let mut server = ServerConfig::with_crypto(Arc::new(crypto));
    server.transport_config(transport.into());

    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, reset_key)));
    config
        .cid_generator(move || Box::new(IdGenerator { routing, worker }))
        // After a crash, every client of the old process needs a reset.
        .min_reset_interval(Duration::from_micros(100));
    Ok(Endpoint::new(config.into(), Some(server.into()), false, None))
}
