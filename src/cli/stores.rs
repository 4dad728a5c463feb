//! The settings of `hopd serve` that concern the database and its caches.

use std::{env, path::PathBuf, time::Duration};

use super::database::DatabaseUrl;
use crate::{
    cache::{Lifetimes, MAX_BUDGET, MIN_BUDGET},
    daemon::stores::StoresConfig,
    database::{
        backend::{self, BackendTimeouts},
        redis,
    },
    linkctrl::LinkCtrlSettings,
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Database")]
pub(super) struct StoreFlags {
    #[command(flatten)]
    database: DatabaseUrl,

    /// A Redis for replicas to share their lookups through, as in redis://:password@host
    #[arg(long, env = "HOPD_REDIS_URL", value_name = "URL", hide_env_values = true)]
    redis_url: Option<String>,

    /// The size of each worker's cache
    #[arg(long, env = "HOPD_CACHE_MEMORY", value_name = "SIZE")]
    #[arg(value_parser = cache_size, default_value = "64MiB")]
    cache_memory: usize,

    /// The most memory for the one copy of the database's links that the workers share; 0 for none
    #[arg(long, env = "HOPD_SHARED_MEMORY", value_name = "SIZE")]
    #[arg(value_parser = values::bytes, default_value = "1GiB")]
    shared_memory: usize,

    /// Where the cache, unstored clicks and the files' last good versions are kept [default:
    /// systemd's, else XDG's]
    #[arg(long, env = "HOPD_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// How often the cache is written to the state directory, besides at shutdown
    #[arg(long, env = "HOPD_DUMP_INTERVAL", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "5m")]
    dump_interval: Duration,

    /// How long a link is cached
    #[arg(long, env = "HOPD_CACHE_TTL", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "24h")]
    cache_ttl: Duration,

    /// How long an unknown alias is cached
    #[arg(long, env = "HOPD_NEGATIVE_TTL", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "60s")]
    negative_ttl: Duration,

    /// How long a link or an unknown alias is cached while edits cannot be heard
    #[arg(long, env = "HOPD_UNHEARD_TTL", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "3s")]
    unheard_ttl: Duration,

    /// How long a link may be served without Postgres, after it was last known to be current
    #[arg(long, env = "HOPD_OUTAGE_LIMIT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "1h")]
    outage_limit: Duration,

    /// The wait for a lookup in Postgres
    #[arg(long, env = "HOPD_DATABASE_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "250ms")]
    database_timeout: Duration,

    /// The wait for a lookup in Redis
    #[arg(long, env = "HOPD_REDIS_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "5ms")]
    redis_timeout: Duration,

    /// The wait for Redis to apply an invalidation; Redis is bypassed until it has
    #[arg(long, env = "HOPD_INVALIDATION_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "250ms")]
    invalidation_timeout: Duration,

    /// How often the subscription to edits is probed
    #[arg(long, env = "HOPD_PROBE_INTERVAL", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "2s")]
    probe_interval: Duration,

    /// The wait for a probe's answer
    #[arg(long, env = "HOPD_PROBE_TIMEOUT", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "1s")]
    probe_timeout: Duration,

    /// Not-founds a minute after which an address is throttled; 0 for never
    #[arg(long, env = "HOPD_NOT_FOUND_LIMIT", value_name = "COUNT", default_value_t = 60)]
    not_found_limit: u32,

    /// Lookups a second that all throttled addresses share; past it, 429
    #[arg(long, env = "HOPD_THROTTLED_LOOKUPS", value_name = "COUNT", default_value_t = 100)]
    throttled_lookups: u32,

    /// Wrong passwords a minute on one link, of which one address gets a quarter
    #[arg(long, env = "HOPD_PASSWORD_ATTEMPTS", value_name = "COUNT", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    password_attempts: u16,
}

impl StoreFlags {
    pub fn config(mut self, linkctrl: LinkCtrlSettings) -> Result<StoresConfig, Usage> {
        self.database.linkctrl = linkctrl;
        let redis = self
            .redis_url
            .as_deref()
            .filter(|url| !url.is_empty())
            .map(redis::RedisServer::parse)
            .transpose();
        let redis = redis.map_err(|error| Usage(format!("invalid --redis-url: {error}")))?;
        let database = self.database.parse()?;
        if redis.is_some() && database.is_none() {
            return Err(Usage("--redis-url needs --database-url".into()));
        }
        let lifetimes = Lifetimes {
            link: self.cache_ttl,
            unknown: self.negative_ttl,
            unheard: self.unheard_ttl,
            lease: self.probe_interval + self.probe_timeout,
            outage: self.outage_limit,
            ..Lifetimes::default()
        };
        let timeouts = BackendTimeouts {
            redis: self.redis_timeout,
            postgres: self.database_timeout,
            invalidation: self.invalidation_timeout,
            probe_every: self.probe_interval,
            probe_answer: self.probe_timeout,
        };
        Ok(StoresConfig {
            backend: database.map(|it| backend::BackendConfig {
                database: it.into(),
                redis,
                timeouts,
            }),
            lifetimes,
            cache_bytes: self.cache_memory,
            shared_bytes: self.shared_memory,
            state_dir: self.state_dir.or_else(default_state_dir),
            dump_every: self.dump_interval,
            password_attempts_per_minute: self.password_attempts,
            not_founds_per_minute: self.not_found_limit,
            throttled_lookups_per_second: self.throttled_lookups,
        })
    }
}

fn cache_size(text: &str) -> Result<usize, String> {
    let size = Some(values::bytes(text)?).filter(|size| (MIN_BUDGET..=MAX_BUDGET).contains(size));
    size.ok_or_else(|| "write a size from 64KiB to 32GiB".into())
}

fn default_state_dir() -> Option<PathBuf> {
    let absolute =
        |name| env::split_paths(&env::var_os(name)?).next().filter(|path| path.is_absolute());
    let xdg = || absolute("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
    absolute("STATE_DIRECTORY").or_else(|| Some(xdg()?.join("hopd")))
}
