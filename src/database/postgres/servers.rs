//! Choosing one of the database's hosts, and connecting to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use tokio::{net::lookup_host, sync::watch, time::timeout};
use tokio_postgres::{config::Host, error::SqlState};
use tracing::{info, warn};

use super::{
    Access, Connection, RoundTrip,
    connection::CONNECT_TIMEOUT,
    parameters::{self, Server},
    require_auth::Refused,
    standing::Standing,
};

/// TCP, TLS, a password and the first ping take this many.
const ROUND_TRIPS_TO_CONNECT: u32 = 8;

/// How to reach the database.
#[derive(Clone)]
pub struct Servers {
    hosts: Arc<[Server]>,
    /// False if `target_session_attrs` asks for something else.
    prefers_writable: bool,
    last_reached: Arc<AtomicUsize>,
    is_read_only: Arc<AtomicBool>,
    address: String,
    /// Tells the holders of connections to make new ones, when theirs may have gone silent or may
    /// lead to a former primary.
    pub reconnects: watch::Sender<()>,
    /// Tells them that a host has begun to accept writes, which may not be theirs.
    pub became_writable: watch::Sender<()>,
}

impl Servers {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let mut settings = parameters::read(url)?;
        let prefers_writable = parameters::take_wish_to_write(&mut settings);
        let (hosts, dbname) = (parameters::hosts(settings.clone())?, parameters::dbname(&settings));
        let names: Vec<_> = hosts.iter().map(|it| it.name.as_str()).collect();
        Ok(Self {
            address: format!("{}/{dbname}", names.join(",")),
            hosts: hosts.into(),
            prefers_writable,
            last_reached: Arc::default(),
            is_read_only: Arc::default(),
            reconnects: watch::Sender::new(()),
            became_writable: watch::Sender::new(()),
        })
    }

    /// The hosts and the database's name, without any credentials.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// To the host that answered last.
    pub fn round_trip(&self) -> RoundTrip {
        self.hosts[self.last_reached.load(Relaxed)].distance.round_trip()
    }

    /// Whether the last search found only hosts that accept no writes.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only.load(Relaxed)
    }

    /// Connects to a host that accepts writes, or else to one that does not. While there is known to
    /// be none that does, it takes the first that answers, and does not wait for the dead ones.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        self.search(!self.is_read_only()).await
    }

    /// Finds out anew whether any host accepts writes, and if none does, which is best to read.
    pub async fn look_for_writable(&self) {
        if let Ok(connection) = self.search(true).await {
            connection.close().await;
        }
    }

    /// The same. Returns true if none does, and there is a better one to read than that of `own`.
    pub async fn look_for_better_than(&self, own: &Connection) -> bool {
        let Ok(best) = self.search(true).await else { return false };
        let has_choice = best.access != Access::ReadWrite && self.hosts.len() > 1;
        let other = if has_choice { Some(Standing::of(&best).await) } else { None };
        best.close().await;
        // Its own host is asked last, so that an edit which both get meanwhile moves nothing.
        match other.filter(|it| it.newest.is_some()) {
            Some(other) => other > Standing::of(own).await,
            None => false,
        }
    }

    /// Tries each host, starting with the one that answered last.
    async fn search(&self, wants_writable: bool) -> anyhow::Result<Connection> {
        let wants_writable = wants_writable && self.prefers_writable;
        let (mut failure, mut answered) = (None, Vec::new());
        let in_order = self.hosts.iter().enumerate().cycle().skip(self.last_reached.load(Relaxed));
        for (index, server @ Server { name, .. }) in in_order.take(self.hosts.len()) {
            match Self::open_any_address(server, wants_writable).await {
                Ok(it) if wants_writable && it.access != Access::ReadWrite => {
                    answered.push((index, it));
                }
                Ok(it) => {
                    answered = vec![(index, it)];
                    break;
                }
                Err(_) if failure.as_ref().is_some_and(Self::is_misconfigured) => {}
                Err(error) => {
                    let earlier = failure.map(|it| format!("{it:#}; ")).unwrap_or_default();
                    failure = Some(
                        error.context(format!("{earlier}cannot connect to Postgres at {name}")),
                    );
                }
            }
        }
        let Some((index, connection)) = best_of(answered).await else {
            return Err(failure.unwrap_or_else(|| anyhow!("no host")));
        };
        self.note_reached(index, connection.access, failure);
        Ok(connection)
    }

    fn note_reached(&self, index: usize, access: Access, failure: Option<anyhow::Error>) {
        self.last_reached.store(index, Relaxed);
        let (name, is_read_only) = (&self.hosts[index].name, access != Access::ReadWrite);
        match (self.is_read_only.swap(is_read_only, Relaxed), is_read_only) {
            (false, true) => {
                let why = failure.map(|it| format!("; {it:#}")).unwrap_or_default();
                warn!("no Postgres accepts writes; reading from {name}{why}");
            }
            (true, false) => {
                info!("Postgres at {name} accepts writes");
                self.became_writable.send_replace(());
            }
            _ => {}
        }
    }

    /// Whether the server answered and refused our settings, so that waiting is unlikely to help.
    pub fn is_misconfigured(error: &anyhow::Error) -> bool {
        error.chain().any(|cause| {
            let code = cause.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code());
            let in_io = cause.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
            code.is_some_and(|code| {
                code.code().starts_with("28")
                    || [SqlState::INVALID_CATALOG_NAME, SqlState::INSUFFICIENT_PRIVILEGE]
                        .contains(code)
            }) || in_io.is_some_and(|inner| inner.is::<rustls::Error>() || inner.is::<Refused>())
        })
    }

    /// As in libpq, each address of a name gets the whole timeout.
    async fn open_any_address(server: &Server, wants_writable: bool) -> anyhow::Result<Connection> {
        let config = &server.config;
        let limit =
            config.get_connect_timeout().copied().unwrap_or_else(|| default_timeout(server));
        let configs = match (config.get_hosts(), config.get_hostaddrs()) {
            ([Host::Tcp(name)], []) => {
                let addresses = timeout(limit, lookup_host((name.as_str(), 0)))
                    .await
                    .context("no answer from DNS")??;
                addresses.map(|address| config.clone().hostaddr(address.ip()).to_owned()).collect()
            }
            _ => vec![config.clone()],
        };
        let (mut failure, mut read_only) = (anyhow!("its name has no address"), None);
        for config in configs {
            match timeout(limit, Box::pin(Connection::open(config, server)))
                .await
                .unwrap_or_else(|_| Err(anyhow!("no answer")))
            {
                Ok(it) if wants_writable && it.access != Access::ReadWrite => {
                    read_only.get_or_insert(it);
                }
                Err(error) if !Self::is_misconfigured(&error) => failure = error,
                outcome => return outcome,
            }
        }
        read_only.ok_or(failure)
    }
}

/// Of equals, it takes the first.
async fn best_of(mut answered: Vec<(usize, Connection)>) -> Option<(usize, Connection)> {
    if answered.len() < 2 {
        return answered.pop();
    }
    let standings = join_all(answered.iter().map(|it| Standing::of(&it.1))).await;
    answered.into_iter().zip(standings).rev().max_by_key(|it| it.1).map(|it| it.0)
}

fn default_timeout(server: &Server) -> Duration {
    CONNECT_TIMEOUT + ROUND_TRIPS_TO_CONNECT * server.distance.round_trip_to_expect(Instant::now())
}
