//! Derives the connection limits from the limit on open file descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::origin::fetcher::MAX_CONNECTIONS;

pub(super) fn connections_per_worker(
    wanted: Option<usize>,
    workers: usize,
    addresses: usize,
    origins: usize,
) -> usize {
    let capacity = connection_capacity(workers, addresses, origins);
    if wanted.is_some_and(|wanted| wanted > capacity) {
        tracing::warn!(room = capacity, "the descriptor limit has no room for --max-connections");
    }
    (wanted.unwrap_or(capacity).min(capacity) / workers).max(1)
}

pub(super) fn admin_connections() -> usize {
    (raised_limit() / 32).clamp(20, 512)
}

/// The descriptors that are left for visitors' connections. At most half of the limit is reserved
/// for other uses.
fn connection_capacity(workers: usize, addresses: usize, origins: usize) -> usize {
    const FOR_THE_BACKEND: usize = 56;
    const FOR_EACH_WORKER: usize = 24;
    let limit = raised_limit();
    let reserved = FOR_THE_BACKEND
        + admin_connections()
        + origins * MAX_CONNECTIONS
        + workers * (FOR_EACH_WORKER + 2 * addresses);
    limit - reserved.min(limit / 2)
}

/// Raises the soft descriptor limit to the hard limit, and returns the limit in effect.
fn raised_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
