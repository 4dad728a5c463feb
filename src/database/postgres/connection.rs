use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use tokio::{
    net::lookup_host,
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};
use tokio_postgres::{
    AsyncMessage, CancelToken, Client, Config, Notification,
    config::{Host, SslMode},
    error::SqlState,
};

use super::{
    Timeouts,
    parameters::{self, Server},
    require_auth::{Connector, Refused},
};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The capacity of the queue of notifications. When it is full, the connection stops reading, and
/// Postgres holds the rest.
const NOTIFICATIONS: usize = 1024;

/// How to reach the database.
#[derive(Clone)]
pub struct Servers {
    hosts: Arc<[Server]>,
    last_reached: Arc<AtomicUsize>,
    address: String,
    /// Tells the holders of connections to make new ones, when theirs may have gone silent or may
    /// lead to a former primary.
    pub reconnects: watch::Sender<()>,
}

impl Servers {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let settings = parameters::read(url)?;
        let (hosts, dbname) = (parameters::hosts(settings.clone())?, parameters::dbname(&settings));
        let names: Vec<_> = hosts.iter().map(|it| it.name.as_str()).collect();

        let address = format!("{}/{dbname}", names.join(","));
        let reconnects = watch::Sender::new(());
        Ok(Self { hosts: hosts.into(), last_reached: Arc::default(), address, reconnects })
    }

    /// The hosts and the database's name, without any credentials.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Tries each host, starting with the one that answered last.
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let mut failure = anyhow!("no host");
        let in_order = self.hosts.iter().enumerate().cycle().skip(self.last_reached.load(Relaxed));
        for (index, server @ Server { name, .. }) in in_order.take(self.hosts.len()) {
            match Self::open_any_address(server).await {
                Ok(connection) => {
                    self.last_reached.store(index, Relaxed);
                    return Ok(connection);
                }
                Err(_) if Self::is_misconfigured(&failure) => {}
                Err(error) => {
                    failure = error.context(format!("cannot connect to Postgres at {name}"))
                }
            }
        }
        Err(failure)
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
    async fn open_any_address(
        Server { config, connector, .. }: &Server,
    ) -> anyhow::Result<Connection> {
        let limit = config.get_connect_timeout().copied().unwrap_or(DEFAULT_CONNECT_TIMEOUT);
        let configs = match (config.get_hosts(), config.get_hostaddrs()) {
            ([Host::Tcp(name)], []) => {
                let addresses = timeout(limit, lookup_host((name.as_str(), 0)))
                    .await
                    .context("no answer from DNS")??;
                addresses.map(|address| config.clone().hostaddr(address.ip()).to_owned()).collect()
            }
            _ => vec![config.clone()],
        };
        let mut failure = anyhow!("its name has no address");
        for config in configs {
            match timeout(limit, Self::open(config, connector))
                .await
                .unwrap_or_else(|_| Err(anyhow!("no answer")))
            {
                Err(error) if !Self::is_misconfigured(&error) => failure = error,
                outcome => return outcome,
            }
        }
        Err(failure)
    }

    async fn open(mut config: Config, tls: &Connector) -> anyhow::Result<Connection> {
        let (client, mut socket) = match config.connect(tls.clone()).await {
            // As in libpq: the server may offer TLS, and then admit this user only without it.
            Err(error)
                if config.get_ssl_mode() == SslMode::Prefer
                    && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
            {
                config.ssl_mode(SslMode::Disable).connect(tls.clone()).await.map_err(|_| error)?
            }
            outcome => outcome?,
        };
        let (sender, notifications) = mpsc::channel(NOTIFICATIONS);
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    _ = sender.send(notification).await;
                }
            }
        });
        Ok(Connection { client, notifications, driver, tls: tls.clone() })
    }
}

pub struct Connection {
    pub client: Client,
    notifications: mpsc::Receiver<Notification>,
    /// Dropping the set ends the task, and so closes even a socket that has gone silent.
    driver: JoinSet<()>,
    tls: Connector,
}

impl Connection {
    /// Fails once the connection has ended.
    pub async fn notification(&mut self) -> anyhow::Result<Notification> {
        self.notifications.recv().await.context("Postgres closed the connection")
    }

    /// Runs `work` with a time limit. If that is exceeded, the statement is cancelled, and the
    /// connection must not be used again.
    pub async fn within<T, E: Into<anyhow::Error>>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        self.deadline(limit).run(work).await
    }

    /// Like [`within`](Self::within), for a single statement. The server enforces the limit too.
    pub async fn ask<T, E>(
        &self,
        limit: Duration,
        statement: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T>
    where
        E: From<tokio_postgres::Error> + Into<anyhow::Error>,
    {
        self.within(limit, Timeouts::within(limit).around(&self.client, statement)).await
    }

    /// Runs `work` in a transaction. If the caller gives up, its statement is cancelled.
    pub async fn transact<T, E: Into<anyhow::Error>>(
        &self,
        timeouts: Timeouts,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let mut running = CancelOnDrop(Some(self.deadline(timeouts.statement)));
        let outcome = self.within(timeouts.statement, timeouts.transact(&self.client, work)).await;
        running.0 = None;
        outcome
    }

    /// A time limit that does not borrow the connection, for work that needs `&mut Client`.
    pub fn deadline(&self, limit: Duration) -> Deadline {
        Deadline { limit, token: self.client.cancel_token(), tls: self.tls.clone() }
    }

    /// Closes the connection cleanly, so that the server does not log it as lost.
    pub async fn close(self) {
        drop(self.client);
        _ = timeout(Duration::from_secs(1), self.driver.join_all()).await;
    }
}

pub struct Deadline {
    limit: Duration,
    token: CancelToken,
    tls: Connector,
}

impl Deadline {
    pub async fn run<T, E: Into<anyhow::Error>>(
        self,
        work: impl Future<Output = Result<T, E>>,
    ) -> anyhow::Result<T> {
        let limit = self.limit;
        let Ok(outcome) = timeout(limit, work).await else {
            self.cancel();
            anyhow::bail!("Postgres did not answer within {limit:?}");
        };
        outcome.map_err(Into::into)
    }

    /// Cancels the running statement. One that is waiting for a lock would otherwise outlive its
    /// connection, and such statements would pile up on the server.
    fn cancel(self) {
        let Self { token, tls, .. } = self;
        tokio::spawn(
            async move { timeout(DEFAULT_CONNECT_TIMEOUT, token.cancel_query(tls)).await },
        );
    }
}

struct CancelOnDrop(Option<Deadline>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some(deadline), Ok(_)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            deadline.cancel();
        }
    }
}
