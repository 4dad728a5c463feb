//! Input: a dump, whose checksums may be wrong.

use std::sync::Arc;

use hopd::{
    cache::{
        Cache, Lifetimes, MIN_BUDGET,
        dump::{self, Dump, Head},
    },
    link::{Domain, Policy, StoredKey, StoredLink, Target},
    table::{Database, Domains, HostTable, Scratch},
};

use crate::{
    common::{NOW, check_redirect, visit, with_checksums},
    snapshots::payloads,
};

pub fn run(data: &[u8]) {
    _ = Dump::read(data);
    let bytes = with_checksums(data, &[b"HEAD", b"LINK", b"DONE", b"EDIT"]);
    let Ok(dump) = Dump::read(&bytes) else { return };
    let mut cache = cache();
    dump.restore(&mut cache);

    let places: Vec<_> = (0..cache.fifo.positions()).filter_map(|at| cache.fifo.at(at)).collect();
    assert_eq!(places.len(), cache.fifo.entries());
    for entry in places.into_iter().map(|place| cache.fifo.entry(place)) {
        assert!(StoredLink::is_payload(entry.payload) && !cache.is_confirmed(&entry));
        assert!(cache.holding(entry.key, NOW).is_some());
    }

    let again = write(&dump.head, &cache);
    assert_eq!(Dump::read(&again).unwrap().head, dump.head);

    let domains = Domains::new(dump.head.install, &dump.head.domains, Policy::NONE);
    let table = HostTable { database: Database::Read(Arc::new(domains)), ..HostTable::default() };
    visit(b"/?q=1", |visit| {
        let mut scratch = Scratch::default();
        let found = table.find(&visit, &mut scratch, &mut ()).unwrap();
        check_redirect(found.verdict, &scratch.location);
        check_redirect(found.policy.not_found(&visit, &mut scratch.location), &scratch.location);
    });
}

fn cache() -> Cache {
    Cache::new(MIN_BUDGET, Lifetimes::default(), 0).unwrap()
}

fn write(head: &Head, cache: &Cache) -> Vec<u8> {
    let (mut bytes, mut position) = (dump::start(head).unwrap(), Some(0));
    while let Some((body, next)) = position.map(|at| dump::collect(cache, at)) {
        bytes.extend(dump::links(&body));
        position = next;
    }
    [bytes, dump::done()].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let target = Target::parse("https://n.example/").ok();
    let policy =
        Policy { root_target: target.clone(), not_found_target: target, ..Policy::default() };
    let named =
        Domain { host: Some("s.example".into()), is_served: true, policy, ..Domain::default() };
    let head = Head { install: Default::default(), domains: vec![Domain::default(), named] };
    let bare = Head { domains: Vec::new(), ..head.clone() };
    let mut cache = cache();
    let empty = write(&head, &cache);
    for (key, payload) in (b'a'..).zip(payloads()) {
        cache.store(&[key], &payload, NOW, true);
    }
    let full = write(&bare, &cache);
    let edits = [dump::edit(&[StoredKey::from_bytes(b"a")]), dump::head(&bare).unwrap()].concat();
    vec![empty, [&full[..], &edits].concat(), [&full[..], &dump::edit(&[])].concat(), full]
}
