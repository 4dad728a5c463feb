//! Asks the server that hopd is to replace. It connects only to the addresses that the operator gave,
//! and follows no redirect.

use std::{
    error::Error,
    io::{self, ErrorKind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, LOCATION};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::AlertDescription;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Mutex,
    task::{JoinHandle, JoinSet},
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

/// What became of a request.
#[derive(Debug, Clone)]
pub enum Outcome {
    Replied(Reply),
    /// The server closed the connection without sending anything, or declined the host in the handshake.
    Closed,
    /// What came in place of a reply, such as "a broken reply".
    Failed(&'static str),
}

struct Connection {
    sender: SendRequest<Empty<Bytes>>,
    /// Ends with the connection, and says whether that left bytes which are no whole reply.
    has_leftovers: JoinHandle<bool>,
}

/// A connection, with the scheme and the name in the handshake that it is for.
type Kept = Option<((Scheme, String), Connection)>;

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

    /// The outcomes in the order of the requests.
    pub async fn ask_all(
        self,
        requests: Arc<[Request]>,
        on_reply: impl Fn() + Send + Sync + 'static,
    ) -> anyhow::Result<Vec<Outcome>> {
        // The latest request that got a reply. Until then it is the last, as the least like those that go first.
        let control = AtomicUsize::new(requests.len().saturating_sub(1));
        let shared = Arc::new((self, AtomicUsize::new(0), control, on_reply));
        let mut tasks = JoinSet::new();
        for _ in 0..CONNECTIONS {
            let (shared, requests) = (Arc::clone(&shared), Arc::clone(&requests));
            tasks.spawn(async move {
                let ((server, next, control, on_reply), mut connection, mut replies) =
                    (&*shared, None, Vec::new());
                while let at = next.fetch_add(1, Ordering::Relaxed)
                    && let Some(request) = requests.get(at)
                {
                    let outcome = server.ask(request, &mut connection, TIMEOUT).await?;
                    match outcome {
                        Some(Outcome::Replied(_)) => control.store(at, Ordering::Relaxed),
                        Some(_) => {}
                        // Waiting for each request in turn would take hours if the whole server hangs.
                        None => {
                            let other = &requests[control.load(Ordering::Relaxed)];
                            server.ask(other, &mut connection, TIMEOUT / 2).await?.with_context(|| {
                                format!("the old server does not answer: it left {request} waiting, and then {other}")
                            })?;
                        }
                    }
                    replies.push((at, outcome.unwrap_or(Outcome::Failed("no reply in time"))));
                    on_reply();
                }
                anyhow::Ok(replies)
            });
        }
        let mut all = vec![Outcome::Closed; requests.len()];
        while let Some(replies) = tasks.join_next().await {
            for (at, reply) in replies?? {
                all[at] = reply;
            }
        }
        Ok(all)
    }

    /// `None` if it takes longer than `patience`.
    async fn ask(
        &self,
        request: &Request,
        kept: &mut Kept,
        patience: Duration,
    ) -> anyhow::Result<Option<Outcome>> {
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
        let mut old = kept.take().filter(|it| it.0 == purpose).map(|it| it.1);
        loop {
            let is_new = old.is_none();
            let exchange = async {
                let mut connection = match old.take() {
                    Some(connection) => connection,
                    None => match self.connect(address, host).await? {
                        Ok(new) => new,
                        Err(refusal) => return Ok(refusal),
                    },
                };
                anyhow::Ok(match exchange(&mut connection.sender, request, address.port).await {
                    Ok(reply) => {
                        *kept = Some((purpose.clone(), connection));
                        Outcome::Replied(reply)
                    }
                    Err(error) => connection.outcome_of(&error).await,
                })
            };
            let outcome = timeout(patience, exchange).await.ok().transpose()?;
            if is_new || matches!(outcome, None | Some(Outcome::Replied(_))) {
                return Ok(outcome);
            }
        }
    }

    /// The inner error is for a handshake that fails, which may be so for this host alone.
    async fn connect(
        &self,
        address: &Address,
        host: &str,
    ) -> anyhow::Result<Result<Connection, Outcome>> {
        let place = format!("{}:{}", address.host, address.port);
        let stream = TcpStream::connect(&place)
            .await
            .with_context(|| format!("cannot connect to {place}"))?;
        stream.set_nodelay(true)?;
        if address.scheme == Scheme::Http {
            return Connection::over(stream).await.map(Ok);
        }
        let failed = Outcome::Failed("a failed handshake");
        let Ok(name) = host.split(':').next().unwrap_or(host).to_owned().try_into() else {
            return Ok(Err(failed));
        };
        match self.tls.connect(name, stream).await {
            Ok(stream) => Connection::over(stream).await.map(Ok),
            Err(error) => {
                let alert = rustls::Error::AlertReceived(AlertDescription::UnrecognisedName);
                let is_declined = error.get_ref().and_then(|it| it.downcast_ref()) == Some(&alert);
                Ok(Err(if is_declined || is_end(&error) { Outcome::Closed } else { failed }))
            }
        }
    }
}

impl Connection {
    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> anyhow::Result<Self> {
        let (sender, mut connection) = http1::handshake(TokioIo::new(stream)).await?;
        let has_leftovers = tokio::spawn(async move {
            _ = (&mut connection).await;
            !connection.into_parts().read_buf.is_empty()
        });
        Ok(Self { sender, has_leftovers })
    }

    /// hyper gives the same error for half a reply as for none, so what it has left unread decides.
    async fn outcome_of(self, error: &anyhow::Error) -> Outcome {
        let Some(error) = error.downcast_ref::<hyper::Error>() else {
            return Outcome::Failed("a request that cannot be sent");
        };
        drop(self.sender);
        let cause = error.source().and_then(|it| it.downcast_ref());
        if error.is_parse() || self.has_leftovers.await.unwrap_or(true) {
            Outcome::Failed("a broken reply")
        } else if cause.is_none_or(is_end) {
            Outcome::Closed
        } else {
            Outcome::Failed("a broken connection")
        }
    }
}

/// Many servers close a connection without ending TLS first.
fn is_end(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof
}

async fn exchange(
    sender: &mut SendRequest<Empty<Bytes>>,
    request: &Request,
    port: u16,
) -> anyhow::Result<Reply> {
    let (_, host, local) = request.parts();
    let mut head =
        http::Request::builder().method(request.method.name()).uri(local).header(HOST, host);
    if !request.method.is_safe() {
        head = head.header(CONTENT_LENGTH, 0);
    }
    let head = request.all_headers().fold(head, |head, (name, value)| head.header(name, value));
    sender.ready().await?;
    let (response, body) = sender.send_request(head.body(Empty::new())?).await?.into_parts();
    // A body that is slow to end is given up too.
    _ = timeout(TIMEOUT / 10, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let location = response.headers.get(LOCATION).filter(|_| response.status.is_redirection());
    let location = request.comparable(location.map_or(&[], |it| it.as_bytes()), Some(port));
    Ok(Reply { status: response.status.as_u16(), location })
}
