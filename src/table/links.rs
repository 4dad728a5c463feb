//! A file's links, indexed by [`Name`] and packed end to end in one allocation.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use super::{
    FileEntry,
    frozen::FrozenArena,
    name::{Name, Scope},
};
use crate::{
    link::{Invalid, Matching, Record, Snapshot, Verdict, Visit, key},
    system::memory::Prefetch,
};

#[derive(Debug, Default)]
pub(super) struct LinkIndexBuilder {
    /// For each link: its line (4 bytes), its name's length (2), its name, its packed snapshot.
    arena: Vec<u8>,
    /// Each name's hash, and its offset in the arena.
    by_name: HashTable<(u64, usize)>,
    summary: IndexSummary,
}

#[derive(Debug)]
pub(super) struct LinkIndex {
    arena: FrozenArena,
    summary: IndexSummary,
}

#[derive(Debug, Default)]
struct IndexSummary {
    hasher: RandomState,
    links: usize,
    /// The largest number of segments in a source that forwards its path, or `None` if no link
    /// does. It limits how many ancestors of a path are searched.
    forwarding_depth: Option<usize>,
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
}

impl LinkIndexBuilder {
    /// An identical duplicate is ignored. A second link with the same source and a different answer
    /// is an error.
    pub fn insert(
        &mut self,
        line: usize,
        record: &Record,
        matching: Matching,
    ) -> Result<(), Invalid> {
        if let Some(what) = record.snapshot().needs_database() {
            return Err(Invalid(format!("{what} needs a database: use `hopd import`")));
        }
        let offset = self.append(line, record, matching)?;
        let Self { arena, by_name, summary } = self;
        let name = PackedLink::at(arena, offset).name;
        let hash = summary.hasher.hash_one(name);
        let is_match =
            |&(other, at): &(u64, usize)| other == hash && PackedLink::at(arena, at).name == name;
        let earlier = match by_name.entry(hash, is_match, |&(hash, _)| hash) {
            Entry::Occupied(earlier) => PackedLink::at(arena, earlier.get().1),
            Entry::Vacant(vacancy) => {
                vacancy.insert((hash, offset));
                summary.links += 1;

                let depth = record.forward_path.then(|| record.source.depth());
                summary.forwarding_depth = summary.forwarding_depth.max(depth);
                return Ok(());
            }
        };
        let agrees = Snapshot::unpack(earlier.packed) == Some(record.snapshot());
        let outcome =
            if agrees { Ok(()) } else { Err(conflict_error(record, earlier.line, matching)) };
        arena.truncate(offset);
        outcome
    }

    fn append(
        &mut self,
        line: usize,
        record: &Record,
        matching: Matching,
    ) -> Result<usize, Invalid> {
        let (arena, source) = (&mut self.arena, &record.source);
        let offset = arena.len();
        arena.extend_from_slice(&u32::try_from(line).unwrap_or(u32::MAX).to_le_bytes());
        arena.extend_from_slice(&[0; 2]);
        let name_start = arena.len();
        arena.extend(source.host.iter().flat_map(|host| host.as_str().bytes()));
        key::write(source.path.as_bytes(), matching, arena);
        let Ok(name_len) = u16::try_from(arena.len() - name_start) else {
            arena.truncate(offset);
            return Err(Invalid::new(&source.path, "is too long"));
        };
        arena[name_start - 2..name_start].copy_from_slice(&name_len.to_le_bytes());
        record.snapshot().pack(arena);
        Ok(offset)
    }

    pub fn finish(self) -> std::io::Result<LinkIndex> {
        let arena = FrozenArena::new(self.arena, self.by_name.into_iter())?;
        Ok(LinkIndex { arena, summary: self.summary })
    }
}

impl LinkIndex {
    pub fn len(&self) -> usize {
        self.summary.links
    }

    pub fn prefetch(&self, key: &[u8], what: Prefetch) {
        if self.arena.is_large() {
            self.arena.prefetch(self.summary.hasher.hash_one(key), what);
        }
    }

    /// Decides the visit by the link that has exactly this name.
    #[inline(always)]
    pub fn exact(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        location: &mut Vec<u8>,
    ) -> Option<(Verdict, FileEntry<'_>)> {
        let (link, entry) = self.get(scope, name)?;
        Some((link.decide(visit, name.key(), None, location)?, entry))
    }

    /// Decides the visit by the longest ancestor of this name whose link forwards its path.
    pub fn forwarding(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        location: &mut Vec<u8>,
    ) -> Option<(Verdict, FileEntry<'_>)> {
        key::ancestors(name.key(), visit.path, self.summary.forwarding_depth?).find_map(
            |ancestor| {
                let name = name.truncate_key(ancestor.key_len);
                let (link, entry) = self.get(scope, name)?;
                Some((link.decide(visit, name.key(), Some(ancestor.rest), location)?, entry))
            },
        )
    }

    #[inline(always)]
    fn get(&self, scope: Scope, name: Name) -> Option<(Snapshot<'_>, FileEntry<'_>)> {
        let name = name.for_scope(scope);
        for record in self.arena.candidates(self.summary.hasher.hash_one(name)) {
            let stored = PackedLink::at(record, 0);
            if stored.name == name {
                return Some((
                    Snapshot::unpack(stored.packed)?,
                    FileEntry { line: stored.line, source: stored.name },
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
