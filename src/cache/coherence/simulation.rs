//! A deterministic simulation of the cache protocol. It runs the real caches, mailboxes and
//! coordinator, and a seeded random generator decides the order of events.
//!
//! Any of these steps may be delayed: a lookup request, a database read, its reply, a notification,
//! and a worker reading its mailbox. Subscriptions are cut, either noticeably or silently, and
//! Postgres goes down and comes back.

use std::{
    collections::VecDeque,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use fastrand::Rng;
use uuid::Uuid;

use super::*;
use crate::{
    cache::{Cache, Lifetimes, MIN_BUDGET},
    link::{Snapshot, StoredLink},
    table::{LinkLookup, StoredLinks},
};

const KEYS: [&[u8]; 2] = [b"/a", b"/b"];
const STEPS: usize = 80;
const LIFETIMES: Lifetimes = Lifetimes {
    link: Duration::from_secs(12),
    unknown: Duration::from_secs(6),
    unheard: Duration::from_secs(2),
    lease: Duration::from_secs(3),
    outage: Duration::from_secs(8),
};

/// The number of times a key has been edited. Every third version is a deletion. Deletions all look
/// alike, so "not found" is judged as the latest one.
type Version = usize;

#[derive(Clone, Copy)]
struct Edit {
    key: usize,
    version: Version,
}

enum Notification {
    Edit(Edit),
    Bulk([Edit; 2]),
    Probe(Moment),
}

#[derive(Clone, Copy, PartialEq)]
enum Subscription {
    Alive,
    SilentlyCut,
    Lost,
}

/// For each key, the oldest version that a worker may still serve, given the messages it has read.
#[derive(Clone, Copy, Default)]
struct Floors {
    /// Raised by each edit that is heard. These floors hold even in an outage.
    heard: [Version; 2],
    /// Raised when a subscription is lost or begins. These floors hold for every answer that is not
    /// marked stale.
    confirmed: [Version; 2],
}

struct Request {
    worker: usize,
    key: usize,
    arrived: Moment,
    floors: Floors,
    pending_lookup: Option<Rc<PendingLookup>>,
}

struct Worker {
    cache: WorkerCache,
    mailbox: Arc<Mailbox>,
    floors: Floors,
}

#[derive(Default, Debug)]
struct Totals {
    from_cache: usize,
    fetched: usize,
    stale: usize,
    unavailable: usize,
    outdated_fills: usize,
    overflows: usize,
}

struct World<'a> {
    rng: Rng,
    now: Moment,
    /// If false, a fill that raced an edit is treated as current, to show that the checks catch it.
    has_race_guard: bool,
    /// When each version of each key was committed.
    commits: [Vec<Moment>; 2],
    postgres_is_up: bool,
    subscription: Subscription,
    notifications: VecDeque<Notification>,
    coordinator: Coordinator,
    /// Indexed by sequence number: the floors of a worker that has read that message.
    floors: Vec<Floors>,
    lookup_requests: VecDeque<LookupRequest>,
    /// The lookups in flight, each with its start time and, once it has read them, the versions.
    batches: Vec<(LookupBatch, Moment, Option<[Version; 2]>)>,
    workers: Vec<Worker>,
    requests: Vec<Request>,
    totals: &'a mut Totals,
}

fn stored_key(key: usize) -> StoredKey {
    StoredKey::new(Uuid::nil(), KEYS[key])
}

fn is_deletion(version: Version) -> bool {
    version % 3 == 2
}

