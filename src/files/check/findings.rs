//! Finds faults in files that load successfully: loops, chains, and entries that never answer.

use serde::Serialize;

use super::{Checker, FileLine, Sample, SampleAnswer};
use crate::{
    files::{
        Problem, Severity,
        dialects::Lines,
        entry::{ANY_HOST, SelfRedirectDetector},
    },
    link::{Scheme, Visit},
    table::Scratch,
};

/// The number of redirects after which browsers give up.
pub(super) const MAX_HOPS: usize = 20;

/// In the order that they are reported, which has the errors first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Invalid,
    Loop,
    Unexpected,
    NotFound,
    Skipped,
    Duplicate,
    Hidden,
    Unused,
    Chain,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: Option<usize>,
    pub severity: &'static str,
    pub kind: FindingKind,
    pub message: String,
    /// For a URL that `--replay` did not find: the URL, and how often it was requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
}

impl Finding {
    pub fn new(file: String, line: Option<usize>, kind: FindingKind, message: String) -> Self {
        let severity = if kind <= FindingKind::NotFound { "error" } else { "warning" };
        Self { file, line, severity, kind, message, url: None, requests: None }
    }

    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

impl Checker {
    /// Every finding. Those of one kind are ordered by file and line.
    pub fn findings(&self) -> Vec<Finding> {
        let mut problems = Vec::from_iter(&self.problems);
        problems.sort_by_key(|(file, it)| (file, &it.part, it.line));
        let of_problem = |(file, problem): &(usize, Problem)| {
            let kind = if problem.severity == Severity::Warning {
                FindingKind::Skipped
            } else {
                FindingKind::Invalid
            };
            let path = problem.part.as_ref().unwrap_or(&self.paths[*file]);
            Finding::new(path.display().to_string(), problem.line, kind, problem.message.clone())
        };
        let mut scratch = Scratch::default();
        let of_sample = |sample: &Sample| {
            let ((kind, message), (file, line)) =
                (self.check_sample(sample, &mut scratch)?, sample.file_line);
            Some(Finding::new(self.path_of(file), Some(line as usize), kind, message))
        };
        let samples = self.samples.iter().filter(|_| self.loaded()).filter_map(of_sample);
        problems.into_iter().map(of_problem).chain(samples).chain(self.not_found_loop()).collect()
    }

    /// Reports a not-found target that leads, through redirects, to a path that is not found
    /// itself.
    fn not_found_loop(&self) -> Option<Finding> {
        let target = self.table.policy.not_found_target.as_ref().filter(|_| self.loaded())?;
        let mut entry = None;
        let (mut chain, mut scratch) = (vec![target.as_str().to_owned()], Scratch::default());
        while let Some(url) =
            chain.last().filter(|url| url.starts_with('/') && chain.len() <= MAX_HOPS)
        {
            match self.ask(url, &mut scratch) {
                SampleAnswer { location: Some(next), file_line, .. } => {
                    entry = entry.or(file_line);
                    chain.push(next);
                }
                SampleAnswer { status: 404, .. } if chain.len() > 1 => {
                    let message = format!(
                        "the not-found target {} is not found itself, so hopd answers 404 there",
                        chain.join(" -> ")
                    );
                    let file =
                        entry.map_or("--not-found-target".into(), |(file, _)| self.path_of(file));
                    return Some(Finding::new(
                        file,
                        entry.map(|(_, line)| line as usize),
                        FindingKind::Loop,
                        message,
                    ));
                }
                _ => break,
            }
        }
        None
    }

    /// Checks the answers against lines of `path status [location]`, and returns the mismatches. A
    /// status of 200 or 404 means that no redirect is expected.
    pub fn check_expectations(&self, name: &str, expectations: &str) -> Vec<Finding> {
        let mut scratch = Scratch::default();
        let test = |(line, text): (usize, &str)| {
            let (kind, message) = match text
                .split_whitespace()
                .take_while(|it| !it.starts_with('#'))
                .collect::<Vec<_>>()[..]
            {
                [] => return None,
                [url, status, ref location @ ..]
                    if status.parse::<u16>().is_ok() && location.len() < 2 =>
                {
                    let answer = self.ask(url, &mut scratch);
                    let has_status = answer.status.to_string() == status
                        || (status, answer.status) == ("200", 404);
                    if has_status
                        && location.first().is_none_or(|it| answer.location.as_deref() == Some(it))
                    {
                        return None;
                    }
                    let by = answer
                        .file_line
                        .map(|file_line| format!(" ({})", self.describe_line(file_line, None)))
                        .unwrap_or_default();
                    (
                        FindingKind::Unexpected,
                        format!(
                            "{url} answers {}{by}, not {status} {}",
                            answer.summary(),
                            location.concat()
                        ),
                    )
                }
                _ => (
                    FindingKind::Invalid,
                    "a line is a path, a status and perhaps a location".into(),
                ),
            };
            Some(Finding::new(name.to_owned(), Some(line), kind, message))
        };
        Lines::non_blank(expectations).filter_map(test).collect()
    }

