//! The searchable form of one link file: an index of its links and an index of its patterns.

use hashbrown::HashMap;

use super::{
    links::{LinkIndex, LinkIndexBuilder},
    name::{Name, Scope},
    patterns::{self, PatternIndex},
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
    hosts: Hosts,
    geo_lines: GeoLines,
}

/// The hosts that sources name, and whether any entry is for their subdomains too.
type Hosts = HashMap<String, bool>;

/// For each [`GeoLevel`], the first line with a rule that tests it.
type GeoLines = [Option<usize>; 3];

pub struct FileTableBuilder {
    links: LinkIndexBuilder,
    patterns: PatternIndex,
    matching: Matching,
    hosts: Hosts,
    geo_lines: GeoLines,
}

impl FileTableBuilder {
    pub fn new(matching: Matching, subject: Subject) -> Self {
        Self {
            links: LinkIndexBuilder::default(),
            patterns: PatternIndex::new(subject),
            matching,
            hosts: Hosts::new(),
            geo_lines: [None; 3],
        }
    }

    pub fn add_link(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        self.track_host_and_geo_levels(
            line,
            record.source.host.as_ref().map(|it| (it, false)),
            record.snapshot().program.geo_levels(),
        );
        self.links.insert(line, record, self.matching)
    }

    pub fn add_pattern(&mut self, line: usize, pattern: Pattern) {
        self.track_host_and_geo_levels(
            line,
            pattern.site.as_ref().map(|it| (&it.host, it.includes_subdomains)),
            geo_levels_in(&pattern.conditions.compiled),
        );
        self.patterns.push(line, pattern);
    }

    pub fn finish(self) -> anyhow::Result<FileTable> {
        let Self { links, mut patterns, matching, hosts, geo_lines } = self;
        patterns.finish()?;
        Ok(FileTable { links: links.finish()?, patterns, matching, hosts, geo_lines })
    }

    fn track_host_and_geo_levels(
        &mut self,
        line: usize,
        host: Option<(&Host, bool)>,
        levels: impl Iterator<Item = GeoLevel>,
    ) {
        if let Some((host, includes_subdomains)) = host {
            *self.hosts.entry_ref(host.as_str()).or_default() |= includes_subdomains;
        }
        levels.for_each(|level| _ = self.geo_lines[level as usize].get_or_insert(line));
    }
}

impl FileTable {
    pub fn entries(&self) -> usize {
        self.links.len() + self.patterns.len()
    }

    /// Each host that a source names, and whether any entry is for its subdomains too.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, bool)> {
        self.hosts.iter().map(|(host, &includes_subdomains)| (host.as_str(), includes_subdomains))
    }

    pub(super) fn names_host(&self, host: &[u8]) -> bool {
        str::from_utf8(host).is_ok_and(|it| self.hosts.contains_key(it))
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
        if scope != Scope::Default && self.hosts.is_empty() {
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
