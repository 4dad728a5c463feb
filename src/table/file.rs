//! The searchable form of one link file: its links, its patterns, and its rewriting rules.

use std::{collections::BTreeSet, path::PathBuf};

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{
    FileName,
    links::LinkIndexBuilder,
    name::{Name, Scope},
    pasted::PastedWords,
    patterns::{PatternIndex, PatternScratch},
    site::WWW,
    sources::Sources,
};
use crate::{
    link::{
        Found, GeoLevel, Host, Invalid, Matching, Record, Scheme, Verdict, Visit,
        pattern::{Pattern, Subject},
    },
    rewrite::{Memory, Request, Rules, Selection},
};

/// The operator's settings for where a file is served.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// If there are any, it answers only these hosts. The subdomains of `example.com` are written `.example.com`.
    pub hosts: BTreeSet<String>,
    pub is_after_database: bool,
}

impl Placement {
    /// Whether the file is tried for this host, or with a dot before it, for all its subdomains.
    pub fn admits(&self, host: &str) -> bool {
        self.hosts.is_empty() || Self::names_admitting(host).any(|it| self.hosts.contains(it))
    }

    /// The items of `hosts` that would each let this host in.
    pub fn names_admitting(host: &str) -> impl Iterator<Item = &str> {
        let parents = host.match_indices('.').map(|(dot, _)| &host[dot..]);
        [host].into_iter().chain(host.strip_prefix("www.")).chain(parents)
    }
}

/// The entries of one file.
#[derive(Debug, Default)]
pub struct FileTable {
    pub name: FileName,
    /// Of its contents and its settings, so that replicas can be compared.
    pub digest: [u8; 32],
    pub(super) placement: Placement,
    pub(super) links: Sources,
    patterns: PatternIndex,
    /// Apache's lists of `Redirect`s, which its rules try.
    redirects: Vec<PatternIndex>,
    pub(super) has_default_server: bool,
    has_entries_for_any_host: bool,
    pub(super) rules: Option<Box<Rules>>,
    rule_count: usize,
    /// The paths of the files of a tree, or of a configuration with includes.
    pub parts: Vec<PathBuf>,
    pub(super) matching: Matching,
    /// The hosts that sources name. The subdomains of `example.com` are written `.example.com`.
    hosts: HashSet<String>,
    pub(super) names_subdomains: bool,
    /// For each [`GeoLevel`], the first line with a rule that tests it.
    geo_lines: [Option<usize>; 3],
    pasted: PastedWords,
}

pub struct FileTableBuilder {
    links: Sources<LinkIndexBuilder>,
    /// All but the links.
    table: FileTable,
}

impl FileTableBuilder {
    pub fn new(matching: Matching, subject: Subject) -> Self {
        let patterns = PatternIndex::new(subject);
        let table = FileTable { patterns, matching, ..FileTable::default() };
        Self { links: Sources::new(matching), table }
    }

    pub fn pasted(&mut self) -> &mut PastedWords {
        &mut self.table.pasted
    }

    pub fn add_link(&mut self, line: usize, record: &Record) -> Result<(), Invalid> {
        let source = &record.source;
        match &source.host {
            Some(host) => self.track_host(host, source.is_for_subdomains),
            None => self.table.has_entries_for_any_host = true,
        }
        self.track_geo_levels(line, record.snapshot().program.geo_levels());
        self.links.insert(line, record)
    }

    pub fn add_pattern(&mut self, line: usize, pattern: Pattern) {
        if let Some(site) = &pattern.site {
            self.track_host(&site.host, false);
            self.track_host(&site.host, site.includes_subdomains);
        }
        self.track_geo_levels(line, pattern.geo_levels());
        let FileTable { patterns, redirects, has_entries_for_any_host, .. } = &mut self.table;
        *has_entries_for_any_host |= pattern.site.is_none() && pattern.refusal.is_none();
        let Some(list) = pattern.within.as_ref().map(|it| it.list) else {
            return patterns.push(line, pattern);
        };
        let empty = || PatternIndex::new(Subject::NormalisedWithoutEncodedSlash);
        redirects.resize_with(redirects.len().max(list + 1), empty);
        redirects[list].push(line, pattern);
    }

    /// Counts a rule that can answer. The rules themselves are set all together.
    pub fn count_rule(&mut self) {
        self.table.rule_count += 1;
    }

