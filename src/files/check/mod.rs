//! `hopd check`: sends sample requests to a host table without a daemon, using the same code that
//! serves visitors.

pub mod compare;
pub mod findings;
pub mod replay;
mod requests;

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use super::{
    Entry, Problem, Severity,
    build::unanswerable_rules,
    build_table_observed,
    dialects::{NO_LINKS, ReadOptions},
    entry::SelfRedirectDetector,
};
use crate::{
    link::{ANY_WORD, Moment, Reach, Scheme, Verdict, host, pattern::Subject},
    table::{HostTable, MatchSource, Scratch},
    visitor::Geo,
};

/// A file's index among the files with the index of a part of it, and a line number in that part.
pub type FileLine = ((usize, u32), u32);

/// The sample requests that one entry should answer.
#[derive(Debug)]
struct Sample {
    file_line: FileLine,
    url: String,
    /// For a pattern: a second request, with different text in its placeholders.
    other_url: Option<String>,
    /// What the entry alone would answer to `url`. Set only if an earlier entry could take
    /// precedence.
    own_answer: Option<String>,
    leads_to_itself: bool,
}

/// Link files, loaded as `serve` would.
pub struct Checker {
    pub paths: Vec<PathBuf>,
    /// Each problem with the index of its file. If any is an error, the table is incomplete and no
    /// sample requests are made.
    pub problems: Vec<(usize, Problem)>,
    table: HostTable,
    samples: Vec<Sample>,
    /// Each entry, by the name that logs give it. Empty unless that was asked for.
    names: Vec<(FileLine, Vec<u8>)>,
    /// The hosts in the keys of nginx maps, which the table takes as plain text.
    map_hosts: HashSet<Vec<u8>>,
    now: Moment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct SampleAnswer {
    status: u16,
    location: Option<String>,
    /// The entry that answered, if any.
    file_line: Option<FileLine>,
    /// An entry matched, but was skipped because it would have redirected the request to itself.
    skipped_self_redirect: bool,
}

impl SampleAnswer {
    fn new(
        verdict: Option<Verdict>,
        location: &[u8],
        file_line: Option<FileLine>,
        skipped_self_redirect: bool,
    ) -> Self {
        let status = match verdict {
            Some(Verdict::TooMuchWork) => 414,
            Some(Verdict::Page(status)) => status,
            _ => verdict.and_then(Verdict::as_click).map_or(404, |(status, _)| status),
        };
        let location = matches!(verdict, Some(Verdict::Redirect(..) | Verdict::Admitted(_)))
            .then(|| String::from_utf8_lossy(location).into_owned());
        Self { status, location, file_line, skipped_self_redirect }
    }

    fn summary(&self) -> String {
        self.location.as_ref().map_or_else(
            || self.status.to_string(),
            |location| format!("{} {location}", self.status),
        )
    }
}

impl Checker {
    pub fn new(
        files: Vec<(PathBuf, ReadOptions, std::io::Result<Vec<u8>>)>,
        table: HostTable,
        keeps_names: bool,
        now: Moment,
    ) -> Self {
        let matching = table.matching;
        let mut checker = Self {
            paths: Vec::new(),
            problems: Vec::new(),
            table,
            samples: Vec::new(),
            names: Vec::new(),
            map_hosts: HashSet::new(),
            now,
        };
        for (index, (path, options, bytes)) in files.into_iter().enumerate() {
            let mut observe = |line, entry: &Entry| {
                let file_line = ((index, entry.part()), line as u32);
                if keeps_names && !matches!(entry, Entry::Rules(..)) {
                    checker.names.push((file_line, entry.name(options.matching(matching))));
                }
                let sample = Sample::of(file_line, entry, options.subject(), now);
                if options.subject() == Subject::HostAndNormalised
                    && let Some((_, host, _)) =
                        sample.as_ref().and_then(|it| Scheme::split_url(&it.url))
                {
                    checker.map_hosts.insert(host.to_ascii_lowercase().into());
                }
                checker.samples.extend(sample)
            };
            let (table, problems) = match bytes {
                Ok(bytes) => build_table_observed(&bytes, options, matching, &mut observe),
                Err(error) => (None, vec![Problem::of_file(format!("cannot be read: {error}"))]),
            };
            checker.table.files.extend(table.map(Arc::new));
            checker.problems.extend(problems.into_iter().map(|problem| (index, problem)));
            checker.paths.push(path);
        }
        if checker.loaded() && checker.entries() == 0 {
            let empty = checker.problems.iter_mut().filter(|(_, it)| it.message == NO_LINKS);
            empty.for_each(|(_, it)| it.severity = Severity::Error);
        }
        checker.names.dedup();
        checker.samples.sort_by_key(|sample| sample.file_line);
        checker
    }

