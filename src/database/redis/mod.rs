//! The cache in Redis, which all replicas share.
//!
//! Redis holds links as they were at one position of the database, and stores that position beside
//! them. Advancing the position and deleting the edited links is one atomic step. So a Redis that
//! was unreachable, or was restored from an old snapshot, is simply at an old position. A replica
//! uses entries only if Redis is at the replica's own position, and writes them only if Redis is at
//! the position at which they were read.

mod server;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use redis::{AsyncTypedCommands, RedisResult, Script, Value, aio::MultiplexedConnection};
pub use server::RedisServer;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::{Announcement, Change, Position};
use crate::link::{Moment, PAYLOAD_VERSION, StoredKey, StoredLink};

/// Writes entries, each prefixed by the generation, if Redis is still at the position at which they
/// were read.
static FILL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local state = redis.pcall('GET', KEYS[1])
         if type(state) ~= 'string' or state:sub(17) ~= ARGV[1] then return 0 end
         for i = 2, #KEYS do
             redis.call('SET', KEYS[i], state:sub(1, 16) .. ARGV[2 * i - 2], 'PX', ARGV[2 * i - 1])
         end
         return 1",
    )
});

/// Deletes the edited entries, advances the state and publishes the changes, unless another replica
/// has already changed the state. A new generation starts a sweep.
static ADVANCE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local state = redis.pcall('GET', KEYS[1])
         if ARGV[1] ~= '' and state ~= ARGV[1] then return 0 end
         for i = 3, #KEYS do redis.call('DEL', KEYS[i]) end
         if ARGV[1]:sub(1, 16) ~= ARGV[2]:sub(1, 16) then redis.call('SET', KEYS[2], '0') end
         redis.call('SET', KEYS[1], ARGV[2])
         for i = 4, #ARGV do redis.pcall('PUBLISH', ARGV[3], ARGV[i]) end
         return 1",
    )
});

/// One step of a sweep, which deletes the entries of earlier generations, since they may be those of an
/// erased domain. Its cursor is kept in Redis, so any replica can go on with it. Returns 1 if it is
/// not finished.
static SWEEP: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local state, cursor = redis.pcall('GET', KEYS[1]), redis.pcall('GET', KEYS[2])
         if type(state) ~= 'string' or type(cursor) ~= 'string' then return 0 end
         local found = redis.pcall('SCAN', cursor:match('^%d+$') or '0', 'MATCH', ARGV[1], 'COUNT', 500)
         if found.err then return 0 end
         for _, key in ipairs(found[2]) do
             if redis.pcall('GETRANGE', key, 0, 15) ~= state:sub(1, 16) then redis.call('DEL', key) end
         end
         if found[1] == '0' then redis.call('DEL', KEYS[2]) return 0 end
         redis.call('SET', KEYS[2], found[1])
         return 1",
    )
});

/// The value of the state key. An entry is valid only in the generation that it was written in, so
/// starting a new generation invalidates all entries at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RedisState {
    generation: u64,
    pub position: Position,
}

impl RedisState {
    fn parse(value: &Value) -> Option<Self> {
        let (generation, position) =
            std::str::from_utf8(bytes(value)?).ok()?.split_at_checked(16)?;
        let state = Self {
            generation: u64::from_str_radix(generation, 16).ok()?,
            position: Position(position.parse().ok()?),
        };
        (state.to_string().as_bytes() == bytes(value)?).then_some(state)
    }
}

impl std::fmt::Display for RedisState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}{}", self.generation, self.position.0)
    }
}

/// A payload, and when it was read from Postgres.
pub type RedisEntry = (Vec<u8>, Moment);

const STATE: &str = "state";
const SWEEP_CURSOR: &str = "sweep";
/// The channel on which replicas publish the change log.
pub const CHANGES: &str = "changes";
/// The channel for the admin API's purges, in a database that has no change log.
pub const PURGES: &str = "purges";

pub fn prefix(install: Uuid) -> String {
    format!("hopd:v{PAYLOAD_VERSION}:{}:", install.simple())
}

/// The set of those who have followed a domain's links on a day. Each link hashes its visitors in its
/// own way, so the links can share a set, and an erasure can name it.
pub fn visitors_set(prefix: &str, domain: Uuid, day: i64) -> String {
    format!("{prefix}seen:{}:{day}", domain.simple())
}

#[derive(Clone)]
pub struct RedisConnection {
    pub connection: MultiplexedConnection,
    /// The task that drives a TLS connection, which we open ourselves. Dropping the last clone
    /// aborts the task, which closes even a connection that has gone silent.
    _driver: Option<Arc<AbortOnDropHandle<()>>>,
    pub prefix: String,
}