impl<'a> World<'a> {
    fn new(seed: u64, has_race_guard: bool, totals: &'a mut Totals) -> Self {
        let worker = |capacity| Worker {
            cache: WorkerCache::new(Cache::new(MIN_BUDGET, LIFETIMES, seed).unwrap()),
            mailbox: Arc::new(Mailbox::new(capacity)),
            floors: Floors::default(),
        };
        let workers = vec![worker(3), worker(100)];
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Moment(0),
            has_race_guard,
            commits: [vec![Moment(0)], vec![Moment(0)]],
            postgres_is_up: true,
            subscription: Subscription::Lost,
            notifications: VecDeque::new(),
            coordinator: Coordinator::new(
                workers.iter().map(|it| Arc::clone(&it.mailbox)).collect(),
            ),
            floors: vec![Floors::default()],
            lookup_requests: VecDeque::new(),
            batches: Vec::new(),
            workers,
            requests: Vec::new(),
            totals,
        };
        world.disturb_subscription();
        world
    }

    fn run(mut self) -> Result<(), String> {
        for _ in 0..STEPS {
            match self.rng.u8(..100) {
                0..8 => self.edit(),
                8..24 => self.arrive()?,
                24..29 => self.now = self.now + Duration::from_millis(self.rng.u64(..3000)),
                29..33 => self.probe(),
                33..36 => self.disturb_subscription(),
                36 => self.postgres_is_up = !self.postgres_is_up,
                37 => self.refresh(),
                _ => {
                    let part = self.rng.usize(..6);
                    self.progress(part)?;
                }
            }
        }
        for part in (0..6).cycle().take(600) {
            if self.requests.is_empty() {
                return Ok(());
            }
            self.progress(part)?;
        }
        Err("a request was never answered".into())
    }

    fn progress(&mut self, part: usize) -> Result<(), String> {
        match part {
            0 => self.notify(),
            1 => self.start_batch(),
            2 | 3 => self.advance_batch(),
            _ => self.read_mail(part - 4)?,
        }
        Ok(())
    }

    fn versions(&self) -> [Version; 2] {
        [0, 1].map(|key| self.commits[key].len() - 1)
    }

    fn commit(&mut self, key: usize) -> Edit {
        self.commits[key].push(self.now);
        Edit { key, version: self.versions()[key] }
    }

    fn edit(&mut self) {
        let notification = match self.rng.usize(..9) {
            0 => Notification::Bulk([self.commit(0), self.commit(1)]),
            key => Notification::Edit(self.commit(key % 2)),
        };
        self.send(notification);
    }

    fn probe(&mut self) {
        self.send(Notification::Probe(self.now));
    }

    fn send(&mut self, notification: Notification) {
        if self.subscription == Subscription::Alive {
            self.notifications.push_back(notification);
        }
    }

    /// Runs one call of the coordinator, and records the floors for any message that the call
    /// posts.
    fn announce(&mut self, call: impl FnOnce(&mut Coordinator), raise: impl FnOnce(&mut Floors)) {
        let mut floors = *self.floors.last().unwrap();
        raise(&mut floors);
        call(&mut self.coordinator);
        self.floors.resize(self.coordinator.sequence().0 as usize + 1, floors);
    }

    fn notify(&mut self) {
        match self.notifications.pop_front() {
            Some(Notification::Edit(Edit { key, version })) => {
                self.announce(
                    |it| it.edited([stored_key(key)].into()),
                    |floors| floors.heard[key] = version,
                );
            }
            Some(Notification::Bulk(edits)) => {
                self.announce(Coordinator::all_edited, |floors| {
                    floors.heard = edits.map(|edit| edit.version)
                });
            }
            Some(Notification::Probe(at)) => self.announce(|it| it.heard(at), |_| {}),
            None => {}
        }
    }

    fn disturb_subscription(&mut self) {
        self.notifications.clear();
        self.subscription = match self.subscription {
            Subscription::Alive if self.rng.bool() => Subscription::SilentlyCut,
            Subscription::Lost => Subscription::Alive,
            _ => Subscription::Lost,
        };
        if self.subscription != Subscription::SilentlyCut {
            let (heard_at, versions) =
                ((self.subscription == Subscription::Alive).then_some(self.now), self.versions());
            self.announce(|it| it.begin_epoch(heard_at), |floors| floors.confirmed = versions);
        }
    }

    fn refresh(&mut self) {
        let worker = self.rng.usize(..2);
        self.lookup_requests.extend(self.workers[worker].cache.background(8));
    }

    fn start_batch(&mut self) {
        let now = self.now;
        if let Some(request) = self.lookup_requests.pop_front() {
            self.announce(|it| it.request(request, now), |_| {});
        }
        let batch =
            self.coordinator.take_awaited(now).or_else(|| self.coordinator.take_background(now));
        self.batches.extend(batch.map(|batch| (batch, now, None)));
    }

    /// Advances one batch at random: it reads the database, or completes with what it read earlier.
    fn advance_batch(&mut self) {
        let Some(at) = self.rng.choice(0..self.batches.len()) else { return };
        if self.postgres_is_up && self.batches[at].2.is_none() {
            self.batches[at].2 = Some(self.versions());
            return;
        }
        let (batch, read_at, versions) = self.batches.swap_remove(at);
        let mut fills = Vec::new();
        for (key, _) in batch.keys {
            let version = versions.map(|versions| versions[usize::from(key == stored_key(1))]);
            let link = |version| StoredLink {
                id: Uuid::from_u128(version as u128),
                covers_subtree: false,
                extension: None,
                snapshot: Snapshot::DISABLED,
            };
            let payload =
                version.map(|it| if is_deletion(it) { Vec::new() } else { link(it).pack() });
            let found = payload.map(|payload| {
                (FoundIn::Postgres, StoreValue { payload, read_at, is_confirmed: true })
            });
            let mut fill = self.coordinator.complete(key, found);
            self.totals.outdated_fills += usize::from(fill.outdated_by.is_some());
            fill.outdated_by = fill.outdated_by.filter(|_| self.has_race_guard);
            fills.push(fill);
        }
        self.announce(|it| it.deliver(fills), |_| {});
        self.announce(|it| _ = it.set_outage(versions.is_none()), |_| {});
    }

    fn read_mail(&mut self, index: usize) -> Result<(), String> {
        let worker = &mut self.workers[index];
        if let Some((sequence, message)) = worker.mailbox.take() {
            self.totals.overflows += usize::from(matches!(message, Message::Overflow { .. }));
            worker.cache.receive(sequence, &message);
            worker.floors = self.floors[sequence.0 as usize];
        }
        let context = Context::from_waker(Waker::noop());
        let is_woken = |it: &mut Request| {
            it.pending_lookup.as_ref().is_some_and(|it| it.poll(&context).is_ready())
        };
        let woken: Vec<_> = self.requests.extract_if(.., is_woken).collect();
        woken.into_iter().try_for_each(|request| self.attempt(request))
    }

    fn arrive(&mut self) -> Result<(), String> {
        let (worker, key) = (self.rng.usize(..2), self.rng.usize(..2));
        self.attempt(Request {
            worker,
            key,
            arrived: self.now,
            floors: self.workers[worker].floors,
            pending_lookup: None,
        })
    }

    fn attempt(&mut self, mut request: Request) -> Result<(), String> {
        let newest = self.versions()[request.key];
        let cache = &mut self.workers[request.worker].cache;
        let fills =
            request.pending_lookup.as_ref().map(|it| it.fills().clone()).unwrap_or_default();
        let mut lookups = cache.lookups(&fills, self.now);
        let version = match lookups.get(Uuid::nil(), KEYS[request.key]) {
            LinkLookup::Link(link) => Some(link.id.as_u128() as Version),
            LinkLookup::Absent => {
                Some((0..=newest).rfind(|&it| is_deletion(it)).ok_or("a link was not found")?)
            }
            LinkLookup::Unknown => None,
        };
        let Lookups { served_stale, failed, fetched_from, .. } = lookups;
        match version {
            None if failed => self.totals.unavailable += 1,
            None => {
                let pending_lookup =
                    request.pending_lookup.get_or_insert_with(|| cache.pending_lookup(self.now));
                self.lookup_requests.extend(cache.wait(pending_lookup, self.now));
                self.requests.push(request);
            }
            Some(version) => {
                *match fetched_from {
                    _ if served_stale => &mut self.totals.stale,
                    Some(_) => &mut self.totals.fetched,
                    None => &mut self.totals.from_cache,
                } += 1;
                return self
                    .judge(&request, version, served_stale)
                    .map_err(|why| format!("version {version} {why}"));
            }
        }
        Ok(())
    }

    fn judge(
        &self,
        request: &Request,
        version: Version,
        is_stale: bool,
    ) -> Result<(), &'static str> {
        let Request { key, arrived, floors, .. } = *request;
        let outdated_for =
            self.commits[key].get(version + 1).map_or(Duration::ZERO, |&at| arrived.since(at));
        if version < floors.heard[key] {
            Err("was served after its edit was heard")
        } else if is_stale && (is_deletion(version) || outdated_for > LIFETIMES.outage) {
            Err("was served stale beyond what an outage allows")
        } else if !is_stale && version < floors.confirmed[key] {
            Err("was served unchecked after a silence")
        } else if !is_stale && outdated_for > LIFETIMES.lease {
            Err("outlived the lease")
        } else {
            Ok(())
        }
    }
}

#[test]
fn no_interleaving_serves_a_stale_answer_outside_the_promises() {
    let mut totals = Totals::default();
    for seed in 0..100_000 {
        assert_eq!(World::new(seed, true, &mut totals).run(), Ok(()), "seed {seed}");
    }
    println!("{totals:?}");
    let Totals { from_cache, fetched, stale, unavailable, outdated_fills, overflows } = totals;
    assert!(
        [from_cache, fetched, stale, unavailable, outdated_fills, overflows]
            .iter()
            .all(|&it| it > 1000),
        "{totals:?}"
    );
}

#[test]
fn without_the_race_guard_the_simulation_finds_one() {
    let faults =
        (0..1000).filter_map(|seed| World::new(seed, false, &mut Totals::default()).run().err());
    let raced = faults.filter(|fault| fault.contains("after its edit was heard")).count();
    println!("{raced} of 1000 seeds");
    assert!(raced > 0);
}
