//! Asking a host table questions outside a daemon, through the code that serves.

pub mod compare;
pub mod findings;

use std::{path::PathBuf, sync::Arc};

use super::{
    Entry, Problem, Severity,
    build::unanswerable_rules,
    build_table_observed,
    dialects::{NO_LINKS, ReadOptions},
    entry::SelfRedirectDetector,
};
use crate::{
    link::{
        DomainPolicy, Matching, Moment, Verdict,
        pattern::{Pattern, Subject},
    },
    table::{HostTable, MatchSource, Scratch},
    visitor::Geo,
};

/// A file's position among the files, and a line in it.
pub type FileLine = (usize, u32);

/// An entry, by requests that it should answer.
#[derive(Debug)]
struct Sample {
    place: FileLine,
    url: String,
    /// For a pattern: a second request, with other text in its holes.
    other_url: Option<String>,
    /// What the entry itself would answer to `url`, where an earlier one might answer instead.
    own_answer: Option<String>,
    leads_to_itself: bool,
    includes_subdomains: bool,
}

/// Link files, loaded as `serve` would.
pub struct Checker {
    pub paths: Vec<PathBuf>,
    /// By file. With an error among them, there is nothing to ask.
    pub problems: Vec<(usize, Problem)>,
    table: HostTable,
    probes: Vec<Sample>,
    now: Moment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct SampleAnswer {
    status: u16,
    location: Option<String>,
    place: Option<FileLine>,
    /// An entry matched, and was passed over for leading to this very request.
    passed_over_itself: bool,
}

impl SampleAnswer {
    fn new(
        verdict: Option<Verdict>,
        location: &[u8],
        place: Option<FileLine>,
        passed_over_itself: bool,
    ) -> Self {
        let status = match verdict {
            Some(Verdict::TooMuchWork) => 414,
            _ => verdict.and_then(Verdict::as_click).map_or(404, |(status, _)| status),
        };
        let location = (status < 400).then(|| String::from_utf8_lossy(location).into_owned());
        Self { status, location, place, passed_over_itself }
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
        matching: Matching,
        policy: DomainPolicy,
        now: Moment,
    ) -> Self {
        let table = HostTable { matching, policy, ..HostTable::default() };
        let mut survey =
            Self { paths: Vec::new(), problems: Vec::new(), table, probes: Vec::new(), now };
        for (index, (path, options, bytes)) in files.into_iter().enumerate() {
            let mut observe = |line, entry: &Entry| {
                survey.probes.extend(Sample::of(
                    (index, line as u32),
                    entry,
                    options.subject(),
                    now,
                ))
            };
            let (table, problems) = match bytes {
                Ok(bytes) => build_table_observed(&bytes, options, matching, &mut observe),
                Err(error) => (None, vec![Problem::of_file(format!("cannot be read: {error}"))]),
            };
            survey.table.files.extend(table.map(Arc::new));
            survey.problems.extend(problems.into_iter().map(|problem| (index, problem)));
            survey.paths.push(path);
        }
        if survey.loaded() && survey.entries() == 0 {
            let empty = survey.problems.iter_mut().filter(|(_, it)| it.message == NO_LINKS);
            empty.for_each(|(_, it)| it.severity = Severity::Error);
        }
        survey.probes.sort_by_key(|probe| probe.place);
        survey
    }

    /// Reports the rules that name a kind of place which `geo` does not have.
    pub fn compare_rules_with(&mut self, geo: &Geo) {
        for (index, file) in self.table.files.iter().enumerate() {
            self.problems
                .extend(unanswerable_rules(file, Some(geo)).map(|problem| (index, problem)));
        }
    }

    pub fn loaded(&self) -> bool {
        self.table.files.len() == self.paths.len()
    }

    pub fn entries(&self) -> usize {
        self.table.files.iter().map(|file| file.entries()).sum()
    }

    /// `url` is absolute, or a path on a host that no entry names.
    fn ask(&self, url: &str, scratch: &mut Scratch) -> SampleAnswer {
        let watcher = SelfRedirectDetector::default();
        let visit = watcher.visit(url, self.now);
        let found = self.table.find(&visit, scratch, &mut ()).ok();
        let place = found.and_then(|found| match found.matched {
            MatchSource::File(file, entry) => Some((file, entry.line)),
            _ => None,
        });
        let answer = SampleAnswer::new(
            found.map(|found| found.verdict),
            &scratch.location,
            place,
            watcher.0.get(),
        );
        let fallback = found
            .filter(|_| answer.status == 404)
            .map(|it| it.policy.not_found(&visit, &mut scratch.location));
        match fallback {
            Some(verdict @ Verdict::Redirect(..)) => SampleAnswer::new(
                Some(verdict),
                &scratch.location,
                place,
                answer.passed_over_itself,
            ),
            _ => answer,
        }
    }
}

impl Sample {
    fn of(place: FileLine, entry: &Entry, subject: Subject, now: Moment) -> Option<Self> {
        let own = entry.own_answer(subject, now)?;
        let (is_pattern, includes_subdomains) = match entry {
            Entry::Pattern(Pattern { site, .. }) => {
                (true, site.as_ref().is_some_and(|it| it.includes_subdomains))
            }
            _ => (false, false),
        };
        let other_url = is_pattern.then(|| entry.example_url(subject, "any-7")).flatten();
        let summary = || SampleAnswer::new(own.verdict, &own.location, None, false).summary();
        // An example that its own pattern turns down, as one with a condition does, shows nothing.
        (own.verdict.is_some() || own.leads_to_itself).then(|| Self {
            place,
            other_url: other_url.filter(|other| *other != own.url),
            own_answer: (place.0 > 0 || is_pattern).then(summary),
            leads_to_itself: own.leads_to_itself,
            includes_subdomains,
            url: own.url.clone(),
        })
    }
}
