//! Finds faults in files that load successfully: loops, chains, and entries that never answer.

use serde::{Deserialize, Serialize};

use super::{
    Checker, Sample,
    request::{Reply, Request, is_declined_by_both},
};
use crate::{
    files::{Problem, Severity, dialects::Lines},
    resolve::dry_run::{Answerer, Chain, DryRun, FileLine, Hop, MAX_HOPS},
};

/// In the order that they are reported, which has the errors first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Invalid,
    Loop,
    Removed,
    Unexpected,
    Different,
    NotFound,
    Taken,
    Status,
    Skipped,
    Duplicate,
    Hidden,
    Unused,
    Unreached,
    Chain,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: Option<usize>,
    pub severity: &'static str,
    pub kind: FindingKind,
    pub message: String,
    /// For a finding of `--replay` or `--compare`: the URL, and how often the logs have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// For a finding of `--compare` or `--expect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
}

/// Each part is written as in an `--expect` file.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Difference {
    pub request: String,
    pub answer: String,
    pub expected: String,
}

impl Difference {
    pub(super) fn new(request: &Request, hop: &Hop, expected: String) -> Self {
        let answer = Reply::of(hop, request).map_or_else(|| hop.summary(), |it| it.to_string());
        Self { request: request.to_string(), answer, expected }
    }
}

impl Finding {
    pub fn new(file: String, line: Option<usize>, kind: FindingKind, message: String) -> Self {
        let severity = if kind <= FindingKind::NotFound { "error" } else { "warning" };
        Self { file, line, severity, kind, message, url: None, requests: None, difference: None }
    }

    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

impl Checker<'_> {
    /// Every finding. Those of one kind are ordered by file and line.
    pub fn findings(&self) -> anyhow::Result<Vec<Finding>> {
        let mut problems = Vec::from_iter(&self.problems);
        problems.sort_by_key(|(file, it)| (file, &it.part, it.line));
        let of_problem = |(file, problem): &(usize, Problem)| {
            let kind = if problem.severity == Severity::Warning {
                FindingKind::Skipped
            } else {
                FindingKind::Invalid
            };
            let path = problem.part.as_ref().unwrap_or(&self.paths[*file]);
            Finding::new(path.display().to_string(), problem.line, kind, problem.remark.to_string())
        };
        let mut findings = Vec::from_iter(problems.into_iter().map(of_problem));
        if self.loaded() {
            findings.extend(self.try_each(&self.samples, |run, sample| {
                let (kind, message) = self.check_sample(sample, run)?;
                Some(self.finding_at(sample.file_line, kind, message))
            })?);
            findings.extend(self.try_each(&[()], |run, ()| self.not_found_loop(run))?);
            findings.extend(self.taken_hosts()?);
        }
        Ok(findings)
    }

    pub(super) fn finding_at(&self, at: FileLine, kind: FindingKind, message: String) -> Finding {
        Finding::new(self.path_of(at.0), Some(at.1 as usize), kind, message)
    }

    /// Reports a not-found target that leads, through redirects, to a path that is not found
    /// itself.
    fn not_found_loop(&self, run: &mut DryRun) -> Option<Finding> {
        let target = run.table.policy.not_found_target.clone().map(String::from);
        let first = run.ask(target.filter(|it| it.starts_with('/'))?);
        let chain = run.follow(first);
        let [_, .., last] = &chain.hops[..] else { return None };
        (last.status == Some(404)).then_some(())?;
        let entry = chain.hops.iter().find_map(|it| it.file_line());
        let file = entry.map_or("--not-found-target".into(), |(file, _)| self.path_of(file));
        let message = format!(
            "the not-found target {} is not found itself, so hopd answers 404 there",
            chain.describe()
        );
        Some(Finding::new(file, entry.map(|(_, line)| line as usize), FindingKind::Loop, message))
    }

    /// Checks the answers against lines of `path status [location] [-X method] [-H name:value]…`, and returns the mismatches. A
    /// status of 200 is also met by a 404 or by an origin, since another server may have the page.
    pub fn check_expectations(
        &self,
        name: &str,
        expectations: &str,
    ) -> anyhow::Result<Vec<Finding>> {
        self.try_each(&Vec::from_iter(Lines::non_blank(expectations)), |run, &(line, text)| {
            let words =
                Vec::from_iter(text.split_whitespace().take_while(|it| !it.starts_with('#')));
            let finding = |kind, message| Finding::new(name.to_owned(), Some(line), kind, message);
            match words[..] {
                [] => None,
                [url, status, ref rest @ ..]
                    if let Ok(status) = status.parse()
                        && let (location, options) = rest.split_at(rest.len() % 2)
                        && let Some(request) = Request::with_option_words(url, options) =>
                {
                    let hop = request.ask(run);
                    let has_status = hop.status == Some(status)
                        || status == 200 && matches!(hop.status, None | Some(404))
                        || is_declined_by_both(&request, &hop, status);
                    let found = Reply::of(&hop, &request).map(|it| it.location);
                    let expected = location.first().map(|word| {
                        let unquoted = word.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                        request.comparable(unquoted.unwrap_or(word).as_bytes(), None)
                    });
                    if has_status && (expected.is_none() || expected == found) {
                        return None;
                    }
                    let by = self
                        .describe(&hop.by, None)
                        .map(|it| format!(" ({it})"))
                        .unwrap_or_default();
                    let (answer, location) = (hop.summary(), location.concat());
                    let message =
                        format!("{request} answers {answer}{by}, not {status} {location}");
                    let expected = Reply { status, location: expected.unwrap_or_default() };
                    let difference = Some(Difference::new(&request, &hop, expected.to_string()));
                    Some(Finding { difference, ..finding(FindingKind::Unexpected, message) })
                }
                _ => Some(finding(
                    FindingKind::Invalid,
                    "a line is a path, a status and perhaps a location".into(),
                )),
            }
        })
    }

