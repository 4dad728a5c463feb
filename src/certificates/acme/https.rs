//! The HTTP client that carries the ACME client's requests.

use std::{pin::Pin, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient, Problem};
use jiff::fmt::rfc2822::DateTimeParser;

use crate::{certificates::DAY, link::Moment, protocol::tls};

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1 << 20;
/// RFC 8555, 6.1 asks for the names of the program and its library.
const USER_AGENT: &str = concat!("hopd/", env!("CARGO_PKG_VERSION"), " instant-acme");

#[derive(Clone)]
pub(super) struct Https(Client<HttpsConnector<HttpConnector>, BodyWrapper<Bytes>>);

/// A request that got no answer, was told to wait, or got an error that is the server's own. It is
/// passed through the ACME client, which would otherwise drop the `Retry-After`.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub(super) struct Unserved {
    pub why: String,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
}

impl Https {
    pub fn new() -> anyhow::Result<Self> {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config((*tls::client_config()?).clone())
            .https_only()
            .enable_http1()
            .build();
        let mut builder = Client::builder(TokioExecutor::new());
        Ok(Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(TIMEOUT).build(connector)))
    }

    async fn exchange(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> anyhow::Result<Response<Bytes>> {
        let exchange = async {
            let (head, body) = self.0.request(request).await?.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES)
                .collect()
                .await
                .map_err(anyhow::Error::from_boxed)?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(TIMEOUT, exchange).await.ok().context("it did not answer in time")?
    }

    async fn send(
        self,
        mut request: Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, Unserved> {
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let host = request.uri().host().unwrap_or_default().to_owned();
        let unreachable = |error: anyhow::Error| Unserved {
            why: format!("cannot reach {host}: {}", error.root_cause()),
            status: None,
            retry_after: None,
        };
        let (mut parts, body) = self.exchange(request).await.map_err(unreachable)?.into_parts();
        let retry_after = parts.headers.remove(header::RETRY_AFTER).as_ref().and_then(delay);
        // The ACME client gets the bounded value, since it panics on a huge one.
        parts.headers.extend(retry_after.map(|it| (header::RETRY_AFTER, it.as_secs().into())));

        let (status, problem) = (parts.status, serde_json::from_slice::<Problem>(&body).ok());
        let says_to_wait = matches!(status.as_u16(), 429 | 500..);
        if status.is_success() || problem.is_some() && !says_to_wait {
            return Ok(BytesResponse { parts, body: Box::new(body) });
        }
        let why =
            problem.and_then(|it| it.detail).unwrap_or_else(|| format!("{host} answered {status}"));
        Err(Unserved { why, status: Some(status), retry_after })
    }
}

impl HttpClient for Https {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sent = self.clone().send(request);
        Box::pin(async { sent.await.map_err(|it| Error::Other(Box::new(it))) })
    }
}

/// Reads a `Retry-After`, which is a number of seconds or a date. No limit of Let's Encrypt lasts
/// longer than a week.
fn delay(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    let until_date = || {
        Some(Moment::from(DateTimeParser::new().parse_timestamp(text).ok()?).since(Moment::now()))
    };
    text.parse().ok().map(Duration::from_secs).or_else(until_date).map(|it| it.min(7 * DAY))
}
