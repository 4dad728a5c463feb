//! Looks up the links that are too large for the pool's batches. They have a connection of their own,
//! on which domains take turns, so a domain's large links delay no small link, and another domain's
//! large ones by one batch.

use std::{cell::RefCell, rc::Rc};

use tokio::{sync::Notify, task::spawn_blocking};
use tracing::warn;
use uuid::Uuid;

use super::Backend;
use crate::{
    cache::{StoreValue, coherence::FoundIn},
    database::{
        Position,
        native::lookup,
        postgres::{Pipeline, Timeouts},
        turns::FairQueue,
    },
    link::{Moment, StoredKey},
};

/// The most keys that may wait, for one domain and for all. A further one fails at once.
const MAX_OF_DOMAIN: usize = 2048;
const MAX_KEYS: usize = 16_384;
/// The most keys that one query is given. It stops sooner if their links are large enough.
const BATCH: usize = 128;

#[derive(Default)]
pub(super) struct LargeLinks {
    queue: RefCell<Queue>,
    arrival: Notify,
}

#[derive(Default)]
struct Queue {
    by_domain: FairQueue<StoredKey>,
    keys: usize,
}

impl Queue {
    fn push(&mut self, key: StoredKey) -> Result<(), StoredKey> {
        let waiting = self.by_domain.of(domain_of(&key));
        if self.keys >= MAX_KEYS || waiting.len() >= MAX_OF_DOMAIN {
            return Err(key);
        }
        waiting.push_back(key);
        self.keys += 1;
        Ok(())
    }

    /// Takes the first keys of the domain whose turn it is.
    fn next(&mut self) -> Option<Vec<StoredKey>> {
        let keys =
            self.by_domain.take_turn(|it| Some(Vec::from_iter(it.drain(..BATCH.min(it.len())))))?;
        self.keys -= keys.len();
        Some(keys)
    }

    /// Gives back the keys that a query did not reach.
    fn put_back(&mut self, keys: Vec<StoredKey>) {
        self.keys += keys.len();
        for key in keys.into_iter().rev() {
            self.by_domain.of(domain_of(&key)).push_front(key);
        }
    }
}

fn domain_of(key: &StoredKey) -> Uuid {
    key.parts().unwrap_or_default().0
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
    let (LargeLinks { queue, arrival }, pipeline) =
        (&backend.large_links, backend.connections.pipeline());
    loop {
        let next = queue.borrow_mut().next();
        let Some(mut keys) = next else {
            arrival.notified().await;
            continue;
        };
        let read_at = Moment::now();
        match query(&backend, &pipeline, &keys).await {
            Ok((position, payloads)) => {
                queue.borrow_mut().put_back(keys.split_off(payloads.len()));
                let (absent, links): (Vec<_>, Vec<_>) =
                    keys.into_iter().zip(payloads).partition(|(_, payload)| payload.is_empty());
                backend.complete(links.into_iter().map(|(key, payload)| {
                    (key, Some((FoundIn::Postgres, StoreValue::confirmed(payload, read_at))))
                }));
                let absent = absent.into_iter().map(|it| it.0).collect();
                backend.complete_absent(absent, position, read_at);
            }
            Err(error) => {
                warn!("large links cannot be looked up, and answer 503: {error:#}");
                backend.metrics.backend.postgres_errors.add(1);

                backend.complete(keys.into_iter().map(|key| (key, None)));
            }
        }
    }
}

async fn query(
    backend: &Backend,
    pipeline: &Pipeline,
    keys: &[StoredKey],
) -> anyhow::Result<(Position, Vec<Vec<u8>>)> {
    let least = backend.least_position(pipeline.access().await?);
    backend.metrics.backend.postgres_queries.add(1);

    let read = async |client: &_| lookup::large(client, keys, i64::MAX).await;
    let rows = pipeline.run(backend.connections.guard(Timeouts::BACKGROUND), read).await?;
    let (position, payloads) = spawn_blocking(|| rows.payloads()).await??;
    if position < least {
        pipeline.close().await;
        anyhow::bail!("this server lacks an edit that was announced");
    }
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
        let unreached = queue.next().unwrap().split_off(3);
        queue.put_back(unreached);
        assert_eq!(queue.next(), Some(vec![key(2, 0)]));

        assert_eq!(queue.next().unwrap()[0], key(1, 3));
    }
}
