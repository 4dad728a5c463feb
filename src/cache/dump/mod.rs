//! The format of the dump, a copy of the cache on disk. It lets the daemon start with a warm cache,
//! and start serving even while its stores are down.
//!
//! After the magic and a version come sections: a 4-byte name, the body's length, the body, and a
//! CRC-32 of those three. Numbers are little-endian.
//!
//! | Section | Body |
//! | --- | --- |
//! | `HEAD` | JSON: the id of the database that the dump came from, and its domains |
//! | `LINK`, repeated | entries: a time (8 bytes), then key and payload, each prefixed by its length (4) |
//! | `DONE` | empty; a dump without it was cut short |
//! | `EDIT`, appended later | edited keys and purged prefixes, length-prefixed; empty means all |
//! | `SEEN`, appended later | the newest position in the change log that has been heard of (8 bytes) |
//! | `HEAD`, appended later | replaces the first |
//! | `DOMS`, appended later | JSON: the domains that have changed since, by name |
//!
//! An entry's time is when a link was last known to be current, or when an origin's response was
//! fetched.

mod retry;
pub mod writer;

pub use retry::Retry;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Cache, CacheEntry};
use crate::{
    link::{
        Domain, DomainChanges, Moment, PAYLOAD_VERSION, StoredKey, StoredLink,
        packing::{items, put, seal, take, take_array, unseal},
    },
    table::HOPD_POLICY,
};

const MAGIC: &[u8; 8] = b"hopddump";
const FORMAT_VERSION: u32 = 1;
/// How much of the cache one `LINK` section covers, which bounds how long collecting it blocks a
/// worker.
const POSITIONS_PER_SECTION: usize = 16_384;
const BYTES_PER_SECTION: usize = 32 << 10;

type Name = [u8; 4];
const HEAD: Name = *b"HEAD";
const DOMS: Name = *b"DOMS";
const LINK: Name = *b"LINK";
const DONE: Name = *b"DONE";
const SEEN: Name = *b"SEEN";
pub(super) const EDIT: Name = *b"EDIT";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DumpHeader {
    /// Nil if there is no database.
    #[serde(rename = "install")]
    pub database_id: Uuid,
    /// The [name](crate::table::ServingPolicy::name) of the database's schema.
    #[serde(default = "own_schema")]
    pub schema: String,
    pub domains: Vec<Domain>,
}

impl Default for DumpHeader {
    fn default() -> Self {
        Self { database_id: Uuid::nil(), schema: own_schema(), domains: Vec::new() }
    }
}

impl DumpHeader {
    fn apply(&mut self, changes: DomainChanges) {
        self.domains.retain(|it| !changes.contains_key(it.name()));
        self.domains.extend(changes.into_values().flatten());
    }
}

fn own_schema() -> String {
    HOPD_POLICY.name.into()
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("it is not a dump")]
    Magic,
    #[error("it was written by another version of hopd")]
    Version,
    #[error("its {} section is damaged", String::from_utf8_lossy(.0))]
    Section(Name),
}

fn preamble() -> Vec<u8> {
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &PAYLOAD_VERSION.to_le_bytes()].concat()
}

pub fn start(head: &DumpHeader) -> serde_json::Result<Vec<u8>> {
    Ok([preamble(), self::head(head)?].concat())
}

pub fn head(head: &DumpHeader) -> serde_json::Result<Vec<u8>> {
    Ok(seal(HEAD, &serde_json::to_vec(head)?))
}

fn changed_domains(changes: &DomainChanges) -> serde_json::Result<Vec<u8>> {
    Ok(seal(DOMS, &serde_json::to_vec(changes)?))
}

/// Returns the body of a `LINK` section that starts at the index position `position`, and the
/// position to continue from if there is more. `response_time` says when an origin's response was
/// fetched, or returns `None` to leave the response out.
pub fn collect(
    cache: &Cache,
    position: usize,
    response_time: impl Fn(&CacheEntry) -> Option<Moment>,
) -> (Vec<u8>, Option<usize>) {
    let mut positions = position..cache.fifo.positions().min(position + POSITIONS_PER_SECTION);
    let mut body = Vec::new();
    while body.len() < BYTES_PER_SECTION
        && let Some(slot) = positions.find_map(|at| cache.fifo.at(at))
    {
        let entry = cache.fifo.entry(slot);
        let time = if StoredKey::is_response(entry.key) {
            response_time(&entry)
        } else {
            cache.current_until(&entry).filter(|_| !entry.payload.is_empty())
        };
        if let Some(until) = time {
            put_entry((entry.key, entry.payload, until), &mut body);
        }
    }
    (body, Some(positions.start).filter(|&next| next < cache.fifo.positions()))
}

/// A key, its payload and its time.
type Entry<'a> = (&'a [u8], &'a [u8], Moment);

fn put_entry((key, payload, Moment(time)): Entry, body: &mut Vec<u8>) {
    body.extend_from_slice(&time.to_le_bytes());
    put(key, body);
    put(payload, body);
}

fn entries_in(mut body: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let time = Moment(i64::from_le_bytes(take_array(&mut body)?));
        Some((take(&mut body)?, take(&mut body)?, time))
    })
}

pub fn links(body: &[u8]) -> Vec<u8> {
    if body.is_empty() { Vec::new() } else { seal(LINK, body) }
}

