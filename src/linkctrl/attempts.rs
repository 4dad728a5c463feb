//! Password attempts, counted in LinkCtrl's own token buckets in Redis, or in this process while
//! Redis is unreachable.

use std::{cell::RefCell, time::Duration};

use async_trait::async_trait;
use hashbrown::HashMap;
use tokio::time::{Instant, timeout};

use super::{
    gates,
    redis::{self, Bucket},
};
use crate::database::{
    backend::{Backend, LazyConnection},
    schema::{AttemptCounter, AttemptError, PasswordAttempt},
};

const MINUTE: Duration = Duration::from_secs(60);

pub(super) struct Attempts {
    per_minute: u16,
    session: LazyConnection,
    /// The buckets for use without Redis, each stored as the time when it is full again. Only an
    /// allowed attempt adds one.
    local: RefCell<HashMap<String, Instant>>,
}

impl Attempts {
    pub fn new(per_minute: u16) -> Self {
        Self { per_minute, session: LazyConnection::default(), local: RefCell::default() }
    }

    async fn link_buckets(&self, backend: &Backend, attempt: &PasswordAttempt) -> Vec<Bucket> {
        let (install, quarter) = (backend.identified().await.id, (self.per_minute / 4).max(1));
        let own = attempt
            .client
            .map(|client| Bucket::of_address_on_link(install, attempt.link, client, quarter));
        own.into_iter().chain([Bucket::of_link(&attempt.key, self.per_minute)]).collect()
    }

    /// Returns 0 if the tokens were taken, or else the seconds to wait. A negative `tokens` is a
    /// refund.
    async fn spend(&self, backend: &Backend, buckets: &[Bucket], tokens: i8) -> u32 {
        let shared = async {
            timeout(
                backend.timeouts.invalidation,
                redis::spend(&mut backend.redis_connection()?, buckets, tokens),
            )
            .await
            .ok()?
            .ok()
        };
        shared.await.unwrap_or_else(|| self.spend_locally(buckets, tokens))
    }

    fn spend_locally(&self, buckets: &[Bucket], tokens: i8) -> u32 {
        let (mut local, now) = (self.local.borrow_mut(), Instant::now());
        let debt = |bucket: &Bucket| {
            let (old, step) = (
                local.get(&bucket.name).map_or(Duration::ZERO, |&at| at - now),
                MINUTE / u32::from(bucket.per_minute),
            );
            if tokens > 0 { old + step } else { old.saturating_sub(step) }
        };
        let debts: Vec<_> = buckets.iter().map(debt).collect();
        let wait = debts.iter().max().map_or(Duration::ZERO, |debt| debt.saturating_sub(MINUTE));
        if wait.is_zero() {
            local.retain(|_, full_at| *full_at > now);
            local.extend(buckets.iter().zip(debts).map(|(it, debt)| (it.name.clone(), now + debt)));
        }
        wait.as_secs_f64().ceil() as u32
    }
}

#[async_trait(?Send)]
impl AttemptCounter for Attempts {
    async fn take(
        &self,
        backend: &Backend,
        attempt: &PasswordAttempt,
    ) -> Result<Option<String>, AttemptError> {
        let mut buckets = self.link_buckets(backend, attempt).await;
        buckets.extend(attempt.client.map(|client| Bucket::of_address(client, self.per_minute)));
        if let wait_seconds @ 1.. = self.spend(backend, &buckets, 1).await {
            return Err(AttemptError::TooMany { wait_seconds });
        }
        let read = async |client: &_| gates::password_hash(client, attempt.link).await;
        self.session
            .run_for_visitor(backend, backend.gate_timeouts(), read)
            .await
            .map_err(|_| AttemptError::Unavailable)
    }

    /// Only the link's buckets are refunded. The token from the address's bucket stays spent, as it
    /// does in LinkCtrl.
    async fn refund(&self, backend: &Backend, attempt: &PasswordAttempt) {
        self.spend(backend, &self.link_buckets(backend, attempt).await, -1).await;
    }
}
