//! Connecting to Redis.

use std::{io, sync::Arc};

use anyhow::Context;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, RedisResult,
    aio::{MultiplexedConnection, PubSub},
};
use rustls::ClientConfig;
use rustls_pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{RedisConnection, prefix};
use crate::protocol::tls;

#[derive(Clone)]
pub struct RedisServer {
    client: Client,
    /// Set for `rediss://`. We do the TLS ourselves, since the `redis` crate refuses a self-signed
    /// certificate even if it is trusted.
    tls: Option<Arc<ClientConfig>>,
}

impl RedisServer {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let client = Client::open(url)
            .ok()
            .context("write it as redis://:password@host:port/0, rediss://… or unix:///path")?;
        let uses_tls = matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. });
        Ok(Self { client, tls: uses_tls.then(tls::client_config).transpose()? })
    }

    /// The connection has no timeouts, since callers set their own deadlines.
    pub async fn connect(&self, install: Uuid) -> RedisResult<RedisConnection> {
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let (connection, _driver) = match self.tls_stream().await? {
            None => {
                (self.client.get_multiplexed_async_connection_with_config(&config).await?, None)
            }
            Some(stream) => {
                let settings = self.client.get_connection_info().redis_settings();
                let (connection, driver) =
                    MultiplexedConnection::new_with_config(settings, stream, config).await?;
                (connection, Some(Arc::new(AbortOnDropHandle::new(tokio::spawn(driver)))))
            }
        };
        Ok(RedisConnection { connection, _driver, prefix: prefix(install) })
    }

    pub async fn pubsub(&self) -> RedisResult<PubSub> {
        match self.tls_stream().await? {
            None => self.client.get_async_pubsub().await,
            Some(stream) => {
                PubSub::new(self.client.get_connection_info().redis_settings(), stream).await
            }
        }
    }

    async fn tls_stream(&self) -> io::Result<Option<TlsStream<TcpStream>>> {
        let (Some(config), ConnectionAddr::TcpTls { host, port, .. }) =
            (&self.tls, self.client.get_connection_info().addr())
        else {
            return Ok(None);
        };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        let socket = TcpStream::connect((host.as_str(), *port)).await?;
        socket.set_nodelay(true)?;
        TlsConnector::from(Arc::clone(config)).connect(name, socket).await.map(Some)
    }
}