    /// Adds a warning for rules that test a geo level which `geo` has no data for.
    pub fn check_geo_rules(&mut self, geo: &Geo) {
        for (index, file) in self.table.files.iter().enumerate() {
            self.problems
                .extend(unanswerable_rules(file, Some(geo)).map(|problem| (index, problem)));
        }
    }

    /// Whether every file loaded without an error.
    pub fn loaded(&self) -> bool {
        self.table.files.len() == self.paths.len()
    }

    pub fn entries(&self) -> usize {
        self.table.files.iter().map(|file| file.entries()).sum()
    }

    fn path_of(&self, (file, part): (usize, u32)) -> String {
        let part = self.table.files.get(file).and_then(|it| it.parts.get(part as usize));
        part.unwrap_or(&self.paths[file]).display().to_string()
    }

    fn hosts(&self) -> impl Iterator<Item = &str> {
        self.table.files.iter().flat_map(|file| file.hosts())
    }

    /// Whether a source names this host, or the subdomains of a parent of it.
    fn names_host_of(&self, authority: &str) -> bool {
        let name = host::split_port(authority.as_bytes()).0;
        let name =
            if name.iter().any(u8::is_ascii_uppercase) { &name.to_ascii_lowercase() } else { name };
        let mut names =
            [0].into_iter().chain(memchr::memchr_iter(b'.', name)).map(|at| &name[at..]);
        self.map_hosts.contains(name)
            || names.any(|name| self.table.files.iter().any(|file| file.names_host(name)))
    }

    /// `url` is absolute, or a path on a host that no entry names.
    fn ask(&self, url: &str, scratch: &mut Scratch) -> SampleAnswer {
        let detector = SelfRedirectDetector::default();
        let visit = detector.visit(url, self.now);
        let found = self.table.find(&visit, scratch, &mut ()).ok();
        let file_line = found.and_then(|found| match found.matched {
            MatchSource::File(file, entry) => Some(((file, entry.part), entry.line)),
            _ => None,
        });
        let answer = SampleAnswer::new(
            found.map(|found| found.verdict),
            &scratch.location,
            file_line,
            detector.0.get(),
        );
        let fallback = found
            .filter(|it| it.verdict == Verdict::NotFound)
            .map(|it| it.policy.not_found(&visit, &mut scratch.location));
        match fallback {
            Some(verdict @ Verdict::Redirect(..)) => SampleAnswer::new(
                Some(verdict),
                &scratch.location,
                file_line,
                answer.skipped_self_redirect,
            ),
            _ => answer,
        }
    }
}

impl Sample {
    fn of(file_line: FileLine, entry: &Entry, subject: Subject, now: Moment) -> Option<Self> {
        // What a rule answers depends on the rules around it, so it has no answer of its own.
        if matches!(entry, Entry::Rule(_)) {
            let (url, other_url) =
                (entry.example_url(subject, "")?, entry.example_url(subject, ANY_WORD));
            return Some(Self {
                file_line,
                url,
                other_url,
                own_answer: None,
                leads_to_itself: false,
            });
        }
        let own = entry.own_answer(subject, now)?;
        let is_pattern = matches!(entry, Entry::Pattern(_));
        let is_wildcard =
            matches!(entry, Entry::Link(record, _) if record.source.reach == Reach::Wildcard);
        let other_url =
            (is_pattern || is_wildcard).then(|| entry.example_url(subject, ANY_WORD)).flatten();
        let summary = || SampleAnswer::new(own.verdict, &own.location, None, false).summary();
        // Drop a sample that its own entry does not match, as happens when a pattern has a
        // condition. Such a sample would prove nothing.
        (own.verdict.is_some() || own.leads_to_itself).then(|| Self {
            file_line,
            other_url: other_url.filter(|other| *other != own.url),
            own_answer: (file_line.0.0 > 0 || is_pattern).then(summary),
            leads_to_itself: own.leads_to_itself,
            url: own.url.clone(),
        })
    }
}