    /// Reports whether the sample's entry loops, starts a chain, or is overridden by something else.
    fn check_sample(&self, sample: &Sample, run: &mut DryRun) -> Option<(FindingKind, String)> {
        let Sample { url, file_line, .. } = sample;
        if sample.leads_to_itself {
            let why = format!("{url} redirects to itself, so this entry never answers it");
            return Some((FindingKind::Loop, why));
        }
        let (first, own_line) = (run.ask(url.clone()), Some(*file_line));
        if first.status == Some(414) && first.by == Answerer::Nothing {
            return Some((
                FindingKind::Invalid,
                format!("{url} takes more than the work limit, so it answers 414"),
            ));
        }
        if first.file_line() == own_line {
            if first.skipped_self_redirect && first.status == Some(404) {
                return Some((
                    FindingKind::Loop,
                    format!("{url} redirects to itself, so it answers 404"),
                ));
            }
            return check_chain(*file_line, &run.follow(first));
        }
        let second = sample.other_url.clone().map(|url| run.ask(url));
        if let Some(second) = second.filter(|it| it.by != first.by) {
            return (second.file_line() == own_line)
                .then(|| check_chain(*file_line, &run.follow(second)))?;
        }
        // Files come before the database, so the entry has a condition that this request does not meet.
        let can_hide = !matches!(first.by, Answerer::HttpsRedirect | Answerer::Link(_));
        let by = self.describe(&first.by, own_line).filter(|_| can_hide)?;
        let Some(winner) = first.file_line() else {
            return Some((FindingKind::Hidden, format!("{url} is hidden by {by}")));
        };
        let answer = first.summary();
        let own = sample.own_answer.as_ref().filter(|it| **it != answer)?;
        let at = self.samples.binary_search_by_key(&winner, |it| it.file_line).ok();
        let is_twin = |it: &Sample| (&it.url, &it.other_url) == (url, &sample.other_url);
        Some(if at.is_some_and(|at| is_twin(&self.samples[at])) {
            (
                FindingKind::Duplicate,
                format!("{url} already has another answer on {by}: {answer}, not {own}"),
            )
        } else {
            (
                FindingKind::Hidden,
                format!("{url} is hidden by {by}, which answers {answer}, not {own}"),
            )
        })
    }

    /// `None` if nothing of hopd's has answered.
    fn describe(&self, answerer: &Answerer, seen_from: Option<FileLine>) -> Option<String> {
        Some(match answerer {
            Answerer::File(line, _) => self.describe_line(*line, seen_from),
            Answerer::Link(_) => "a link in the database".into(),
            Answerer::RootTarget => "the root target".into(),
            Answerer::Static => "a file in --static".into(),
            Answerer::HttpsRedirect => "--https-redirect".into(),
            Answerer::ReservedPath => "a path that hopd reserves".into(),
            Answerer::Origin | Answerer::Nothing => return None,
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

/// Reports a loop, or a chain of several redirects, that starts with the entry at `start`.
fn check_chain(start: FileLine, chain: &Chain) -> Option<(FindingKind, String)> {
    let hops = &chain.hops;
    for (at, pair) in hops.windows(2).enumerate() {
        let (from, to) = (&pair[0], &pair[1]);
        // An entry that upgrades HTTP to HTTPS is rightly skipped on the HTTPS request, so that is not a loop.
        let is_upgrade = from
            .url
            .strip_prefix("http://")
            .is_some_and(|rest| to.url.strip_prefix("https://") == Some(rest));
        if to.skipped_self_redirect && !is_upgrade && to.file_line().is_none_or(|it| it == start) {
            let urls = Vec::from_iter(hops[..at + 2].iter().map(|it| it.url.as_str())).join(" -> ");
            return Some((
                FindingKind::Loop,
                format!("{urls} would redirect to itself there, so hopd answers 404"),
            ));
        }
    }
    let redirects = hops.iter().filter(|it| it.location.is_some()).count();
    let (kind, what) = match redirects {
        _ if hops.len() > MAX_HOPS => {
            (FindingKind::Loop, format!("no end within {MAX_HOPS} redirects"))
        }
        _ if chain.is_endless => (FindingKind::Loop, "a loop".into()),
        2.. => (FindingKind::Chain, format!("a chain of {redirects} redirects")),
        _ => return None,
    };
    Some((kind, format!("{what}: {}", chain.describe())))
}
