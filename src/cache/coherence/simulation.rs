//! A deterministic simulation of the cache protocol. It runs the real caches, mailboxes and
//! coordinator, and a seeded random generator decides the order of events.
//!
//! Any of these steps may be delayed: a lookup request, a database read, its reply, a notification,
//! and a worker reading its mailbox. Subscriptions are cut, either noticeably or silently, and
//! Postgres goes down and comes back. The shared tier is updated late too, and is off, too small or
//! large enough, by seed. It may leave a link out for its size.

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
    cache::{
        Cache, Lifetimes, MIN_BUDGET,
        shared::{Record, SharedStore},
    },
    link::{Snapshot, StoredLink},
    table::{LinkLookup, StoredLinks},
};

const KEYS: [&[u8]; 2] = [b"/a", b"/b"];
const STEPS: usize = 100;
const LIFETIMES: Lifetimes = Lifetimes {
    link: Duration::from_secs(12),
    unknown: Duration::from_secs(6),
    unheard: Duration::from_secs(2),
    lease: Duration::from_secs(3),
    allowance: Duration::ZERO,
    outage: Duration::from_secs(8),
    subscribing_until: Moment(0),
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
    shared: usize,
    partial_views: usize,
}

/// A check of the protocol's that a run can go without, to show that the simulation notices.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Guard {
    /// A fill that raced an edit is not cached.
    RacedFill,
    /// A worker does not use the tier for a key that was edited after the view was read.
    EditedKeys,
    /// A view that was read before a bulk edit is not used.
    BulkEdits,
    /// A view that was read before the subscription changed is unconfirmed.
    Epochs,
    /// A view is dated before the database is read, and not after.
    EarlyDate,
    /// A tier that has left links out does not say that a key has none.
    Partial,
}

/// An update of the shared tier: when it began, and the versions once it has read them.
struct TierUpdate {
    as_of: Sequence,
    read_at: Moment,
    versions: Option<[Version; 2]>,
}

struct World<'a> {
    rng: Rng,
    now: Moment,
    without: Option<Guard>,
    /// `None` if the shared tier is off.
    tier_budget: Option<usize>,
    tier_update: Option<TierUpdate>,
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

fn payload(version: Version) -> Vec<u8> {
    let link = StoredLink {
        id: Uuid::from_u128(version as u128),
        covers_subtree: false,
        extension: None,
        snapshot: Snapshot::DISABLED,
    };
    if is_deletion(version) { Vec::new() } else { link.pack() }
}

