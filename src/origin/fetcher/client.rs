//! The client for one rule's origin: its idle connections, and its limits on concurrent fetches.

use std::{
    cell::{Cell, RefCell},
    panic::AssertUnwindSafe,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use hashbrown::HashMap;
use monoio::{net::TcpStream, time::timeout};
use rustls::{ClientConfig, ClientConnection};
use rustls_pki_types::ServerName;
use tokio::{runtime::Handle, sync::Semaphore};
use tracing::warn;

use super::connection::OriginConnection;
use crate::{
    metrics::Metrics,
    origin::{OriginKey, OriginResponse, OriginRule, messages::FetchError},
    protocol::tls,
};

/// The limit for each rule. Further fetches wait for a connection, within their timeout.
pub const MAX_CONNECTIONS: usize = 128;
/// One path, with all its queries, may use at most `1 / PATH_SHARE` of the connections and of the
/// fetches in progress.
const PATH_SHARE: usize = 4;
/// How long an idle connection may be reused. This is shorter than the idle timeouts of most
/// servers and NATs.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct OriginClient {
    pub rule: OriginRule,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    resolver: Handle,
    metrics: Arc<Metrics>,
    /// One permit for each connection that may be in use.
    permits: Semaphore,
    /// Has an entry for each path that is being fetched. Every fetch holds a clone of the `Rc`, so
    /// its reference count also counts the path's fetches.
    permits_by_path: RefCell<HashMap<Vec<u8>, Rc<Semaphore>>>,
    idle: RefCell<Vec<(OriginConnection, Instant)>>,
    in_progress: Cell<usize>,
    warned_at: Cell<Option<Instant>>,
}

impl OriginClient {
    pub fn new(rule: OriginRule, resolver: Handle, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let host = rule.url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = (rule.url.scheme() == "https")
            .then(|| anyhow::Ok((tls::client_config()?, host.try_into()?)));
        Ok(Self {
            tls: tls.transpose().with_context(|| format!("cannot use {}", rule.url))?,
            rule,
            resolver,
            metrics,
            permits: Semaphore::new(MAX_CONNECTIONS),
            permits_by_path: RefCell::default(),
            idle: RefCell::default(),
            in_progress: Cell::new(0),
            warned_at: Cell::new(None),
        })
    }

    /// Fails at once with `Busy` if `capacity` fetches are in progress, or if this path already has
    /// its share of them.
    pub async fn fetch(
        &self,
        key: &OriginKey<'_>,
        capacity: usize,
    ) -> Result<OriginResponse, FetchError> {
        let path_permits = self.permits_by_path.borrow().get(key.path).cloned();
        if self.in_progress.get() >= capacity
            || path_permits.as_ref().is_some_and(|it| Rc::strong_count(it) > capacity / PATH_SHARE)
        {
            return Err(FetchError::Busy);
        }
        let path_permits =
            path_permits.unwrap_or_else(|| Semaphore::new(MAX_CONNECTIONS / PATH_SHARE).into());
        self.permits_by_path.borrow_mut().insert(key.path.into(), Rc::clone(&path_permits));
        self.in_progress.update(|count| count + 1);
        self.metrics.origin.fetches.add(1);
        let exchange = async {
            let _permits = (path_permits.acquire().await?, self.permits.acquire().await?);
            self.exchange(&key.request(&self.rule)).await
        };
        let outcome = timeout(self.rule.timeout, AssertUnwindSafe(exchange).catch_unwind()).await;
        self.in_progress.update(|count| count - 1);
        // Only the map and this fetch are left.
        if Rc::strong_count(&path_permits) == 2 {
            self.permits_by_path.borrow_mut().remove(key.path);
        }
        let (failure, why) = match outcome {
            Ok(Ok(Ok(response))) => {
                self.metrics.origin.errors.add(response.status.is_server_error().into());
                return Ok(response);
            }
            Ok(Ok(Err(error))) => (FetchError::Broken, error),
            Ok(Err(_)) => (FetchError::Broken, anyhow!("reading its answer panicked")),
            Err(_) => {
                (FetchError::TimedOut, anyhow!("no whole answer within {:?}", self.rule.timeout))
            }
        };
        self.metrics.origin.errors.add(1);
        if self.warned_at.get().is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned_at.set(Some(Instant::now()));
            warn!(origin = %self.rule.url, "a fetch failed: {why:#}");
        }
        Err(failure)
    }

    async fn exchange(&self, request: &[u8]) -> anyhow::Result<OriginResponse> {
        let mut idle = self.take_idle();
        loop {
            let (is_reused, mut connection) = match idle.take() {
                Some(connection) => (true, connection),
                None => (false, self.connect().await?),
            };
            match connection.exchange(request, self.rule.max_body).await {
                // The origin closed the idle connection just as the request was sent, so retry on a
                // new one.
                Err(_) if is_reused && !connection.has_answered => {}
                outcome => {
                    if outcome.as_ref().is_ok_and(|it| it.keeps_alive) {
                        self.idle.borrow_mut().push((connection, Instant::now()));
                    }
                    return outcome;
                }
            }
        }
    }

    fn take_idle(&self) -> Option<OriginConnection> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
        std::iter::from_fn(|| idle.pop())
            .map(|(connection, _)| connection)
            .find(OriginConnection::is_quiet)
    }

    async fn connect(&self) -> anyhow::Result<OriginConnection> {
        let url = self.rule.url.clone();
        let addresses = match url.domain() {
            Some(_) => self.resolver.spawn_blocking(move || url.socket_addrs(|| None)).await??,
            None => url.socket_addrs(|| None)?,
        };
        let mut failure = anyhow!("its name has no address");
        for (index, address) in addresses.iter().enumerate() {
            // An address that never answers must leave time to try the next one.
            let connect_timeout = if index + 1 == addresses.len() {
                self.rule.timeout
            } else {
                self.rule.timeout / 4
            };
            match timeout(connect_timeout, TcpStream::connect_addr(*address))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(stream) => {
                    let tls = self
                        .tls
                        .clone()
                        .map(|(config, name)| ClientConnection::new(config, name))
                        .transpose()?;
                    return Ok(OriginConnection::new(stream, tls)?);
                }
                Err(error) => {
                    failure = anyhow!(error).context(format!("cannot connect to {address}"))
                }
            }
        }
        Err(failure)
    }
}
