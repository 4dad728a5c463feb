//! One rule's origin: its kept-alive connections, and the bounds on asking it.

use std::{
    cell::{Cell, RefCell},
    net::{SocketAddr, ToSocketAddrs},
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

/// For each rule. Past it, a fetch waits its turn within its timeout.
pub const MAX_CONNECTIONS: usize = 128;
/// One path, whatever its queries, gets this part of the connections and of the fetches in hand.
const PATH_SHARE: usize = 4;
/// Shorter than most servers' own limits and than a NAT's memory.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct OriginClient {
    pub rule: OriginRule,
    /// Without the brackets of an IPv6 address.
    host: String,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    resolver: Handle,
    metrics: Arc<Metrics>,
    room: Semaphore,
    room_by_path: RefCell<HashMap<Vec<u8>, Rc<Semaphore>>>,
    idle: RefCell<Vec<(OriginConnection, Instant)>>,
    in_hand: Cell<usize>,
    complained_at: Cell<Option<Instant>>,
}

impl OriginClient {
    pub fn new(rule: OriginRule, resolver: Handle, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let host = rule.url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let tls = (rule.url.scheme() == "https")
            .then(|| anyhow::Ok((tls::client_config()?, host.clone().try_into()?)));
        Ok(Self {
            tls: tls.transpose().with_context(|| format!("cannot use {}", rule.url))?,
            rule,
            host,
            resolver,
            metrics,
            room: Semaphore::new(MAX_CONNECTIONS),
            room_by_path: RefCell::default(),
            idle: RefCell::default(),
            in_hand: Cell::new(0),
            complained_at: Cell::new(None),
        })
    }

    /// Refuses at once if `room` fetches are in hand.
    pub async fn fetch(
        &self,
        key: &OriginKey<'_>,
        room: usize,
    ) -> Result<OriginResponse, FetchError> {
        let of_path = self.room_by_path.borrow().get(key.path).cloned();
        if self.in_hand.get() >= room
            || of_path.as_ref().is_some_and(|it| Rc::strong_count(it) > room / PATH_SHARE)
        {
            return Err(FetchError::Busy);
        }
        let of_path =
            of_path.unwrap_or_else(|| Semaphore::new(MAX_CONNECTIONS / PATH_SHARE).into());
        self.room_by_path.borrow_mut().insert(key.path.into(), Rc::clone(&of_path));
        self.in_hand.update(|count| count + 1);
        self.metrics.origin.fetches.add(1);
        let exchange = async {
            let _turns = (of_path.acquire().await?, self.room.acquire().await?);
            self.exchange(&key.request(&self.rule)).await
        };
        let outcome = timeout(self.rule.timeout, AssertUnwindSafe(exchange).catch_unwind()).await;
        self.in_hand.update(|count| count - 1);
        if Rc::strong_count(&of_path) == 2 {
            self.room_by_path.borrow_mut().remove(key.path);
        }
        let (failure, why) = match outcome {
            Ok(Ok(Ok(response))) => {
                self.metrics.origin.errors.add(response.status.is_server_error().into());
                return Ok(response);
            }
            Ok(Ok(Err(error))) => (FetchError::Broken, error),
            Ok(Err(_)) => (FetchError::Broken, anyhow!("reading its answer panicked")),
            Err(_) => (FetchError::Late, anyhow!("no whole answer within {:?}", self.rule.timeout)),
        };
        self.metrics.origin.errors.add(1);
        if self.complained_at.get().is_none_or(|at| at.elapsed() >= COMPLAIN_EVERY) {
            self.complained_at.set(Some(Instant::now()));
            warn!(origin = %self.rule.url, "a fetch failed: {why:#}");
        }
        Err(failure)
    }

    async fn exchange(&self, request: &[u8]) -> anyhow::Result<OriginResponse> {
        let mut kept = self.take_idle();
        loop {
            let (is_reused, mut connection) = match kept.take() {
                Some(connection) => (true, connection),
                None => (false, self.connect().await?),
            };
            match connection.exchange(request, self.rule.max_body).await {
                // The origin closed it just as we sent.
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
        let slot = (self.host.clone(), self.rule.url.port_or_known_default().unwrap_or_default());
        let addresses: Vec<SocketAddr> = match self.host.parse() {
            Ok(address) => vec![SocketAddr::new(address, slot.1)],
            Err(_) => {
                self.resolver.spawn_blocking(move || slot.to_socket_addrs()).await??.collect()
            }
        };
        let mut failure = anyhow!("its name has no address");
        for (index, address) in addresses.iter().enumerate() {
            // A silent address must leave time for the next.
            let share = if index + 1 == addresses.len() {
                self.rule.timeout
            } else {
                self.rule.timeout / 4
            };
            match timeout(share, TcpStream::connect_addr(*address))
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
