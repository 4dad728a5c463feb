//! Password attempts, counted in Postgres so that all replicas share them.

use std::{cell::RefCell, net::IpAddr, time::Duration};

use async_trait::async_trait;
use hashbrown::HashMap;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tokio_postgres::Client;
use uuid::Uuid;

use crate::database::{
    postgres::params,
    schema::{AttemptCounter, AttemptOutcome, PasswordAttempt},
};

/// How many refusals are cached, so that a flood of attempts does not reach Postgres. When the
/// cache is full, it is cleared.
const MAX_REFUSALS: usize = 16_384;
/// How long a refusal is cached. This is short, since a correct password on another replica can
/// refund an attempt.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);

pub(super) struct Attempts {
    per_minute: i32,

    /// For the most specific bucket of an attempt: when it was refused, and the seconds to wait.
    refusals: RefCell<HashMap<i64, (Instant, u32)>>,
}

impl Attempts {
    pub fn new(per_minute: u16) -> Self {
        Self { per_minute: per_minute.into(), refusals: RefCell::default() }
    }

    /// The token buckets that an attempt draws on: one for this address on this link, one for the
    /// link, and one for this address on any link of the link's domain. Returns their names, and how
    /// many attempts a minute each allows.
    fn buckets(&self, attempt: &PasswordAttempt) -> (Vec<i64>, Vec<i32>) {
        let name = |link: Uuid, number: u128| {
            let parts = [attempt.database_id.as_u128(), link.as_u128(), number];
            let digest = Sha256::digest(parts.map(u128::to_le_bytes).concat());
            digest.iter().take(8).fold(0, |name, &byte| name << 8 | i64::from(byte))
        };
        let (link, rate) = (attempt.link, self.per_minute);
        let of_link = name(link, u128::MAX);
        let Some(client) = attempt.client else { return (vec![of_link], vec![rate]) };
        let network = match client {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 64,
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        // Only 16 bits of the address's hash are used, so a row cannot identify a visitor.
        let address_hash = u128::from(name(Uuid::max(), network) as u16);
        let (domain, _) = attempt.key.parts().unwrap_or_default();
        let names = vec![name(link, address_hash), of_link, name(domain, address_hash)];
        (names, vec![(rate / 4).max(1), rate, rate])
    }
}

#[async_trait(?Send)]
impl AttemptCounter for Attempts {
    async fn take(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<AttemptOutcome> {
        let (names, rates) = self.buckets(attempt);
        if let Some(&(at, wait_seconds)) = self.refusals.borrow().get(&names[0])
            && at.elapsed() < REFUSAL_LASTS
        {
            return Ok(AttemptOutcome::Refused { wait_seconds });
        }
        let sql =
            "SELECT wait, (SELECT nullif(password_hash, '') FROM links WHERE id = $3 AND wait = 0)
            FROM hopd_attempt($1, $2, 1) wait";
        let parameters = params![names, rates, attempt.link];
        let ask = async |client: &Client| client.query_typed_one(sql, &parameters).await;
        let row = attempt.postgres.run(attempt.timeouts, ask).await?;
        let wait_seconds = row.try_get::<_, i32>(0)?.unsigned_abs();
        if wait_seconds == 0 {
            return Ok(AttemptOutcome::Allowed(row.try_get(1)?));
        }
        let mut refusals = self.refusals.borrow_mut();
        if refusals.len() >= MAX_REFUSALS {
            refusals.clear();
        }
        refusals.insert(names[0], (Instant::now(), wait_seconds));
        Ok(AttemptOutcome::Refused { wait_seconds })
    }

    async fn refund(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<()> {
        let (names, rates) = self.buckets(attempt);
        let parameters = params![names, rates];
        let sql = "SELECT hopd_attempt($1, $2, -1)";
        let refund = async |client: &Client| client.execute_typed(sql, &parameters).await;
        let refunded = attempt.postgres.run(attempt.timeouts, refund).await;
        self.refusals.borrow_mut().remove(&names[0]);
        refunded.map(drop)
    }
}
