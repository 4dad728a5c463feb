//! The searchable form of one link file: an index of its links and an index of its patterns.

use hashbrown::HashSet;

use super::{
    links::{LinkIndex, LinkIndexBuilder},
    name::{Name, Scope},
    patterns::{self, PatternIndex},
    site::WWW,
};
use crate::link::{
    GeoLevel, Host, Invalid, Matching, Record, Verdict, Visit,
    pattern::{Pattern, Subject},
    routing::geo_levels_in,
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
    /// Whether any entry's source names a host.
    names_hosts: bool,
    /// The hosts that sources name and that start with `www.`.
    www_hosts: HashSet<Vec<u8>>,
    geo_lines: GeoLines,
}

/// For each [`GeoLevel`], the first line with a rule that tests it.
type GeoLines = [Option<usize>; 3];

pub struct FileTableBuilder {
    links: LinkIndexBuilder,
    patterns: PatternIndex,
    matching: Matching,
    www_hosts: HashSet<Vec<u8>>,
    geo_lines: GeoLines,
}

impl FileTableBuilder {
    pub fn new(matching: Matching, subject: Subject) -> Self {
        Self {
            links: LinkIndexBuilder::default(),
            patterns: PatternIndex::new(subject),
            matching,
            www_hosts: HashSet::new(),
            geo_lines: [None; 3],
        }
    }

    pub fn add_link(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        self.track_host_and_geo_levels(
            line,
            record.source.host.as_ref(),
            record.snapshot().program.geo_levels(),
        );
        self.links.insert(line, record, self.matching)
    }

    pub fn add_pattern(&mut self, line: usize, pattern: Pattern) {
        self.track_host_and_geo_levels(
            line,
            pattern.site.as_ref().map(|it| &it.host),
            geo_levels_in(&pattern.conditions.compiled),
        );
        self.patterns.push(line, pattern);
    }

    pub fn finish(self) -> anyhow::Result<FileTable> {
        let Self { links, mut patterns, matching, www_hosts, geo_lines } = self;
        patterns.finish()?;
        let links = links.finish()?;
        let names_hosts = links.names_hosts() || patterns.names_hosts();
        Ok(FileTable { links, patterns, matching, names_hosts, www_hosts, geo_lines })
    }

    fn track_host_and_geo_levels(
        &mut self,
        line: usize,
        host: Option<&Host>,
        levels: impl Iterator<Item = GeoLevel>,
    ) {
        if let Some(host) = host.map(|it| it.as_str().as_bytes()).filter(|it| it.starts_with(WWW)) {
            self.www_hosts.get_or_insert_with(host, <[u8]>::to_vec);
        }
        levels.for_each(|level| _ = self.geo_lines[level as usize].get_or_insert(line));
    }
}

impl FileTable {
    pub fn entries(&self) -> usize {
        self.links.len() + self.patterns.len()
    }

    pub(super) fn names_www_host(&self, host: &[u8]) -> bool {
        self.www_hosts.contains(host)
    }

    /// The first line with a rule that tests this level of the visitor's location.
    pub fn first_line_testing(&self, level: GeoLevel) -> Option<usize> {
        self.geo_lines[level as usize]
    }

    #[inline(always)]
    pub(super) fn find(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut patterns::PatternScratch,
        location: &mut Vec<u8>,
    ) -> Option<(Verdict, FileEntry<'_>)> {
        if scope != Scope::Default && !self.names_hosts {
            return None;
        }
        let link = self
            .links
            .exact(scope, name, visit, location)
            .or_else(|| self.links.forwarding(scope, name, visit, location));
        if scope == Scope::WithoutWww {
            // A link that redirects to the `www.` host does not apply to visitors who are already
            // on that host.
            let leads_here =
                |verdict| matches!(verdict, Verdict::Redirect(..)) && visit.is_host_of(location);
            return link.filter(|&(verdict, _)| !leads_here(verdict));
        }
        link.or_else(|| self.patterns.find(scope, name.host(), visit, scratch, location))
    }
}
