//! libpq's `require_auth`: the ways in which a server may ask us to log in.
//!
//! tokio-postgres accepts any login method, and exposes its socket only to a TLS connector. So we
//! configure it for direct TLS, do the real negotiation in our own connector, and check the
//! server's first message before tokio-postgres sees it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use anyhow::{Context as _, ensure};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_postgres::{
    Config, Socket,
    config::{SslMode, SslNegotiation},
    tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;

/// Each method's name, and the code with which a server asks for it.
const METHODS: [(&str, u32); 7] = [
    ("none", 0),
    ("password", 3),
    ("md5", 5),
    ("gss", 7),
    ("sspi", 9),
    ("scram-sha-256", 10),
    ("oauth", u32::MAX),
];
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
/// How much of the first message is checked: its type, its length and, in an authentication
/// request, the method's code.
const START_BYTES: usize = 9;

#[derive(Debug, thiserror::Error)]
#[error("the server asks for the login method {0}, which require_auth does not allow")]
pub(super) struct Refused(&'static str);

/// The methods that are allowed.
#[derive(Debug, Clone)]
pub(super) struct Methods(Vec<u32>);

impl Methods {
    pub fn parse(list: &str) -> anyhow::Result<Self> {
        let is_negated = list.starts_with('!');
        let code = |word: &str| {
            ensure!(
                word.starts_with('!') == is_negated,
                "in require_auth, all methods or none have a !"
            );
            let method = METHODS.iter().find(|(name, _)| *name == word.trim_start_matches('!'));
            Ok(method
                .context(
                    "require_auth takes none, password, md5, scram-sha-256, gss, sspi or oauth",
                )?
                .1)
        };
        let listed = list.split(',').map(code).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(Self(
            METHODS
                .iter()
                .map(|it| it.1)
                .filter(|code| listed.contains(code) != is_negated)
                .collect(),
        ))
    }

    fn check(&self, start: &[u8]) -> io::Result<()> {
        let [b'R', _, _, _, _, a, b, c, d] = *start else { return Ok(()) };
        let asked = u32::from_be_bytes([a, b, c, d]);
        let name = METHODS.iter().find(|(_, code)| *code == asked).map_or("unknown", |it| it.0);
        self.0.contains(&asked).then_some(()).ok_or_else(|| io::Error::other(Refused(name)))
    }
}

/// A TLS connector that also enforces `require_auth`, if that is set.
#[derive(Clone)]
pub(super) struct Connector {
    tls: MakeRustlsConnect,
    required: Option<(Methods, SslMode, SslNegotiation)>,
}

impl Connector {
    pub fn new(tls: MakeRustlsConnect, methods: Option<Methods>, config: &mut Config) -> Self {
        let required = methods.map(|it| (it, config.get_ssl_mode(), config.get_ssl_negotiation()));
        if required.is_some() {
            config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        }
        Self { tls, required }
    }
}

impl MakeTlsConnect<Socket> for Connector {
    type Stream = Stream;
    type TlsConnect = Attempt;
    type Error = std::convert::Infallible;

    fn make_tls_connect(&mut self, host: &str) -> Result<Attempt, Self::Error> {
        let tls = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.tls, host)?;
        Ok(Attempt { tls, required: self.required.clone() })
    }
}

pub(super) struct Attempt {
    tls: <MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect,
    required: Option<(Methods, SslMode, SslNegotiation)>,
}

impl TlsConnect<Socket> for Attempt {
    type Stream = Stream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Stream>>;

    fn connect(self, mut socket: Socket) -> Self::Future {
        Box::pin(async move {
            let uses_tls = match self.required {
                Some((_, SslMode::Disable, _)) => false,
                Some((_, mode, SslNegotiation::Postgres)) => {
                    socket.write_all(&SSL_REQUEST).await?;
                    let is_offered = socket.read_u8().await? == b'S';
                    if !is_offered && mode == SslMode::Require {
                        return Err(io::Error::other("server does not support TLS"));
                    }
                    is_offered
                }
                _ => true,
            };
            let inner = if uses_tls {
                Either::Left(self.tls.connect(socket).await?)
            } else {
                Either::Right(socket)
            };
            Ok(Stream {
                inner,
                unchecked: self.required.map(|(methods, ..)| (methods, Vec::new())),
            })
        })
    }
}

pub(super) struct Stream {
    inner: Either<Encrypted, Socket>,
    /// The allowed methods, and the bytes of the first message so far. `None` once that message has
    /// been checked, or if there is nothing to check.
    unchecked: Option<(Methods, Vec<u8>)>,
}

type Encrypted = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        match &self.inner {
            Either::Left(encrypted) => encrypted.channel_binding(),
            Either::Right(_) => ChannelBinding::none(),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(context, buffer))?;
        if let Some((methods, start)) = &mut self.unchecked {
            start.extend(buffer.filled()[before..].iter().take(START_BYTES - start.len()));
            if start.len() == START_BYTES {
                methods.check(start).inspect_err(|_| buffer.set_filled(before))?;
                self.unchecked = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
