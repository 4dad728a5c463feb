//! A file's links by each kind of source, and the order in which the kinds are tried.

use super::{
    links::{LinkIndex, LinkIndexBuilder},
    name::{Name, Scope},
    queries::{QueryIndex, QueryScratch},
};
use crate::link::{Found, Invalid, Matching, Reach, Record, Visit, key, pattern::WorkBudget};

/// `L` is a builder until the indexes are finished.
#[derive(Debug, Default)]
pub(super) struct Sources<L = LinkIndex> {
    pub paths: L,
    wildcards: Option<L>,
    queries: Option<QueryIndex<L>>,
    /// The largest number of segments in a source that matches the paths below it, or `None` if no
    /// source does. It limits how many ancestors of a path are searched.
    depth: Option<usize>,
}

impl Sources<LinkIndexBuilder> {
    pub fn new(matching: Matching) -> Self {
        Self { paths: LinkIndexBuilder::new(matching), ..Self::default() }
    }

    pub fn insert(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        let (source, matching) = (&record.source, self.paths.matching);
        let matches_below = record.forward_path || source.reach == Reach::Wildcard;
        self.depth = self.depth.max(matches_below.then(|| source.depth()));
        match source.reach {
            Reach::Path => self.paths.insert(line, record),
            Reach::Wildcard => self
                .wildcards
                .get_or_insert_with(|| LinkIndexBuilder::new(matching))
                .insert(line, record),
            Reach::Query(_) => {
                self.queries.get_or_insert_with(|| QueryIndex::new(matching)).insert(line, record)
            }
        }
    }

    pub fn finish(self) -> std::io::Result<Sources> {
        Ok(Sources {
            paths: self.paths.finish()?,
            wildcards: self.wildcards.map(LinkIndexBuilder::finish).transpose()?,
            queries: self.queries.map(QueryIndex::finish).transpose()?,
            depth: self.depth,
        })
    }
}

impl Sources {
    pub fn len(&self) -> usize {
        let others = self.wildcards.iter().chain(self.queries.iter().map(|it| &it.links));
        self.paths.len() + others.map(LinkIndex::len).sum::<usize>()
    }

    /// Tries the sources with a query, then the path itself, then the longest source above it.
    #[inline(always)]
    pub fn find(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: (&mut QueryScratch, &mut WorkBudget),
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        self.at(scope, name, visit, scratch, location)
            .or_else(|| self.above(scope, name, visit, self.depth?, location))
    }

    /// Tries only the sources with the same path, with or without a query.
    #[inline(always)]
    pub fn at(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: (&mut QueryScratch, &mut WorkBudget),
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        if let Some(queries) = self.queries.as_ref().filter(|_| !visit.query.is_empty())
            && let found @ Some(_) = queries.find(scope, name, visit, scratch, location)
        {
            return found;
        }
        let (link, entry) = self.paths.get(name.for_scope(scope))?;
        Some((link.decide(visit, name.key(), None, location)?, entry))
    }

    fn above(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        depth: usize,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        let key = name.key();
        let mut decide = |is_wildcard, key_len, rest| {
            let index = if is_wildcard { self.wildcards.as_ref()? } else { &self.paths };
            let name = name.truncate_key(key_len);
            let (link, entry) = index.get(name.for_scope(scope))?;
            Some((link.decide(visit, name.key(), Some(rest), location)?, entry))
        };
        // A wildcard also matches its own path, with or without the slash.
        decide(true, key.strip_suffix(b"/").unwrap_or(key).len(), &[]).or_else(|| {
            key::ancestors(key, visit.path, depth).find_map(|key::Ancestor { key_len, rest }| {
                let by_wildcard =
                    key[..key_len].strip_suffix(b"/").and_then(|it| decide(true, it.len(), rest));
                by_wildcard.or_else(|| decide(false, key_len, rest))
            })
        })
    }
}
