use hashbrown::HashSet;

use super::{
    links::{LinkIndex, LinkIndexBuilder},
    name::{Name, Scope},
    patterns::{self, PatternIndex},
    site::WWW,
};
use crate::{
    files::{
        Entry, Problem, Severity,
        dialects::{self, Options},
    },
    link::{GeoLevel, Invalid, Matching, Verdict, Visit},
    visitor::Geo,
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
    www_hosts: HashSet<Vec<u8>>,
    /// For each kind of place, the first line with a rule that names one.
    place_lines: [Option<usize>; 3],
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
        let (mut www_hosts, mut place_lines) = (HashSet::new(), [None; 3]);
        let mut problems = dialects::read(bytes, options, &mut |line, entry| {
            observe(line, &entry);
            let host = entry.host().map(|it| it.as_str().as_bytes());
            host.filter(|it| it.starts_with(WWW))
                .map(|it| www_hosts.get_or_insert_with(it, <[u8]>::to_vec));
            entry
                .places()
                .into_iter()
                .for_each(|place| _ = place_lines[place as usize].get_or_insert(line));
            match entry {
                Entry::Link(record, _) => links.insert(line, &record, matching),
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
        if let Err(error) = patterns.finish() {
            problems.push(Problem::of_file(error));
            return (None, problems);
        }
        let links = links.finish().map_err(|error| problems.push(Problem::of_file(error)));
        (
            links.ok().map(|links| Self {
                names_hosts: links.names_hosts() || patterns.names_hosts(),
                links,
                patterns,
                matching,
                www_hosts,
                place_lines,
            }),
            problems,
        )
    }

    pub fn entries(&self) -> usize {
        self.links.len() + self.patterns.len()
    }

    pub(super) fn names_www_host(&self, host: &[u8]) -> bool {
        self.www_hosts.contains(host)
    }

    /// A warning for each kind of place that its rules name and `geo` cannot tell.
    pub fn unanswerable_rules(&self, geo: Option<&Geo>) -> impl Iterator<Item = Problem> {
        GeoLevel::ALL.into_iter().filter_map(move |place| {
            let (line, why) = self.place_lines[place as usize].zip(Geo::lack(geo, place))?;
            let message = format!("{} rules never hold: {why}", place.name());
            Some(Problem::at(line, Severity::Warning, message))
        })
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
        if scope != Scope::Default && !self.names_hosts {
            return None;
        }
        let link = self
            .links
            .exact(scope, name, visit, location)
            .or_else(|| self.links.forwarding(scope, name, visit, location));
        if scope == Scope::WithoutWww {
            // A link that sends visitors to the `www.` name is not meant for those who are there.
            let leads_here =
                |verdict| matches!(verdict, Verdict::Redirect(..)) && visit.is_host_of(location);
            return link.filter(|&(verdict, _)| !leads_here(verdict));
        }
        link.or_else(|| self.patterns.find(scope, name.host(), visit, scratch, location))
    }
}
