//! What hopd shares with LinkCtrl in Redis: the channel for edits, and the limits on password
//! attempts. LinkCtrl's cached links can be a day old, so hopd neither reads nor writes them.

use std::{net::IpAddr, sync::LazyLock};

use ipnet::Ipv6Net;
use redis::{Msg, RedisResult, Script, aio::PubSub};
use serde::Deserialize;
use uuid::Uuid;

use crate::{
    database::{
        Change,
        redis::{RedisConnection, RedisServer, prefix},
    },
    link::StoredKey,
};

const CHANNEL: &str = "lc:inval:v3";
const ANY_VERSION: &str = "lc:inval:*";
const KEY_PREFIX: &str = "lc:a:v3:";
/// hopd's own channel, for the admin API's purges.
const PURGES: &str = "purges";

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

/// What a message on the subscription asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Changes(Vec<Change>),
    /// The message came on the channel for a version of LinkCtrl's cache keys that hopd does not
    /// know.
    OtherVersion,
}

impl Notice {
    pub fn of(message: &Msg) -> Self {
        let payload = message.get_payload_bytes();
        match message.get_channel_name() {
            CHANNEL => Self::Changes(changes(payload).unwrap_or_default()),
            _ if message.from_pattern() => Self::OtherVersion,
            _ => Self::Changes(serde_json::from_slice(payload).into_iter().collect()),
        }
    }
}

fn changes(payload: &[u8]) -> Option<Vec<Change>> {
    #[derive(Deserialize)]
    struct Message {
        k: String,
        key: Option<String>,
    }
    let Message { k: kind, key } = serde_json::from_slice(payload).ok()?;
    Some(match (kind.as_str(), key.filter(|key| !key.is_empty())) {
        ("a", Some(key)) => {
            let (domain, alias) = key.strip_prefix(KEY_PREFIX)?.split_once(':')?;
            vec![Change::Links(vec![(domain.parse().ok()?, format!("/{alias}"))])]
        }
        ("d", Some(_)) => vec![Change::Domains, Change::All],
        ("r" | "h", _) => vec![Change::Domains],
        _ => return None,
    })
}

/// A token bucket for password attempts.
#[derive(Debug)]
pub struct Bucket {
    pub name: String,
    pub per_minute: u16,
}

impl Bucket {
    pub fn of_link(key: &StoredKey, per_minute: u16) -> Self {
        let (domain, path) = key.parts().unwrap_or_default();
        Self {
            name: format!("lc:rl:link_password:pw:{domain}:{}", path.trim_start_matches('/')),
            per_minute,
        }
    }

    pub fn of_address(client: IpAddr, per_minute: u16) -> Self {
        Self { name: format!("lc:rl:link_password:{}", network(client)), per_minute }
    }

    /// Only hopd uses this bucket. It keeps one address from using up all of a link's attempts.
    pub fn of_address_on_link(install: Uuid, link: Uuid, client: IpAddr, per_minute: u16) -> Self {
        Self {
            name: format!("{}attempts:{}:{}", prefix(install), link.simple(), network(client)),
            per_minute,
        }
    }
}

fn network(client: IpAddr) -> String {
    match client {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).trunc().to_string(),
    }
}

pub(super) async fn subscribe(server: &RedisServer, install: Uuid) -> RedisResult<PubSub> {
    let mut subscription = server.pubsub().await?;
    subscription.psubscribe(ANY_VERSION).await?;
    subscription.subscribe(prefix(install) + PURGES).await?;
    Ok(subscription)
}

/// Returns 0 if the tokens were taken, or else the seconds to wait. A negative `tokens` is a
/// refund.
pub(super) async fn spend(
    redis: &mut RedisConnection,
    buckets: &[Bucket],
    tokens: i8,
) -> RedisResult<u32> {
    let mut call = SPEND.arg(tokens);
    buckets.iter().for_each(|it| _ = call.key(&it.name).arg(it.per_minute));
    call.invoke_async(&mut redis.connection).await
}

pub(super) async fn announce_purge(
    redis: &mut RedisConnection,
    change: &Change,
) -> anyhow::Result<()> {
    let mut command = redis::cmd("PUBLISH");
    command.arg(redis.prefix.clone() + PURGES).arg(serde_json::to_string(change)?);
    Ok(command.exec_async(&mut redis.connection).await?)
}
