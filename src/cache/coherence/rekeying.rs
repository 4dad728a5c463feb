//! A simulation of changes of a domain's matching, which move its links to other keys. It runs the real
//! caches and coordinator, and the rules by which the backend publishes domains. The one link matches
//! under either matching, so "not found" is always wrong.

use std::{
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
};

use fastrand::Rng;
use uuid::Uuid;

use super::*;
use crate::{
    cache::{
        Cache, Lifetimes, MIN_BUDGET,
        shared::{Record, SharedStore},
    },
    link::{Domain, Snapshot, StoredLink},
    table::{LinkLookup, StoredLinks},
};

const KEYS: [&[u8]; 2] = [b"/a", b"/A"];
const NOW: Moment = Moment(0);

/// How many times the matching has changed. The link is at the key with that parity.
type Position = usize;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Guard {
    /// A worker uses nothing that is older than the domain.
    KeyedAfter,
    /// Domains are published only after the edits that came with them.
    EditsFirst,
    /// A lookup or a view is delivered only once the domains are as new as it is.
    DomainsFirst,
}

struct World {
    without: Option<Guard>,
    committed: Position,
    heard: Position,
    /// The domain as workers find it in the host table, and when it was read.
    published: (Domain, Position),
    domain_read: Option<Position>,
    coordinator: Coordinator,
    mailbox: Arc<Mailbox>,
    worker: WorkerCache,
    lookup_requests: VecDeque<LookupRequest>,
    batch: Option<(LookupBatch, Position)>,
    view: Option<(Sequence, Position)>,
    waiting: Vec<Rc<PendingLookup>>,
    served: usize,
}

fn stored_key(position: Position) -> StoredKey {
    StoredKey::new(Uuid::nil(), KEYS[position % 2])
}

fn link() -> Vec<u8> {
    StoredLink {
        id: Uuid::nil(),
        covers_subtree: false,
        extension: None,
        snapshot: Snapshot::DISABLED,
    }
    .pack()
}

impl World {
    fn new(without: Option<Guard>) -> Self {
        let cache = || Cache::new(MIN_BUDGET, Lifetimes::default(), 0).unwrap();
        let mailbox = Arc::new(Mailbox::new(1000));
        let mut coordinator = Coordinator::new(vec![Arc::clone(&mailbox)], cache());
        coordinator.begin_epoch(Some(NOW));
        Self {
            without,
            committed: 0,
            heard: 0,
            published: Default::default(),
            domain_read: None,
            coordinator,
            mailbox,
            worker: WorkerCache::new(0, cache()),
            lookup_requests: VecDeque::new(),
            batch: None,
            view: None,
            waiting: Vec::new(),
            served: 0,
        }
    }

    fn step(&mut self, rng: &mut Rng) -> Result<(), &'static str> {
        match rng.u8(..16) {
            0 => self.committed += 1,
            1 | 2 => self.hear(rng.bool()),
            3..6 => self.read_domain(),
            6..8 => self.look_up(),
            8 | 9 => self.update_tier(),
            10..13 => {
                if let Some((sequence, message)) = self.mailbox.take() {
                    self.worker.receive(sequence, &message);
                }
            }
            13 => self.attempt(None)?,
            _ => {
                let context = Context::from_waker(Waker::noop());
                let woken = self.waiting.extract_if(.., |it| it.poll(&context).is_ready());
                Vec::from_iter(woken).into_iter().try_for_each(|it| self.attempt(Some(it)))?;
            }
        }
        Ok(())
    }

    fn hear(&mut self, is_bulk: bool) {
        if self.heard < self.committed {
            self.heard += 1;
            if is_bulk {
                self.coordinator.all_edited();
            } else {
                self.coordinator.edited([0, 1].map(stored_key).into());
            }
        }
    }

    fn read_domain(&mut self) {
        let Some(read_in) = self.domain_read else {
            return self.domain_read = Some(self.committed);
        };
        if self.heard >= read_in || self.without == Some(Guard::EditsFirst) {
            let is_dated = self.without != Some(Guard::KeyedAfter);
            let keyed_after = if is_dated { self.coordinator.last_edit().number() } else { 0 };
            self.published = (Domain { keyed_after, ..Domain::default() }, read_in);
            self.domain_read = None;
        }
    }

    fn may_deliver(&self, read_in: Position) -> bool {
        self.published.1 >= read_in || self.without == Some(Guard::DomainsFirst)
    }

    fn look_up(&mut self) {
        match self.batch.take() {
            None => {
                if let Some(request) = self.lookup_requests.pop_front() {
                    self.coordinator.request(request, NOW);
                }
                self.batch = self.coordinator.take_awaited(NOW).map(|it| (it, self.committed));
            }
            Some((batch, read_in)) if self.may_deliver(read_in) => {
                for (key, _) in batch.keys {
                    let payload = if key == stored_key(read_in) { link() } else { Vec::new() };
                    let found = (FoundIn::Postgres, StoreValue::confirmed(payload, NOW));
                    let completed = self.coordinator.complete(key, Some(found), NOW);
                    self.coordinator.deliver(vec![completed]);
                }
            }
            held => self.batch = held,
        }
    }

    fn update_tier(&mut self) {
        match self.view {
            None => self.view = Some((self.coordinator.sequence(), self.committed)),
            Some((as_of, read_in)) if self.may_deliver(read_in) => {
                let mut store = SharedStore::new(10_000);
                store
                    .put(Record { key: stored_key(read_in).as_bytes(), payload: &link() })
                    .unwrap();
                let view = store.commit().unwrap();
                self.coordinator.publish(Some(Publication {
                    view,
                    as_of,
                    read_at: NOW,
                    is_confirmed: true,
                    evicted: store.take_evicted(),
                }));
                self.view = None;
            }
            Some(_) => {}
        }
    }

    fn attempt(&mut self, pending: Option<Rc<PendingLookup>>) -> Result<(), &'static str> {
        let fills = pending.as_ref().map(|it| it.fills().clone()).unwrap_or_default();
        let (domain, read_in) = &self.published;
        match self.worker.lookups(&fills, NOW).get_in(domain, KEYS[read_in % 2]) {
            LinkLookup::Link(_) => self.served += 1,
            LinkLookup::Absent => return Err("the link was not found"),
            LinkLookup::Unknown => {
                let pending = pending.unwrap_or_else(|| self.worker.pending_lookup(NOW));
                self.lookup_requests.extend(self.worker.wait(&pending, NOW));
                self.waiting.push(pending);
            }
        }
        Ok(())
    }
}

/// Returns how many visitors were served.
fn run(seed: u64, without: Option<Guard>) -> Result<usize, &'static str> {
    let (mut world, mut rng) = (World::new(without), Rng::with_seed(seed));
    (0..150).try_for_each(|_| world.step(&mut rng)).map(|()| world.served)
}

#[test]
fn no_interleaving_misses_a_link_that_matches_before_and_after() {
    let served =
        (0..20_000).map(|seed| run(seed, None).unwrap_or_else(|why| panic!("seed {seed}: {why}")));
    assert!(served.sum::<usize>() > 20_000);
}

#[test]
fn without_any_one_guard_the_link_is_missed() {
    for guard in [Guard::KeyedAfter, Guard::EditsFirst, Guard::DomainsFirst] {
        assert!((0..20_000).any(|seed| run(seed, Some(guard)).is_err()), "{guard:?}");
    }
}
