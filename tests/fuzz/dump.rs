//! Input: a dump of the cache or of the shared tier, whose checksums may be wrong.

use std::sync::Arc;

use hopd::{
    cache::{
        Cache, Lifetimes, MIN_BUDGET,
        dump::{self, Dump, DumpHeader},
        shared::journal,
    },
    link::{Domain, DomainPolicy, StoredKey, StoredLink, Target},
    origin::{
        Cacheability, CachedResponse, OriginKey, OriginRule, OriginRules, ResponseReader,
        ResponseStorage,
    },
    table::{DomainState, Domains, HOPD_POLICY, HostTable, Scratch},
};

use crate::{
    common::{NOW, check_redirect, visit, with_checksums},
    snapshots::payloads,
};

pub fn run(data: &[u8]) {
    _ = Dump::read(data);
    let journal = with_checksums(data, &[b"TIER", b"RECS", b"SYNC", b"EDIT"]);
    if let Ok(Some(mut restored)) = journal::restore(&journal[..], MIN_BUDGET) {
        restored.store.commit().unwrap();
        assert!(restored.store.bytes() <= MIN_BUDGET);
        assert!(restored.store.export().all(|it| StoredLink::is_payload(it.payload)));
    }
    let bytes = with_checksums(data, &[b"HEAD", b"LINK", b"DONE", b"EDIT"]);
    let Ok(dump) = Dump::read(&bytes) else { return };
    let mut cache = cache();
    dump.restore_links(&mut cache);
    ResponseStorage::default().restore(&mut cache, &dump, &rules());

    let places: Vec<_> = (0..cache.fifo.positions()).filter_map(|at| cache.fifo.at(at)).collect();
    assert_eq!(places.len(), cache.fifo.entries());
    for entry in places.into_iter().map(|place| cache.fifo.entry(place)) {
        match OriginKey::read(entry.key) {
            Some(key) => CachedResponse::verify(entry.payload, &key).unwrap(),
            None => assert!(StoredLink::is_payload(entry.payload) && !cache.is_confirmed(&entry)),
        }
        assert_eq!(cache.describe(&cache.find(entry.key).unwrap(), NOW).weight, entry.weight());
    }

    let again = write(&dump.head, &cache);
    assert_eq!(Dump::read(&again).unwrap().head, dump.head);

    let domains = Domains::new(
        dump.head.database_id,
        &HOPD_POLICY,
        &dump.head.domains,
        &HostTable::default(),
    );
    let table =
        HostTable { database: DomainState::Read(Arc::new(domains)), ..HostTable::default() };
    visit(b"/?q=1", |visit| {
        let mut scratch = Scratch::default();
        let found = table.find(&visit, &mut scratch, &mut ()).unwrap();
        check_redirect(found.verdict, &scratch.location);
        check_redirect(found.policy.not_found(&visit, &mut scratch.location), &scratch.location);
    });
}

fn rules() -> OriginRules {
    OriginRules::new(vec![OriginRule::new("http://o.example").unwrap()]).unwrap()
}

fn store_an_answer(cache: &mut Cache) {
    let rules = rules();
    let (id, rule) = rules.iter().next().unwrap();
    let key = [&[0xff; 16][..], &id.to_le_bytes(), b"\0s.example/a?\n"].concat();
    let response = ResponseReader::new(9)
        .read(&mut "HTTP/1.0 200 OK\r\n\r\nhi".into(), true)
        .unwrap()
        .unwrap();
    let payload = CachedResponse::pack(
        &OriginKey::read(&key).unwrap(),
        rule,
        &response,
        &Cacheability::of(rule, &response, NOW),
    );
    ResponseStorage::default().store(cache, &key, &payload, NOW, true);
}

fn cache() -> Cache {
    Cache::new(MIN_BUDGET, Lifetimes::default(), 0).unwrap()
}

fn write(head: &DumpHeader, cache: &Cache) -> Vec<u8> {
    let (mut bytes, mut position) = (dump::start(head).unwrap(), Some(0));
    while let Some((body, next)) =
        position.map(|at| dump::collect(cache, at, |it| ResponseStorage::default().dump_time(it)))
    {
        bytes.extend(dump::links(&body));
        position = next;
    }
    [bytes, dump::done()].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let target = Target::parse("https://n.example/").ok();
    let policy = DomainPolicy {
        root_target: target.clone(),
        not_found_target: target,
        ..DomainPolicy::default()
    };
    let named =
        Domain { host: Some("s.example".into()), is_served: true, policy, ..Domain::default() };
    let head = DumpHeader { domains: vec![Domain::default(), named], ..DumpHeader::default() };
    let bare = DumpHeader { domains: Vec::new(), ..head.clone() };
    let mut cache = cache();
    let empty = write(&head, &cache);
    for (key, payload) in (b'a'..).zip(payloads()) {
        cache.store(&[key], &payload, NOW, true);
    }
    store_an_answer(&mut cache);
    let full = write(&bare, &cache);
    let edits = [dump::edit(&[StoredKey::from_bytes(b"a")]), dump::head(&bare).unwrap()].concat();
    vec![empty, [&full[..], &edits].concat(), [&full[..], &dump::edit(&[])].concat(), full]
}
