//! Links, indexed by name and packed end to end in one allocation.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use super::{
    FileEntry,
    frozen::{FrozenTable, Layout},
};
use crate::{
    link::{Invalid, Matching, Reach, Record, Snapshot},
    system::memory::{HUGE_PAGE_BYTES, Prefetch},
};

#[derive(Debug, Default)]
pub(super) struct LinkIndexBuilder {
    /// For each link: its line (4 bytes), its name's length (2), its name, its packed snapshot.
    arena: Vec<u8>,
    /// Each name's hash, and its offset in the arena.
    by_name: HashTable<(u64, usize)>,
    hasher: RandomState,
    has_stars: bool,
    pub matching: Matching,
}

#[derive(Debug, Default)]
pub(super) struct LinkIndex {
    arena: FrozenTable,
    hasher: RandomState,
    links: usize,
    /// Whether the names end in `/*`.
    has_stars: bool,
}

struct PackedLink<'a> {
    line: u32,
    name: &'a [u8],
    packed: &'a [u8],
}

impl<'a> PackedLink<'a> {
    fn at(arena: &'a [u8], offset: usize) -> Self {
        let (head, rest) = arena[offset..].split_at(6);
        let (name, packed) = rest.split_at(usize::from(u16::from_le_bytes([head[4], head[5]])));
        Self { line: u32::from_le_bytes([head[0], head[1], head[2], head[3]]), name, packed }
    }

    /// The name without its stars, so that it can be looked up by a slice of a visit's name.
    #[inline(always)]
    fn indexed_name(&self, has_stars: bool) -> &'a [u8] {
        let name = self.name.strip_prefix(b"*").unwrap_or(self.name);
        &name[..name.len() - if has_stars { b"/*".len() } else { 0 }]
    }
}

impl LinkIndexBuilder {
    pub fn new(matching: Matching) -> Self {
        Self { matching, ..Self::default() }
    }

    /// An identical duplicate is ignored. A second link with the same source and a different answer
    /// is an error.
    pub fn insert(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        if let Some(what) = record.snapshot().needs_database() {
            return Err(Invalid(format!("{what} needs a database: use `hopd import`")));
        }
        let offset = self.append(line, record)?;
        self.has_stars = record.source.reach == Reach::Wildcard;
        let Self { arena, by_name, hasher, has_stars, matching } = self;
        let name_at = |offset| PackedLink::at(arena, offset).indexed_name(*has_stars);
        let hash = hasher.hash_one(name_at(offset));
        let is_match =
            |&(other, at): &(u64, usize)| other == hash && name_at(at) == name_at(offset);
        let earlier = match by_name.entry(hash, is_match, |&(hash, _)| hash) {
            Entry::Occupied(earlier) => PackedLink::at(arena, earlier.get().1),
            Entry::Vacant(vacancy) => {
                vacancy.insert((hash, offset));

                return Ok(());
            }
        };
        let agrees = Snapshot::unpack(earlier.packed) == Some(record.snapshot());
        let outcome =
            if agrees { Ok(()) } else { Err(conflict_error(record, earlier.line, *matching)) };
        arena.truncate(offset);
        outcome
    }

    fn append(&mut self, line: usize, record: &Record) -> Result<usize, Invalid> {
        let (arena, source) = (&mut self.arena, &record.source);
        let offset = arena.len();
        arena.extend_from_slice(&u32::try_from(line).unwrap_or(u32::MAX).to_le_bytes());
        arena.extend_from_slice(&[0; 2]);
        let name_start = arena.len();
        source.write_name(self.matching, arena);
        let Ok(name_len) = u16::try_from(arena.len() - name_start) else {
            arena.truncate(offset);
            return Err(Invalid::new(&source.path, "is too long"));
        };
        arena[name_start - 2..name_start].copy_from_slice(&name_len.to_le_bytes());
        record.snapshot().pack(arena);
        Ok(offset)
    }

    pub fn finish(self) -> std::io::Result<LinkIndex> {
        let Self { arena, by_name, hasher, has_stars, .. } = self;
        let (links, len) = (by_name.len(), arena.len());
        let write = move |records: &mut [u8]| records.copy_from_slice(&arena);
        let arena = FrozenTable::new(Layout::Fast, len, write, by_name.into_iter())?;
        Ok(LinkIndex { arena, hasher, links, has_stars })
    }
}

impl LinkIndex {
    pub fn len(&self) -> usize {
        self.links
    }

    pub fn prefetch(&self, key: &[u8], what: Prefetch) {
        // A smaller table is likely to be in the CPU's caches already.
        if self.arena.size() >= HUGE_PAGE_BYTES {
            self.arena.prefetch(self.hasher.hash_one(key), what);
        }
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<(Snapshot<'_>, FileEntry<'_>)> {
        for record in self.arena.candidates(self.hasher.hash_one(name)) {
            let stored = PackedLink::at(record, 0);
            if stored.indexed_name(self.has_stars) == name {
                return Some((
                    Snapshot::unpack(stored.packed)?,
                    FileEntry { part: 0, line: stored.line, source: stored.name },
                ));
            }
        }
        None
    }
}

fn conflict_error(record: &Record, earlier_line: u32, matching: Matching) -> Invalid {
    let advice = match matching {
        Matching::Forgiving => {
            " (if they differ in case, see --matching case-sensitive; if in a slash, --matching exact)"
        }
        Matching::CaseSensitive => " (if they differ in a slash, see --matching exact)",
        Matching::Exact => "",
    };
    let why = format!("already has another answer on line {earlier_line}{advice}");
    Invalid(format!("source {}", Invalid::new(&record.source.to_string(), why)))
}