impl RedisConnection {
    /// Reads the state. It also tests a write, since a Redis that is full or has become a replica
    /// still answers reads.
    pub async fn state(&mut self) -> RedisResult<Option<RedisState>> {
        self.connection.set_ex(self.prefix.clone() + "probe", "", 1).await?;
        Ok(self.read(&[]).await?.map(|(state, _)| state))
    }

    /// Reads the state and the entries for `keys`, or returns `None` if there is no valid state. An
    /// entry that is damaged, or from another generation, reads as absent.
    pub async fn read(
        &mut self,
        keys: &[&StoredKey],
    ) -> RedisResult<Option<(RedisState, Vec<Option<RedisEntry>>)>> {
        let mut command = redis::cmd("MGET");
        command.arg(self.prefix.clone() + STATE);
        for key in keys {
            command.arg(self.name(key));
        }
        let values: Vec<Value> = command.query_async(&mut self.connection).await?;
        let Some(state) = values.first().and_then(RedisState::parse) else { return Ok(None) };
        let generation = format!("{:016x}", state.generation);
        let entry = |(key, value)| decode(key, bytes(value)?.strip_prefix(generation.as_bytes())?);
        Ok(Some((state, keys.iter().copied().zip(&values[1..]).map(entry).collect())))
    }

    pub async fn fill(
        &mut self,
        read_in: Position,
        entries: &[(StoredKey, RedisEntry, Duration)],
    ) -> RedisResult<()> {
        let mut call = FILL.key(self.prefix.clone() + STATE);
        call.arg(read_in.0);
        for (key, entry, lifetime) in entries {
            call.key(self.name(key))
                .arg(encode(key, entry))
                .arg(lifetime.as_millis().max(1) as u64);
        }
        call.invoke_async(&mut self.connection).await
    }

    /// Applies `log`, the changes that follow the state `from`. Returns false if Redis is no longer
    /// in that state.
    pub async fn advance(
        &mut self,
        from: Option<RedisState>,
        log: &[Announcement],
    ) -> anyhow::Result<bool> {
        let Some(last) = log.last() else { return Ok(true) };
        let kept = from.filter(|_| log.iter().all(|it| !it.change.may_be_of_any_link()));
        let to = RedisState {
            generation: kept.map_or_else(rand::random, |it| it.generation),
            position: last.position,
        };
        let mut call = ADVANCE.key(self.prefix.clone() + STATE);
        call.key(self.prefix.clone() + SWEEP_CURSOR);
        call.arg(from.map(|it| it.to_string()).unwrap_or_default())
            .arg(to.to_string())
            .arg(self.prefix.clone() + CHANGES);
        for announcement in log {
            if let (Change::Links(links), Some(_)) = (&announcement.change, kept) {
                Change::keys(links).iter().for_each(|key| _ = call.key(self.name(key)));
            }
            if let Change::Erased(domain) = announcement.change {
                let today = Moment::now().day();
                call.key(&[today - 1, today].map(|day| visitors_set(&self.prefix, domain, day)));
            }
            call.arg(serde_json::to_string(announcement)?);
        }
        Ok(call.invoke_async(&mut self.connection).await?)
    }

    /// Deletes some of the entries of earlier generations. Returns true if there may be more.
    pub async fn sweep(&mut self) -> RedisResult<bool> {
        let mut call = SWEEP.key(self.prefix.clone() + STATE);
        call.key(self.prefix.clone() + SWEEP_CURSOR).arg(self.prefix.clone() + "link:*");
        call.invoke_async(&mut self.connection).await
    }

    fn name(&self, key: &StoredKey) -> String {
        let (domain, path) = key.parts().unwrap_or_default();
        format!("{}link:{}:{path}", self.prefix, domain.simple())
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

/// The checksum covers the key, so a value that was copied to another key is rejected.
fn checksum(key: &StoredKey, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    for part in [key.as_bytes(), body] {
        hasher.update(part);
    }
    hasher.finalize().to_le_bytes()
}

fn encode(key: &StoredKey, (payload, read_at): &RedisEntry) -> Vec<u8> {
    let mut value = [&read_at.0.to_le_bytes()[..], payload].concat();
    value.extend(checksum(key, &value));
    value
}

fn decode(key: &StoredKey, value: &[u8]) -> Option<RedisEntry> {
    let (body, sum) = value.split_last_chunk()?;
    let (read_at, payload) = body.split_first_chunk()?;
    let is_whole = *sum == checksum(key, body) && StoredLink::is_payload(payload);
    is_whole.then(|| (payload.to_vec(), Moment(i64::from_le_bytes(*read_at))))
}