    pub fn set_rules(&mut self, rules: Box<Rules>, parts: Vec<PathBuf>) {
        self.table.hosts.extend(rules.hosts());
        (self.table.has_default_server, self.table.has_entries_for_any_host) =
            (rules.has_servers(), true);
        (self.table.rules, self.table.parts) = (Some(rules), parts);
    }

    pub fn finish(self) -> anyhow::Result<FileTable> {
        let Self { links, mut table } = self;
        table
            .redirects
            .iter_mut()
            .chain([&mut table.patterns])
            .try_for_each(PatternIndex::finish)?;
        table.names_subdomains = table.hosts.iter().any(|it| it.starts_with('.'));
        table.links = links.finish()?;
        Ok(table)
    }

    fn track_host(&mut self, host: &Host, is_for_subdomains: bool) {
        if is_for_subdomains {
            self.table.hosts.insert(format!(".{}", host.as_str()));
        } else {
            self.table.hosts.get_or_insert_with(host.as_str(), str::to_owned);
        }
    }

    fn track_geo_levels(&mut self, line: usize, levels: impl Iterator<Item = GeoLevel>) {
        levels.for_each(|level| _ = self.table.geo_lines[level as usize].get_or_insert(line));
    }
}

impl FileTable {
    pub fn place(&mut self, placement: Placement) {
        if !placement.hosts.is_empty() {
            self.names_subdomains = placement.hosts.iter().any(|it| it.starts_with('.'));
            (self.has_default_server, self.has_entries_for_any_host) = (false, false);
        }
        self.placement = placement;
    }

