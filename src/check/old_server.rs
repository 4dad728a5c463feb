//! Asks the server that hopd is to replace. It connects only to the addresses that the operator gave,
//! and follows no redirect.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::header::{HOST, LOCATION};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Mutex,
    task::JoinSet,
    time::{Interval, MissedTickBehavior, interval, timeout},
};
use tokio_rustls::TlsConnector;
use url::Url;

use super::request::{Reply, Request};
use crate::{
    link::{Invalid, Scheme},
    protocol::tls::Trust,
};

const CONNECTIONS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// After a longer body, the connection is closed instead of being read to its end.
const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Debug, Clone)]
pub struct Address {
    pub scheme: Scheme,
    pub host: String,
    port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let parts = |url: Url| {
            let scheme = Scheme::split_url(url.as_str()).filter(|it| it.2 == "/")?.0;
            Some(Self { scheme, host: url.host_str()?.into(), port: url.port_or_known_default()? })
        };
        let address = Url::parse(text).ok().and_then(parts);
        address.ok_or_else(|| {
            Invalid::new(text, "is not a server's address, such as http://127.0.0.1:8000")
        })
    }
}

pub struct OldServer {
    addresses: Vec<Address>,
    tls: TlsConnector,
    pace: Option<Mutex<Interval>>,
}

/// A connection, with the scheme and the name in the handshake that it is for.
type Connection = ((Scheme, String), SendRequest<Empty<Bytes>>);

impl OldServer {
    /// `rate` is the most requests a second, or 0 for no limit.
    pub fn new(addresses: Vec<Address>, rate: u32) -> anyhow::Result<Self> {
        // Its certificate may well have lapsed, and nothing secret is sent to it.
        let trust = Trust { roots: None, checks_name: false };
        let tls = Arc::new(trust.builder(rustls::DEFAULT_VERSIONS)?.with_no_client_auth()).into();
        let pace =
            Duration::from_secs(1).checked_div(rate).filter(|it| !it.is_zero()).map(|period| {
                let mut pace = interval(period);
                pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
                Mutex::new(pace)
            });
        Ok(Self { addresses, tls, pace })
    }

    /// The replies in the order of the requests. `None` where the server closed the connection instead.
    pub async fn ask_all(
        self,
        requests: Arc<[Request]>,
        on_reply: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Vec<Option<Reply>>> {
        let shared = Arc::new((self, AtomicUsize::new(0), on_reply));
        let mut tasks = JoinSet::new();
        for _ in 0..CONNECTIONS {
            let (shared, requests) = (Arc::clone(&shared), Arc::clone(&requests));
            tasks.spawn(async move {
                let ((server, next, on_reply), mut connection, mut replies) =
                    (&*shared, None, Vec::new());
                while let at = next.fetch_add(1, Ordering::Relaxed)
                    && let Some(request) = requests.get(at)
                {
                    replies.push((at, server.ask(request, &mut connection).await?));
                    on_reply();
                }
                anyhow::Ok(replies)
            });
        }
        let mut all = vec![None; requests.len()];
        while let Some(replies) = tasks.join_next().await {
            for (at, reply) in replies?? {
                all[at] = reply;
            }
        }
        Ok(all)
    }

    async fn ask(
        &self,
        request: &Request,
        kept: &mut Option<Connection>,
    ) -> anyhow::Result<Option<Reply>> {
        let (scheme, host, _) = request.parts();
        let address = self
            .addresses
            .iter()
            .find(|it| it.scheme == scheme)
            .context("there is no address for its scheme")?;
        let purpose =
            (scheme, if scheme == Scheme::Https { host.to_owned() } else { String::new() });
        if let Some(pace) = &self.pace {
            pace.lock().await.tick().await;
        }
        // The server may have closed a kept connection meanwhile, so only a new one's failure counts.
        let mut sender = kept.take().filter(|it| it.0 == purpose).map(|it| it.1);
        loop {
            let is_new = sender.is_none();
            let exchange = async {
                let mut sender = match sender.take() {
                    Some(sender) => sender,
                    None if let Some(new) = self.connect(address, host).await? => new,
                    None => return Ok(None),
                };
                let reply = exchange(&mut sender, request, address.port).await.ok();
                *kept = reply.is_some().then(|| (purpose.clone(), sender));
                anyhow::Ok(reply)
            };
            let reply = timeout(TIMEOUT, exchange)
                .await
                .with_context(|| format!("the old server did not answer {request}"))??;
            if reply.is_some() || is_new {
                return Ok(reply);
            }
        }
    }

    /// `None` if the server refuses a handshake for this host.
    async fn connect(
        &self,
        address: &Address,
        host: &str,
    ) -> anyhow::Result<Option<SendRequest<Empty<Bytes>>>> {
        let place = format!("{}:{}", address.host, address.port);
        let stream = TcpStream::connect(&place)
            .await
            .with_context(|| format!("cannot connect to {place}"))?;
        stream.set_nodelay(true)?;
        if address.scheme == Scheme::Http {
            return speak_http(stream).await.map(Some);
        }
        let Ok(name) = host.split(':').next().unwrap_or(host).to_owned().try_into() else {
            return Ok(None);
        };
        match self.tls.connect(name, stream).await {
            Ok(stream) => speak_http(stream).await.map(Some),
            Err(_) => Ok(None),
        }
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> anyhow::Result<SendRequest<Empty<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn exchange(
    sender: &mut SendRequest<Empty<Bytes>>,
    request: &Request,
    port: u16,
) -> anyhow::Result<Reply> {
    let (_, host, local) = request.parts();
    let head = http::Request::get(local).header(HOST, host);
    let head = request.all_headers().fold(head, |head, (name, value)| head.header(name, value));
    sender.ready().await?;
    let (response, body) = sender.send_request(head.body(Empty::new())?).await?.into_parts();
    // A body that is slow to end is given up too.
    _ = timeout(TIMEOUT / 10, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let location = response.headers.get(LOCATION).filter(|_| response.status.is_redirection());
    let location = request.comparable(location.map_or(&[], |it| it.as_bytes()), Some(port));
    Ok(Reply { status: response.status.as_u16(), location })
}