    /// Reports whether the sample's entry loops, starts a chain, or is overridden by another entry.
    fn check_sample(
        &self,
        sample: &Sample,
        scratch: &mut Scratch,
    ) -> Option<(FindingKind, String)> {
        if sample.leads_to_itself {
            return Some((
                FindingKind::Loop,
                format!("{} redirects to itself, so this entry never answers it", sample.url),
            ));
        }
        let detector = SelfRedirectDetector::default();
        let Visit { authority, path, .. } = detector.visit(&sample.url, self.now);
        if sample.other_url.is_none() && self.table.static_file(authority, path, scratch).is_some()
        {
            return Some((
                FindingKind::Hidden,
                format!("{} is hidden by a file in --static", sample.url),
            ));
        }
        let mut asked = [Some(&sample.url), sample.other_url.as_ref()]
            .into_iter()
            .flatten()
            .map(|url| (url, self.ask(url, scratch)));
        let (url, first) = asked.next()?;
        if first.skipped_self_redirect
            && first.status == 404
            && first.file_line == Some(sample.file_line)
        {
            return Some((
                FindingKind::Loop,
                format!("{url} redirects to itself, so it answers 404"),
            ));
        }
        if first.file_line == Some(sample.file_line) {
            return self.follow(sample.file_line, url, first, scratch);
        }
        let second = asked.next();
        if let Some((url, answer)) =
            second.clone().filter(|(_, answer)| answer.file_line == Some(sample.file_line))
        {
            return self.follow(sample.file_line, url, answer, scratch);
        }
        let (winner, own) = (first.file_line?, sample.own_answer.as_ref()?);
        if second.is_some_and(|(_, answer)| answer.file_line != first.file_line)
            || *own == first.summary()
        {
            return None;
        }
        let (by, answer) = (self.describe_line(winner, Some(sample.file_line)), first.summary());
        Some(
            match self
                .sample_at(winner)
                .is_some_and(|it| it.url == sample.url && it.other_url == sample.other_url)
            {
                true => (
                    FindingKind::Duplicate,
                    format!("{url} already has another answer on {by}: {answer}, not {own}"),
                ),
                false => (
                    FindingKind::Hidden,
                    format!("{url} is hidden by {by}, which answers {answer}, not {own}"),
                ),
            },
        )
    }

    fn sample_at(&self, file_line: FileLine) -> Option<&Sample> {
        Some(
            &self.samples
                [self.samples.binary_search_by_key(&file_line, |sample| sample.file_line).ok()?],
        )
    }

    /// Follows an entry's redirects for as long as they stay on hosts that the files serve, and
    /// reports a loop or a chain.
    fn follow(
        &self,
        start: FileLine,
        url: &str,
        mut answer: SampleAnswer,
        scratch: &mut Scratch,
    ) -> Option<(FindingKind, String)> {
        let mut chain = vec![url.to_owned()];
        while let Some(location) = answer.location.take() {
            let target = location.split('#').next().unwrap_or_default();
            let next = match (
                Scheme::split_url(target),
                chain.last().and_then(|at| Scheme::split_url(at)),
            ) {
                (Some((_, host, _)), _) if self.names_host_of(host) => target.to_owned(),
                (None, Some((scheme, host, _))) if target.starts_with('/') && host != ANY_HOST => {
                    format!("{}://{host}{target}", scheme.name())
                }
                (None, None) if target.starts_with('/') => target.to_owned(),
                _ if chain.len() == 1 => return None,
                _ => {
                    chain.push(location);
                    break;
                }
            };
            let is_repeat = chain.contains(&next);
            answer = self.ask(&next, scratch);
            chain.push(next);
            if is_repeat {
                return Some((FindingKind::Loop, format!("a loop: {}", chain.join(" -> "))));
            }
            if chain.len() > MAX_HOPS {
                return Some((
                    FindingKind::Loop,
                    format!("no end within {MAX_HOPS} redirects: {} -> …", chain[..4].join(" -> ")),
                ));
            }
            // An entry that upgrades HTTP to HTTPS is rightly skipped on the HTTPS request, so that
            // is not a loop.
            let is_upgrade = matches!(&chain[..], [.., from, to]
                if from.strip_prefix("http://").is_some_and(|rest| to.strip_prefix("https://") == Some(rest)));
            if answer.skipped_self_redirect
                && !is_upgrade
                && answer.file_line.is_none_or(|file_line| file_line == start)
            {
                return Some((
                    FindingKind::Loop,
                    format!(
                        "{} would redirect to itself there, so hopd answers 404",
                        chain.join(" -> ")
                    ),
                ));
            }
        }
        (chain.len() > 2).then(|| {
            (
                FindingKind::Chain,
                format!("a chain of {} redirects: {}", chain.len() - 1, chain.join(" -> ")),
            )
        })
    }

    /// Formats a line as `file:line`, or as `line N` if `seen_from` is in the same file.
    pub(super) fn describe_line(
        &self,
        (file, line): FileLine,
        seen_from: Option<FileLine>,
    ) -> String {
        if seen_from.is_some_and(|(from, _)| from == file) {
            format!("line {line}")
        } else {
            format!("{}:{line}", self.path_of(file))
        }
    }
}