    pub fn entries(&self) -> usize {
        let patterns: usize =
            self.redirects.iter().chain([&self.patterns]).map(PatternIndex::len).sum();
        self.links.len() + patterns + self.rule_count
    }

    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_deref()
    }

    /// Each host that it is for. The subdomains of `example.com` are written `.example.com`.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        let own = self.hosts.iter().filter(|_| !self.is_confined());
        self.placement.hosts.iter().chain(own).map(String::as_str)
    }

    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    pub fn is_confined(&self) -> bool {
        !self.placement.hosts.is_empty()
    }

    pub fn names_host(&self, host: &[u8]) -> bool {
        let names = |it| {
            if self.is_confined() {
                self.placement.hosts.contains(it)
            } else {
                self.hosts.contains(it)
            }
        };
        str::from_utf8(host).is_ok_and(names)
    }

    /// Whether it names the host, or one of its servers has a name that matches it.
    pub(super) fn takes(&self, host: &[u8], memory: &mut Memory) -> bool {
        let rules = self.rules().filter(|_| !self.is_confined());
        self.names_host(host) || rules.is_some_and(|it| it.names(host, memory))
    }

    pub(super) fn has_wildcard_names(&self) -> bool {
        let by_pattern = self.names_subdomains && self.patterns.len() > 0;
        !self.is_confined() && self.rules().map_or(by_pattern, Rules::has_wildcards)
    }

    pub(super) fn is_for_any_host(&self) -> bool {
        self.has_entries_for_any_host
    }

    /// The scopes in which to look when it is this one's turn. A file with `hosts` has just one turn, in which
    /// all its entries count.
    pub(super) fn own_scopes(&self, scope: Scope, host: &[u8]) -> SmallVec<[Scope; 4]> {
        let is_listed = match scope {
            _ if !self.is_confined() => return smallvec![scope],
            Scope::Named => self.names_host(host),
            Scope::WithoutWww => self.names_host(&host[WWW.len()..]),
            Scope::Subdomains(dot) => self.names_host(&host[dot.into()..]),
            Scope::Default | Scope::ByCondition => false,
        };
        let is_own =
            |dot: &usize| str::from_utf8(&host[*dot..]).is_ok_and(|it| self.hosts.contains(it));
        let parents = memchr::memchr_iter(b'.', host).filter(is_own).flat_map(u16::try_from);
        let named =
            [Scope::Named].into_iter().chain(host.starts_with(WWW).then_some(Scope::WithoutWww));
        let all = named.chain(parents.map(Scope::Subdomains)).chain([Scope::Default]);
        all.take_while(|_| is_listed).collect()
    }

    /// Whether it answers for `www.` before its hosts. Patterns and rules do not, unless the file has `hosts`.
    pub fn serves_www(&self) -> bool {
        self.links.len() > 0 || self.is_confined()
    }

    /// Whether its entries for any host can name one in a condition.
    pub(super) fn can_test_host(&self) -> bool {
        self.rules.is_some() || self.patterns.has_hosts_in_keys()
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
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        if !self.pasted.is_empty() || self.is_confined() {
            return self.find_in_own_scopes(scope, name, visit, scratch, location);
        }
        self.find_as_sent(scope, name, visit, scratch, location)
    }

    #[inline(never)]
    fn find_in_own_scopes(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        let mut scopes = self.own_scopes(scope, name.host()).into_iter();
        scopes.find_map(|scope| self.find_pasted(scope, name, visit, scratch, location))
    }

    /// A link that has kept its invisible characters comes before one that has lost them.
    fn find_pasted(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        let by_trimmed = self.pasted.trim(visit.path).and_then(|path| {
            let (trimmed, mut buffer) = (Visit { path, ..*visit }, Vec::new());
            self.links.at(scope, name, visit, scratch.for_queries(), location).or_else(|| {
                let name = Name::of(&trimmed, self.matching, &mut buffer);
                self.find_as_sent(scope, name, &trimmed, scratch, location)
            })
        });
        by_trimmed.or_else(|| self.find_as_sent(scope, name, visit, scratch, location))
    }

    #[inline(always)]
    fn find_as_sent(
        &self,
        scope: Scope,
        name: Name,
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'_> {
        if let Some(rules) = &self.rules {
            return self.run_rules(rules, scope, name.host(), visit, scratch, location);
        }
        if !matches!(scope, Scope::Default | Scope::ByCondition) && self.hosts.is_empty() {
            return None;
        }
        let link = self.links.find(scope, name, visit, scratch.for_queries(), location);
        if scope == Scope::WithoutWww {
            // A link that redirects to the `www.` host does not apply to visitors who are already
            // on that host.
            let leads_here =
                |verdict| matches!(verdict, Verdict::Redirect(..)) && visit.is_host_of(location);
            if link.is_some_and(|(verdict, _)| leads_here(verdict)) {
                visit.added.inspect(|it| it.set_own(&[]));
                return None;
            }
        }
        if matches!(scope, Scope::WithoutWww | Scope::Subdomains(_)) {
            return link;
        }
        link.or_else(|| self.patterns.find(scope, name.host(), visit, scratch, location))
    }

    #[inline(never)]
    fn run_rules<'a>(
        &'a self,
        rules: &'a Rules,
        scope: Scope,
        host: &[u8],
        visit: &Visit,
        scratch: &mut PatternScratch,
        location: &mut Vec<u8>,
    ) -> Found<'a> {
        let selection = match scope {
            _ if scratch.work().is_exhausted() => return None,
            Scope::Named => Selection::ByName,
            Scope::Default => Selection::Default,
            Scope::ByCondition => Selection::ByCondition,
            Scope::WithoutWww | Scope::Subdomains(_) => return None,
        };
        let mut memory = scratch.rules.take().unwrap_or_default();
        // `hosts` lets in the `www.` name, which must not fall to the default server of another site.
        let bare = host.strip_prefix(WWW).filter(|bare| {
            self.is_confined() && !rules.names(host, &mut memory) && rules.names(bare, &mut memory)
        });
        let request = Request { visit, host, served_as: bare.unwrap_or(host), selection };
        let found = rules.answer(request, &mut memory, location, &mut |list, visit, location| {
            self.redirects.get(list)?.find(Scope::Default, host, visit, scratch, location)
        });
        scratch.work().absorb(memory.work());
        scratch.rules = Some(memory);
        // A redirect to `www.$host` was written for the bare name, and would lead to `www.www.`.
        let doubles_www = || {
            let rest = Scheme::strip(location).and_then(|it| it.1.strip_prefix(WWW));
            rest.is_some_and(|it| it.starts_with(host))
        };
        if bare.is_some() && matches!(found, Some((Verdict::Redirect(..), _))) && doubles_www() {
            // The server's headers must not end up on another file's answer.
            visit.added.inspect(|it| it.set_own(&[]));
            return None;
        }
        found
    }
}
