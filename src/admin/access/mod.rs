//! Finds out who is calling, from the admin token or a key's secret. The API, the console's sign-in
//! and `/status` all ask here, so they share one limit on wrong keys.
//!
//! The limit has two purposes. It spares the database, and it keeps a short admin token from being
//! guessed. Only the second needs a right secret to be refused, so a key or a long token works from
//! any address, whatever others there have sent.

mod token;
mod uses;
mod wrong_keys;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, StatusCode, header};
pub use token::Token;
use tokio::{sync::Semaphore, time::timeout};

use self::{uses::Uses, wrong_keys::WrongKeys};
use super::{Replica, admission::Admission, api::ApiError};
use crate::{
    database::{
        Caller, Transaction,
        native::{
            keys::KeyRow,
            usable::{Cause, Unusable},
        },
        postgres::Timeouts,
    },
    http::{Headers, TrustedProxies},
    link::Moment,
    manage::keys,
};

/// A secret of this length is taken to be random, as every key's is.
const UNGUESSABLE_BYTES: usize = 40;
/// How long a key from an address that is over the limit may wait to be looked up.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Access {
    pub(super) token: Option<Token>,
    pub(super) admission: Admission,
    pub(super) replica: Option<Arc<Replica>>,
    proxies: TrustedProxies,
    wrong_keys: WrongKeys,
    /// The wrong secrets that were short enough to be guesses at the token.
    guesses: WrongKeys,
    /// All the addresses that are over the limit share one connection to the database.
    lookups_over_limit: Semaphore,
    uses: Uses,
}

pub(super) enum Refusal {
    /// The secret is missing, wrong, revoked or expired.
    Wrong,
    TooMany {
        wait_seconds: u64,
    },
    /// The database could not be asked.
    Unchecked(anyhow::Error),
}

impl Refusal {
    fn too_many(wait: Duration) -> Self {
        Self::TooMany { wait_seconds: wait.as_secs_f64().ceil() as u64 }
    }
}

impl Access {
    pub fn new(
        token: Option<Token>,
        replica: Option<Arc<Replica>>,
        proxies: TrustedProxies,
        max_connections: usize,
    ) -> Self {
        Self {
            token,
            admission: Admission::new(max_connections),
            replica,
            proxies,
            wrong_keys: WrongKeys::default(),
            guesses: WrongKeys::default(),
            lookups_over_limit: Semaphore::new(1),
            uses: Uses::default(),
        }
    }

    pub(super) async fn record_uses(self: Arc<Self>) {
        if let Some(replica) = &self.replica {
            self.uses.write_for_ever(replica).await;
        }
    }

    /// The caller of a request that has a bearer token.
    pub(super) async fn caller(
        &self,
        peer: SocketAddr,
        headers: &HeaderMap,
    ) -> Result<Caller, Refusal> {
        self.check(bearer(headers).unwrap_or_default(), peer, headers).await
    }

    /// The caller that `secret` stands for. `peer` and `headers` say where it came from.
    pub(super) async fn check(
        &self,
        secret: &str,
        peer: SocketAddr,
        headers: &HeaderMap,
    ) -> Result<Caller, Refusal> {
        if secret.is_empty() {
            return Err(Refusal::Wrong);
        }
        let client = self.client(peer, headers);
        if self.is_token(secret, client)? {
            return Ok(Token::caller());
        }
        let _permit = match self.wrong_keys.wait(client, Instant::now()) {
            Some(wait) => {
                let permit = timeout(LONGEST_WAIT, self.lookups_over_limit.acquire()).await;
                Some(permit.map_err(|_| Refusal::too_many(wait))?)
            }
            None => None,
        };
        if let Some(key) = self.look_up(secret).await.map_err(Refusal::Unchecked)? {
            return Ok(self.use_key(key));
        }
        let now = Instant::now();
        let wait = self.wrong_keys.wait(client, now);
        self.wrong_keys.count(client, now);
        Err(wait.map_or(Refusal::Wrong, Refusal::too_many))
    }

    /// Notes that the key is in use, and returns its caller.
    pub(super) fn use_key(&self, key: KeyRow) -> Caller {
        self.uses.note(&key, Moment::now());
        keys::caller_with(key)
    }

    /// Nothing here waits, so guesses that arrive at once are counted one by one.
    fn is_token(&self, secret: &str, client: IpAddr) -> Result<bool, Refusal> {
        let Some(token) = &self.token else { return Ok(false) };
        let (is_right, now) = (token.matches(secret), Instant::now());
        if secret.len() < UNGUESSABLE_BYTES {
            if let Some(wait) = self.guesses.wait(client, now) {
                return Err(Refusal::too_many(wait));
            }
            if !is_right {
                self.guesses.count(client, now);
            }
        }
        Ok(is_right)
    }

    async fn look_up(&self, secret: &str) -> anyhow::Result<Option<KeyRow>> {
        let Some(replica) = self.replica.as_ref().filter(|_| keys::is_secret(secret)) else {
            return Ok(None);
        };
        transact(replica, async |it| keys::identify(it, secret).await).await
    }

    fn client(&self, peer: SocketAddr, headers: &HeaderMap) -> IpAddr {
        let forwarded = headers.get_all("x-forwarded-for").into_iter();
        let lines = forwarded.flat_map(|it| [b"x-forwarded-for: ", it.as_bytes(), b"\r\n"]);
        self.proxies.client(peer.ip().to_canonical(), Headers(&Vec::from_iter(lines).concat()))
    }
}

/// Runs a few quick statements about keys or sessions in a transaction.
pub(super) async fn transact<T>(
    replica: &Replica,
    work: impl AsyncFnOnce(&Transaction) -> Result<T, tokio_postgres::Error>,
) -> anyhow::Result<T> {
    let mut store = replica.pool.get_for_hopd().await?;
    let deadline = store.connection.deadline(Timeouts::READ.lock);
    deadline.run(store.transact(Timeouts::READ, work)).await
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// What to tell a caller whose key could not be checked. An outage's cause names the database's
/// address, so it goes only to the log.
pub(super) fn unchecked(error: anyhow::Error) -> ApiError {
    match Unusable::of(error.as_ref()) {
        Some(Unusable { cause: Cause::Older | Cause::Newer, message }) => {
            ApiError(StatusCode::CONFLICT, message)
        }
        Some(Unusable { message, .. }) => ApiError(StatusCode::SERVICE_UNAVAILABLE, message),
        None => {
            tracing::warn!("cannot check a key: {error:#}");
            let why = "keys cannot be checked while the database is out of reach";
            ApiError(StatusCode::SERVICE_UNAVAILABLE, why.into())
        }
    }
}
