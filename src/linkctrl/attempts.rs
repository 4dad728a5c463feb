//! Password attempts, counted in LinkCtrl's own token buckets in Redis, or in this process while
//! Redis is unreachable.

use std::{cell::RefCell, net::IpAddr, sync::LazyLock, time::Duration};

use async_trait::async_trait;
use hashbrown::HashMap;
use ipnet::Ipv6Net;
use redis::Script;
use tokio::time::{Instant, timeout};
use tokio_postgres::Client;

use crate::database::{
    postgres::params,
    redis::prefix,
    schema::{AttemptCounter, AttemptOutcome, PasswordAttempt},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Takes `ARGV[1]` tokens from every bucket and returns 0, or takes none and returns the seconds to
/// wait.
static SPEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local clock, cost, left, wait = redis.call('TIME'), tonumber(ARGV[1]), {}, 0
         local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
         for i, bucket in ipairs(KEYS) do
             local full, held = tonumber(ARGV[i + 1]), redis.call('HMGET', bucket, 't', 'ts')
             local refill = math.max(0, now - (tonumber(held[2]) or now)) * full / 60000
             left[i] = math.min(full, math.min(full, (tonumber(held[1]) or full) + refill) - cost)
             wait = math.max(wait, -left[i] * 60 / full)
         end
         if wait > 0 then return math.ceil(wait) end
         for i, bucket in ipairs(KEYS) do
             redis.call('HSET', bucket, 't', left[i], 'ts', now)
             redis.call('EXPIRE', bucket, 120)
         end
         return 0",
    )
});

/// A token bucket.
struct Bucket {
    name: String,
    per_minute: u16,
}

pub(super) struct Attempts {
    per_minute: u16,
    /// The buckets for use without Redis, each stored as the time when it is full again. Only an
    /// allowed attempt adds one.
    local: RefCell<HashMap<String, Instant>>,
}

impl Attempts {
    pub fn new(per_minute: u16) -> Self {
        Self { per_minute, local: RefCell::default() }
    }

    fn link_buckets(&self, attempt: &PasswordAttempt) -> Vec<Bucket> {
        let (per_minute, prefix) = (self.per_minute, prefix(attempt.database_id));
        // Only hopd uses this bucket. It keeps one address from using up all of a link's attempts.
        let own = attempt.client.map(|client| Bucket {
            name: format!("{prefix}attempts:{}:{}", attempt.link.simple(), network(client)),
            per_minute: (per_minute / 4).max(1),
        });
        let (domain, path) = attempt.key.parts().unwrap_or_default();
        let name = format!("lc:rl:link_password:pw:{domain}:{}", path.trim_start_matches('/'));
        own.into_iter().chain([Bucket { name, per_minute }]).collect()
    }

    /// Returns 0 if the tokens were taken, or else the seconds to wait. A negative `tokens` is a
    /// refund.
    async fn spend(&self, attempt: &PasswordAttempt<'_>, buckets: &[Bucket], tokens: i8) -> u32 {
        let mut call = SPEND.arg(tokens);
        for bucket in buckets {
            call.key(&bucket.name).arg(bucket.per_minute);
        }
        if let Some(mut redis) = attempt.redis.clone()
            && let Ok(Ok(wait)) =
                timeout(attempt.redis_timeout, call.invoke_async(&mut redis.connection)).await
        {
            return wait;
        }
        self.spend_locally(buckets, tokens)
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
    async fn take(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<AttemptOutcome> {
        let mut buckets = self.link_buckets(attempt);
        if let Some(client) = attempt.client {
            let name = format!("lc:rl:link_password:{}", network(client));
            buckets.push(Bucket { name, per_minute: self.per_minute });
        }
        if let wait_seconds @ 1.. = self.spend(attempt, &buckets, 1).await {
            return Ok(AttemptOutcome::Refused { wait_seconds });
        }
        let sql = "SELECT (SELECT nullif(password_hash, '') FROM links WHERE id = $1 AND deleted_at IS NULL)";
        let read = async |client: &Client| {
            client.query_typed_one(sql, &params![attempt.link]).await?.try_get(0)
        };
        attempt.postgres.run(attempt.timeouts, read).await.map(AttemptOutcome::Allowed)
    }

    /// Only the link's buckets are refunded. The token from the address's bucket stays spent, as it
    /// does in LinkCtrl.
    async fn refund(&self, attempt: &PasswordAttempt<'_>) -> anyhow::Result<()> {
        self.spend(attempt, &self.link_buckets(attempt), -1).await;
        Ok(())
    }
}

fn network(client: IpAddr) -> String {
    match client {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).trunc().to_string(),
    }
}