impl<'a> World<'a> {
    fn new(seed: u64, without: Option<Guard>, totals: &'a mut Totals) -> Self {
        let cache = || Cache::new(MIN_BUDGET, LIFETIMES, seed).unwrap();
        let worker = |index, capacity| Worker {
            cache: WorkerCache::new(index, cache()),
            mailbox: Arc::new(Mailbox::new(capacity)),
            floors: Floors::default(),
        };
        let workers = vec![worker(0, 3), worker(1, 100)];
        let mut world = Self {
            rng: Rng::with_seed(seed),
            now: Moment(0),
            without,
            // The small budget has room for one link.
            tier_budget: [None, Some(100), Some(10_000)][seed as usize % 3],
            tier_update: None,
            commits: [vec![Moment(0)], vec![Moment(0)]],
            postgres_is_up: true,
            subscription: Subscription::Lost,
            notifications: VecDeque::new(),
            coordinator: Coordinator::new(
                workers.iter().map(|it| Arc::clone(&it.mailbox)).collect(),
                cache(),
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
                38..48 => self.update_tier(),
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

    /// Takes the next step of an update: it begins, reads the database, or is published.
    fn update_tier(&mut self) {
        let Some(budget) = self.tier_budget else { return };
        let begun =
            TierUpdate { as_of: self.coordinator.sequence(), read_at: self.now, versions: None };
        self.tier_update = match self.tier_update.take() {
            None => Some(begun),
            Some(update @ TierUpdate { versions: None, .. }) => self
                .postgres_is_up
                .then(|| TierUpdate { versions: Some(self.versions()), ..update }),
            Some(TierUpdate { mut as_of, read_at, versions: Some(versions) }) => {
                let mut store = SharedStore::new(budget);
                let keys = if self.without == Some(Guard::Partial) { 0..1 } else { 0..2 };
                for key in keys {
                    let mut payload = payload(versions[key]);
                    if !payload.is_empty() && self.rng.u8(..8) == 0 {
                        payload = StoredLink::TOO_LARGE.into();
                    }
                    store
                        .put(Record { key: stored_key(key).as_bytes(), payload: &payload })
                        .unwrap();
                }
                if self.without == Some(Guard::EarlyDate) {
                    as_of = begun.as_of;
                }
                let publication = Publication {
                    view: store.commit().unwrap(),
                    as_of,
                    read_at,
                    is_confirmed: true,
                    evicted: store.take_evicted(),
                };
                self.totals.partial_views += usize::from(store.is_partial());
                self.announce(|it| it.publish(Some(publication)), |_| {});
                None
            }
        };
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
            let payload = version.map(payload);
            let found =
                payload.map(|payload| (FoundIn::Postgres, StoreValue::confirmed(payload, read_at)));
            let mut completed = self.coordinator.complete(key, found, self.now);
            self.totals.outdated_fills += usize::from(completed.fill.outdated.is_some());
            completed.fill.outdated.take_if(|_| self.without == Some(Guard::RacedFill));
            fills.push(completed);
        }
        self.announce(|it| it.deliver(fills), |_| {});
        self.announce(|it| _ = it.set_outage(versions.is_none()), |_| {});
    }

    fn read_mail(&mut self, index: usize) -> Result<(), String> {
        let worker = &mut self.workers[index];
        if let Some((sequence, message)) = worker.mailbox.take() {
            self.totals.overflows += usize::from(matches!(message, Message::Overflow { .. }));
            worker.cache.receive(sequence, &message);
            match self.without {
                Some(Guard::EditedKeys) => worker.cache.shared.forget_edited_keys(),
                Some(Guard::BulkEdits) => worker.cache.shared.forget_bulk_edits(),
                Some(Guard::Epochs) => worker.cache.shared.forget_epochs(),
                _ => {}
            }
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
                    Some(FoundIn::Shared) => &mut self.totals.shared,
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
        assert_eq!(World::new(seed, None, &mut totals).run(), Ok(()), "seed {seed}");
    }
    println!("{totals:?}");
    let Totals {
        from_cache,
        fetched,
        stale,
        unavailable,
        outdated_fills,
        overflows,
        shared,
        partial_views,
    } = totals;
    assert!(
        [from_cache, fetched, stale, unavailable, outdated_fills, overflows, shared, partial_views]
            .iter()
            .all(|&it| it > 1000),
        "{totals:?}"
    );
}

#[test]
fn without_any_one_guard_the_simulation_finds_a_fault() {
    use Guard::*;
    for (guard, fault) in [
        (RacedFill, "after its edit was heard"),
        (EditedKeys, "after its edit was heard"),
        (BulkEdits, "after its edit was heard"),
        (Epochs, "unchecked after a silence"),
        (EarlyDate, "after its edit was heard"),
        (Partial, "a link was not found"),
    ] {
        let mut faults = (0..100_000)
            .filter_map(|seed| World::new(seed, Some(guard), &mut Totals::default()).run().err());
        assert!(faults.any(|it| it.contains(fault)), "{guard:?}");
    }
}

#[test]
fn a_link_that_was_read_as_an_epoch_began_is_served_in_an_outage() {
    let mut totals = Totals::default();
    let mut world = World::new(0, None, &mut totals);
    let visit = |world: &mut World, worker, during_lookup: fn(&mut World)| {
        let (arrived, floors) = (world.now, Floors::default());
        world.attempt(Request { worker, key: 0, arrived, floors, pending_lookup: None }).unwrap();
        world.start_batch();
        during_lookup(world);
        (0..2).for_each(|_| world.advance_batch());
        (0..8).try_for_each(|turn| world.read_mail(turn % 2)).unwrap();
    };
    (0..2).try_for_each(|worker| world.read_mail(worker)).unwrap();
    visit(&mut world, 1, |world| world.announce(|it| it.begin_epoch(None), |_| {}));
    world.postgres_is_up = false;
    (0..2).for_each(|worker| visit(&mut world, worker, |_| {}));
    assert_eq!((totals.fetched, totals.stale, totals.unavailable), (1, 2, 0));
}
