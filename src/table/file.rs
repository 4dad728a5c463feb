use super::{Name, Scope, links::LinkIndex, patterns, patterns::PatternIndex};
use crate::{
    formats::{self, Entry, Options, Problem},
    link::{Matching, Verdict, Visit},
};

/// The entries of one file.
#[derive(Debug, Default)]
pub struct FileTable {
    pub(super) links: LinkIndex,
    patterns: PatternIndex,
}

impl FileTable {
    /// Gives a table unless one of the problems is an error.
    pub fn build(
        bytes: &[u8],
        options: Options,
        matching: Matching,
    ) -> (Option<Self>, Vec<Problem>) {
        let mut table = Self::default();
        let problems = formats::read(bytes, options, &mut |line, entry| match entry {
            Entry::Link(record) => table.links.insert(line, &record, matching),
            Entry::Pattern(pattern) => {
                table.patterns.push(pattern);
                Ok(())
            }
        });
        table.links.shrink();
        ((!problems.iter().any(Problem::is_error)).then_some(table), problems)
    }

    pub fn entries(&self) -> usize {
        self.links.len() + self.patterns.len()
    }

    pub(super) fn find(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut patterns::Scratch,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        self.links
            .exact(scope, name, visit, location)
            .or_else(|| self.links.forwarding(scope, name, visit, location))
            .or_else(|| self.patterns.find(scope, name.host(), visit, scratch, location))
    }
}
