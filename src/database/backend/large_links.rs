//! Looks up the links that are too large for the pool's batches. They have a connection of their own,
//! on which domains take turns, so a domain's large links delay no small link, and another domain's
//! large ones by one batch.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use tokio::{sync::Notify, task::spawn_blocking};
use tracing::warn;
use uuid::Uuid;

use super::{Backend, LazyConnection};
use crate::{
    cache::{StoreValue, coherence::FoundIn},
    database::{Position, native::lookup, postgres::Timeouts},
    link::{Moment, StoredKey},
};

/// The most keys that may wait, for one domain and for all. A further one fails at once.
const MAX_OF_DOMAIN: usize = 2048;
const MAX_KEYS: usize = 16_384;
/// The most keys that one query is given. It stops sooner if their links are large enough.
const BATCH: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct LargeLinks {
    queue: RefCell<Queue>,
    arrival: Notify,
}

#[derive(Default)]
struct Queue {
    by_domain: HashMap<Uuid, VecDeque<StoredKey>>,
    /// The domains that have keys waiting, in the order of their turns.
    turns: VecDeque<Uuid>,
    keys: usize,
}

impl Queue {
    fn push(&mut self, key: StoredKey) -> Result<(), StoredKey> {
        let domain = key.parts().unwrap_or_default().0;
        let waiting = self.by_domain.get(&domain).map_or(0, VecDeque::len);
        if self.keys >= MAX_KEYS || waiting >= MAX_OF_DOMAIN {
            return Err(key);
        }
        if waiting == 0 {
            self.turns.push_back(domain);
        }
        self.by_domain.entry(domain).or_default().push_back(key);
        self.keys += 1;
        Ok(())
    }

    /// The first keys of the domain whose turn it is. They stay queued until the turn is ended.
    fn next(&self) -> Option<Vec<StoredKey>> {
        Some(self.by_domain.get(self.turns.front()?)?.iter().take(BATCH).cloned().collect())
    }

    fn end_turn(&mut self, done: usize) {
        let Some((domain, mut keys)) =
            self.turns.pop_front().and_then(|it| self.by_domain.remove_entry(&it))
        else {
            return;
        };
        keys.drain(..done);
        self.keys -= done;
        if !keys.is_empty() {
            self.by_domain.insert(domain, keys);
            self.turns.push_back(domain);
        }
    }
}

impl Backend {
    /// Takes over the lookup of a key, which stays in flight.
    pub(super) fn look_up_large(&self, key: StoredKey) {
        let pushed = self.large_links.queue.borrow_mut().push(key);
        match pushed {
            Ok(()) => self.large_links.arrival.notify_one(),
            Err(key) => self.complete([(key, None)]),
        }
    }
}

pub(super) async fn run(backend: Rc<Backend>) {
    let (LargeLinks { queue, arrival }, connection) =
        (&backend.large_links, LazyConnection::default());
    loop {
        let next = queue.borrow().next();
        let Some(keys) = next else {
            arrival.notified().await;
            continue;
        };
        let read_at = Moment::now();
        match query(&backend, &connection, &keys).await {
            Ok((position, payloads)) => {
                queue.borrow_mut().end_turn(payloads.len());
                let (absent, links): (Vec<_>, Vec<_>) =
                    keys.into_iter().zip(payloads).partition(|(_, payload)| payload.is_empty());
                backend.complete(links.into_iter().map(|(key, payload)| {
                    (key, Some((FoundIn::Postgres, StoreValue::confirmed(payload, read_at))))
                }));
                backend.complete_absent(
                    absent.into_iter().map(|it| it.0).collect(),
                    position,
                    read_at,
                );
            }
            Err(error) => {
                warn!("large links cannot be looked up, and answer 503: {error:#}");
                backend.metrics.backend.postgres_errors.add(1);
                queue.borrow_mut().end_turn(keys.len());
                backend.complete(keys.into_iter().map(|key| (key, None)));
            }
        }
    }
}

async fn query(
    backend: &Backend,
    connection: &LazyConnection,
    keys: &[StoredKey],
) -> anyhow::Result<(Position, Vec<Vec<u8>>)> {
    let (known, is_hearing) = (backend.position.get(), backend.coordinator.borrow().is_hearing());
    backend.metrics.backend.postgres_queries.add(1);
    let timeouts = Timeouts { idle: TIMEOUT, ..Timeouts::within(TIMEOUT) };
    let read = async |client: &_| lookup::large(client, keys, i64::MAX).await;
    let rows = connection.run(backend, timeouts, read).await?;
    let (position, payloads) = spawn_blocking(|| rows.payloads()).await??;
    anyhow::ensure!(
        !is_hearing || position >= known,
        "this server lacks an edit that was announced"
    );
    Ok((position, payloads))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_take_turns_and_one_cannot_fill_the_queue() {
        let key =
            |domain, n: usize| StoredKey::new(Uuid::from_u128(domain), n.to_string().as_bytes());
        let mut queue = Queue::default();
        assert_eq!((0..MAX_KEYS).filter(|&n| queue.push(key(1, n)).is_ok()).count(), MAX_OF_DOMAIN);
        queue.push(key(2, 0)).unwrap();
        queue.end_turn(3);
        assert_eq!(queue.next(), Some(vec![key(2, 0)]));
        queue.end_turn(1);
        assert_eq!(queue.next().unwrap()[0], key(1, 3));
    }
}