pub fn done() -> Vec<u8> {
    seal(DONE, &[])
}

fn announced(position: i64) -> Vec<u8> {
    seal(SEEN, &position.to_le_bytes())
}

pub fn edit(keys: &[StoredKey]) -> Vec<u8> {
    let mut body = Vec::new();
    for key in keys {
        put(key.as_bytes(), &mut body);
    }
    seal(EDIT, &body)
}

fn take_section<'a>(name: Name, bytes: &mut &'a [u8]) -> Result<&'a [u8], DumpError> {
    unseal(name, bytes).ok_or(DumpError::Section(name))
}

/// A dump that has been checked from end to end.
#[derive(Debug)]
pub struct Dump<'a> {
    pub head: DumpHeader,
    /// The newest position in the change log that its writer had heard of.
    pub announced: i64,
    links: Vec<&'a [u8]>,
    edited: HashSet<&'a [u8]>,
}

impl<'a> Dump<'a> {
    /// Any damage makes the whole dump unusable, since the damaged part may have recorded an edit.
    pub fn read(bytes: &'a [u8]) -> Result<Self, DumpError> {
        let wrong_start =
            if bytes.starts_with(MAGIC) { DumpError::Version } else { DumpError::Magic };
        let rest = &mut bytes.strip_prefix(preamble().as_slice()).ok_or(wrong_start)?;
        let take_head = |rest: &mut &[u8]| {
            serde_json::from_slice(take_section(HEAD, rest)?).map_err(|_| DumpError::Section(HEAD))
        };
        let head = take_head(rest)?;
        let mut dump = Self { head, announced: 0, links: Vec::new(), edited: HashSet::new() };
        while rest.starts_with(&LINK) {
            dump.links.push(take_section(LINK, rest)?);
        }
        take_section(DONE, rest)?;
        let mut changes = DomainChanges::new();
        while !rest.is_empty() {
            if rest.starts_with(&HEAD) {
                dump.head = take_head(rest)?;
                changes.clear();
                continue;
            }
            if rest.starts_with(&DOMS) {
                let later = serde_json::from_slice::<DomainChanges>(take_section(DOMS, rest)?);
                changes.extend(later.map_err(|_| DumpError::Section(DOMS))?);
                continue;
            }
            if rest.starts_with(&SEEN) {
                let position = take_array(&mut take_section(SEEN, rest)?);
                dump.announced = i64::from_le_bytes(position.ok_or(DumpError::Section(SEEN))?);
                continue;
            }
            let keys = take_section(EDIT, rest)?;
            if keys.is_empty() {
                dump.links.clear();
            }
            dump.edited.extend(items(keys));
        }
        dump.head.apply(changes);
        Ok(dump)
    }

    /// Puts the links in `cache`. They are unconfirmed, since they may have been edited while hopd
    /// was down.
    pub fn restore_links(&self, cache: &mut Cache) {
        for (key, payload, time) in self.entries() {
            if !StoredKey::is_response(key) && StoredLink::is_payload(payload) {
                cache.store(key, payload, time, false);
            }
        }
    }

    /// The key, payload and time of each entry that has not been edited since it was written.
    pub fn entries(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8], Moment)> {
        self.links
            .iter()
            .copied()
            .flat_map(entries_in)
            .filter(|(key, ..)| !self.edited.contains(key))
    }

    pub fn edited_keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.edited.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::{
        cache::{Freshness, Lifetimes, MIN_BUDGET},
        link::{Record, Source, Status},
    };

    fn cache() -> Cache {
        Cache::new(MIN_BUDGET, Lifetimes::default(), 0).unwrap()
    }

    fn dumped() -> Vec<u8> {
        let record = Record::new(Source::parse("a").unwrap(), Status::Gone);
        let payload = StoredLink {
            id: Uuid::nil(),
            covers_subtree: false,
            extension: None,
            snapshot: record.snapshot(),
        }
        .pack();
        let mut cache = cache();
        for key in [b"a", b"b"] {
            cache.store(key, &payload, Moment(7), true);
        }
        let mut bytes = start(&DumpHeader::default()).unwrap();
        let mut position = Some(0);
        while let Some((body, next)) = position.map(|at| collect(&cache, at, |_| None)) {
            bytes.extend(links(&body));
            position = next;
        }
        [bytes, done()].concat()
    }

    fn restored(bytes: &[u8]) -> [Option<Freshness>; 2] {
        let mut cache = cache();
        Dump::read(bytes).unwrap().restore_links(&mut cache);
        [b"a", b"b"]
            .map(|key| Some(cache.freshness(&cache.fifo.entry(cache.fifo.find(key)?), Moment(8))))
    }

    #[test]
    fn entries_come_back_unconfirmed_unless_edited_since() {
        let stale = Some(Freshness::Stale);
        assert_eq!(restored(&dumped()), [stale, stale]);
        assert_eq!(
            restored(&[dumped(), edit(&[StoredKey::from_bytes(b"a")])].concat()),
            [None, stale]
        );
        assert_eq!(restored(&[dumped(), edit(&[])].concat()), [None, None]);
    }

    #[test]
    fn every_cut_and_every_flipped_byte_is_noticed() {
        let bytes = dumped();
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x40;
            assert!(Dump::read(&bytes[..at]).is_err() && Dump::read(&flipped).is_err(), "{at}");
        }
    }
}
