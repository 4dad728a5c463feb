//! Finds the source that names the most of a request's parameters.
//!
//! A source's name ends in its parameters, sorted. A search sorts the request's parameters too, and
//! extends a name by one of them at a time for as long as some source starts that way. So its cost
//! does not depend on how many sources share a path.

use std::{cmp::Reverse, hash::BuildHasher};

use hashbrown::HashSet;

use super::{
    FileEntry,
    links::{LinkIndex, LinkIndexBuilder},
    name::{Name, Scope},
};
use crate::link::{
    Found, Invalid, Matching, Record, Snapshot, Unmatched, Visit, pattern::WorkBudget,
    query::Parameters,
};

/// The most parameters in a source. The limit bounds the search's recursion.
const MAX_PARAMETERS: usize = 64;

/// The hashes of what the names start with, up to a `?` or an `&`. A collision only costs a lookup.
#[derive(Debug, Default)]
struct Starts(HashSet<u64>);

impl Starts {
    fn has(&self, start: &[u8]) -> bool {
        self.0.contains(&self.0.hasher().hash_one(start))
    }
}

/// `L` is a builder until the index is finished.
#[derive(Debug)]
pub(super) struct QueryIndex<L = LinkIndex> {
    pub links: L,
    starts: Starts,
    matching: Matching,
}

#[derive(Debug, Default)]
pub(super) struct QueryScratch {
    parameters: Parameters,
    name: Vec<u8>,
    /// The indexes of the parameters in `name`, and of those in the best source so far.
    chosen: Vec<usize>,
    best: Vec<usize>,
}

impl QueryIndex<LinkIndexBuilder> {
    pub fn new(matching: Matching) -> Self {
        Self { links: LinkIndexBuilder::new(matching), starts: Starts::default(), matching }
    }

    pub fn insert(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        let mut name = Vec::new();
        record.source.write_name(self.matching, &mut name);
        if memchr::memchr_iter(b'&', &name).count() >= MAX_PARAMETERS {
            return Err(Invalid(format!("a source has at most {MAX_PARAMETERS} parameters")));
        }
        let (name, hashes) = (name.strip_prefix(b"*").unwrap_or(&name), &mut self.starts.0);
        for end in memchr::memchr2_iter(b'?', b'&', name) {
            hashes.insert(hashes.hasher().hash_one(&name[..end]));
        }
        self.links.insert(line, record)
    }

    pub fn finish(self) -> std::io::Result<QueryIndex> {
        Ok(QueryIndex { links: self.links.finish()?, starts: self.starts, matching: self.matching })
    }
}

type Candidate<'a> = Option<(Snapshot<'a>, FileEntry<'a>)>;

impl QueryIndex {
    #[inline(never)]
    pub fn find(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        (scratch, work): (&mut QueryScratch, &mut WorkBudget),
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        let path = name.for_scope(scope);
        // A key has `%3F` decoded, but such a request did not ask for the path before it.
        (self.starts.has(path) && !path.contains(&b'?')).then_some(())?;
        work.spend(4 * visit.query.len())?;
        scratch.parameters.read(visit.query, self.matching);
        path.clone_into(&mut scratch.name);
        (0..scratch.parameters.count())
            .for_each(|it| scratch.parameters.append(it, it == 0, &mut scratch.name));
        // Most requests have just the source's parameters, which takes one lookup.
        let mut found = self.links.get(&scratch.name);
        scratch.name.clear();
        if found.is_none() {
            scratch.name.extend_from_slice(path);
            self.search(scratch, work, &mut found);
            found?;
            scratch.name.clear();
            scratch.parameters.write_others(visit.query, &scratch.best, &mut scratch.name);
        }
        let (link, entry) = found?;
        let unmatched = Unmatched { rest: None, query: &scratch.name };
        Some((link.decide_with_query(visit, name.key(), unmatched, location)?, entry))
    }

    /// Tries each parameter that sorts after the chosen ones. Of two sources that name equally many,
    /// the earlier in the file wins.
    fn search<'a>(
        &'a self,
        scratch: &mut QueryScratch,
        work: &mut WorkBudget,
        best: &mut Candidate<'a>,
    ) {
        let (start, first) = (scratch.name.len(), scratch.chosen.last().map_or(0, |it| it + 1));
        for index in first..scratch.parameters.count() {
            if work.spend(16 + start / 8).is_none() {
                return;
            }
            scratch.parameters.append(index, first == 0, &mut scratch.name);
            scratch.chosen.push(index);
            if let Some((link, entry)) = self.links.get(&scratch.name) {
                let rank = (scratch.chosen.len(), Reverse(entry.line));
                if best.is_none_or(|(_, other)| rank > (scratch.best.len(), Reverse(other.line))) {
                    scratch.best.clone_from(&scratch.chosen);
                    *best = Some((link, entry));
                }
            }
            if self.starts.has(&scratch.name) {
                self.search(scratch, work, best);
            }
            scratch.chosen.pop();
            scratch.name.truncate(start);
        }
    }
}
