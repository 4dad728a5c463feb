use super::{
    Name, Scope,
    links::{LinkIndex, LinkIndexBuilder},
    patterns,
    patterns::PatternIndex,
};
use crate::{
    formats::{self, Entry, Options, Problem},
    link::{Invalid, Matching, Verdict, Visit},
};

/// Where in its file an answer came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileEntry<'a> {
    pub line: u32,
    /// A link's host and key, or a pattern as written.
    pub source: &'a [u8],
}

/// The entries of one file.
#[derive(Debug)]
pub struct FileTable {
    pub(super) links: LinkIndex,
    patterns: PatternIndex,
    pub(super) matching: Matching,
    names_hosts: bool,
}

impl FileTable {
    /// Gives a table unless one of the problems is an error.
    pub fn build(
        bytes: &[u8],
        options: Options,
        matching: Matching,
    ) -> (Option<Self>, Vec<Problem>) {
        Self::build_observed(bytes, options, matching, &mut |_, _| {})
    }

    /// `observe` sees each entry with its line.
    pub fn build_observed(
        bytes: &[u8],
        options: Options,
        matching: Matching,
        observe: &mut dyn FnMut(usize, &Entry),
    ) -> (Option<Self>, Vec<Problem>) {
        let matching = options.matching(matching);
        let (mut links, mut patterns) =
            (LinkIndexBuilder::default(), PatternIndex::new(options.subject()));
        let mut problems = formats::read(bytes, options, &mut |line, entry| {
            observe(line, &entry);
            match entry {
                Entry::Link(record) => links.insert(line, &record, matching),
                Entry::Domain(_) => {
                    Err(Invalid("a domain needs a database: use `hopd import`".into()))
                }
                Entry::Pattern(pattern) => {
                    patterns.push(line, pattern);
                    Ok(())
                }
            }
        });
        if problems.iter().any(Problem::is_error) {
            return (None, problems);
        }
        let links = links.finish().map_err(|error| problems.push(Problem::of_file(error)));
        (
            links.ok().map(|links| Self {
                names_hosts: links.names_hosts() || patterns.names_hosts(),
                links,
                patterns,
                matching,
            }),
            problems,
        )
    }

    pub fn entries(&self) -> usize {
        self.links.len() + self.patterns.len()
    }

    #[inline(always)]
    pub(super) fn find(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut patterns::Scratch,
        location: &mut Vec<u8>,
    ) -> Option<(Verdict, FileEntry<'_>)> {
        if scope == Scope::Named && !self.names_hosts {
            return None;
        }
        self.links
            .exact(scope, name, visit, location)
            .or_else(|| self.links.forwarding(scope, name, visit, location))
            .or_else(|| self.patterns.find(scope, name.host(), visit, scratch, location))
    }
}
