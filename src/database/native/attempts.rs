//! Password attempts, counted in Postgres so that all replicas share them.

use std::{cell::RefCell, net::IpAddr, time::Duration};

use async_trait::async_trait;
use hashbrown::HashMap;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use uuid::Uuid;

use super::gates::{self, AttemptOutcome, Buckets};
use crate::database::{
    backend::{Backend, LazyConnection},
    schema::{AttemptCounter, AttemptError, PasswordAttempt},
};

/// How many refusals are cached, so that a flood of attempts does not reach Postgres. When the
/// cache is full, it is cleared.
const MAX_REFUSALS: usize = 16_384;
/// How long a refusal is cached. This is short, since a correct password on another replica can
/// refund an attempt.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);

pub(super) struct Attempts {
    per_minute: i32,
    session: LazyConnection,
    refusals: RefCell<HashMap<i64, Refusal>>,
}

#[derive(Clone, Copy)]
struct Refusal {
    at: Instant,
    wait_seconds: u32,
}

impl Attempts {
    pub fn new(per_minute: u16) -> Self {
        Self {
            per_minute: per_minute.into(),
            session: LazyConnection::default(),
            refusals: RefCell::default(),
        }
    }

    fn recent_refusal(&self, buckets: &Buckets) -> Option<AttemptOutcome> {
        let Refusal { at, wait_seconds } = *self.refusals.borrow().get(&buckets.narrowest())?;
        (at.elapsed() < REFUSAL_LASTS).then_some(AttemptOutcome::Refused { wait_seconds })
    }

    fn remember_refusal(&self, buckets: &Buckets, wait_seconds: u32) {
        let mut refusals = self.refusals.borrow_mut();
        if refusals.len() >= MAX_REFUSALS {
            refusals.clear();
        }
        refusals.insert(buckets.narrowest(), Refusal { at: Instant::now(), wait_seconds });
    }

    /// The token buckets that an attempt draws on: one for this address on this link, one for the
    /// link, and one for this address on any link of the link's domain.
    fn buckets(&self, install: Uuid, attempt: &PasswordAttempt) -> Buckets {
        let name = |link: Uuid, number: u128| {
            let digest = Sha256::digest(
                [install.as_u128(), link.as_u128(), number].map(u128::to_le_bytes).concat(),
            );
            digest.iter().take(8).fold(0, |name, &byte| name << 8 | i64::from(byte))
        };
        let (link, rate) = (attempt.link, self.per_minute);
        let of_link = (name(link, u128::MAX), rate);
        let Some(client) = attempt.client else { return Buckets::from_iter([of_link]) };
        let network = match client {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 64,
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        // Only 16 bits of the address's hash are used, so a row cannot identify a visitor.
        let address_hash = u128::from(name(Uuid::max(), network) as u16);
        let (domain, _) = attempt.key.parts().unwrap_or_default();
        Buckets::from_iter([
            (name(link, address_hash), (rate / 4).max(1)),
            of_link,
            (name(domain, address_hash), rate),
        ])
    }
}

#[async_trait(?Send)]
impl AttemptCounter for Attempts {
    async fn refund(&self, backend: &Backend, attempt: &PasswordAttempt) {
        let buckets = self.buckets(backend.identified().await.id, attempt);
        _ = self
            .session
            .run_for_visitor(backend, backend.gate_timeouts(), async |client| {
                gates::refund(client, &buckets).await
            })
            .await;
        self.refusals.borrow_mut().remove(&buckets.narrowest());
    }

    async fn take(
        &self,
        backend: &Backend,
        attempt: &PasswordAttempt,
    ) -> Result<Option<String>, AttemptError> {
        let (link, buckets) = (attempt.link, &self.buckets(backend.identified().await.id, attempt));
        let remembered = || self.recent_refusal(buckets);
        let (limit, since) = (backend.gate_timeouts(), Instant::now());
        let ask = async |client: &_| {
            // While this attempt waited for the connection, an earlier one may have been refused,
            // or the time limit may have passed.
            if remembered().is_some() || since.elapsed() > limit.statement {
                return Ok(remembered());
            }
            let outcome = gates::attempt(client, link, buckets).await?;
            if let AttemptOutcome::Refused { wait_seconds } = outcome {
                self.remember_refusal(buckets, wait_seconds);
            }
            anyhow::Ok(Some(outcome))
        };
        let outcome = match remembered() {
            Some(refusal) => Some(refusal),
            None => self.session.run_for_visitor(backend, limit, ask).await.ok().flatten(),
        };
        match outcome.ok_or(AttemptError::Unavailable)? {
            AttemptOutcome::Allowed(hash) => Ok(hash),
            AttemptOutcome::Refused { wait_seconds } => Err(AttemptError::TooMany { wait_seconds }),
        }
    }
}
