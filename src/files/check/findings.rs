//! What is wrong with files that load: loops, chains, and entries that never answer.

use std::collections::HashSet;

use serde::Serialize;

use super::{Checker, FileLine, Sample, SampleAnswer};
use crate::{
    files::{Problem, dialects::Lines, entry::ANY_HOST},
    link::Scheme,
    table::Scratch,
};

/// Where browsers give up.
const MAX_HOPS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Invalid,
    Skipped,
    Loop,
    Chain,
    Duplicate,
    Hidden,
    Unexpected,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: Option<usize>,
    pub severity: &'static str,
    pub kind: FindingKind,
    pub message: String,
}

impl Finding {
    fn new(file: String, line: Option<usize>, kind: FindingKind, message: String) -> Self {
        let severity =
            if matches!(kind, FindingKind::Invalid | FindingKind::Loop | FindingKind::Unexpected) {
                "error"
            } else {
                "warning"
            };
        Self { file, line, severity, kind, message }
    }

    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

/// The hosts that sources name, each with whether its subdomains are meant.
struct Hosts<'a>(HashSet<(&'a str, bool)>);

impl<'a> Hosts<'a> {
    fn of(probes: &'a [Sample]) -> Self {
        let host =
            |probe: &'a Sample| Some((Scheme::split_url(&probe.url)?.1, probe.includes_subdomains));
        Self(probes.iter().filter_map(host).collect())
    }

    fn contains(&self, authority: &str) -> bool {
        let host = authority.to_ascii_lowercase();
        let mut upwards =
            std::iter::successors(Some(host.as_str()), |it| Some(it.split_once('.')?.1));
        self.0.contains(&(&host, false)) || upwards.any(|it| self.0.contains(&(it, true)))
    }
}

impl Checker {
    /// In the order of files and lines.
    pub fn findings(&self) -> Vec<Finding> {
        let of_problem = |(file, problem): &(usize, Problem)| {
            (
                *file,
                problem.line,
                if problem.is_error() { FindingKind::Invalid } else { FindingKind::Skipped },
                problem.message.clone(),
            )
        };
        let mut found: Vec<_> = self.problems.iter().map(of_problem).collect();
        if self.loaded() {
            let hosts = Hosts::of(&self.probes);
            let mut scratch = Scratch::default();
            for probe in &self.probes {
                let (file, line) = probe.place;
                found.extend(
                    self.judge(probe, &hosts, &mut scratch)
                        .map(|(kind, message)| (file, Some(line as usize), kind, message)),
                );
            }
        }
        found.sort_by_key(|&(file, line, ..)| (file, line));
        found
            .into_iter()
            .map(|(file, line, kind, message)| {
                Finding::new(self.paths[file].display().to_string(), line, kind, message)
            })
            .chain(self.not_found_loop())
            .collect()
    }

    /// The not-found target redirects, and where that ends nothing answers.
    fn not_found_loop(&self) -> Option<Finding> {
        let target = self.table.policy.not_found_target.as_ref().filter(|_| self.loaded())?;
        let mut entry = None;
        let (mut way, mut scratch) = (vec![target.as_str().to_owned()], Scratch::default());
        while let Some(url) = way.last().filter(|url| url.starts_with('/') && way.len() <= MAX_HOPS)
        {
            match self.ask(url, &mut scratch) {
                SampleAnswer { location: Some(next), place, .. } => {
                    entry = entry.or(place);
                    way.push(next);
                }
                SampleAnswer { status: 404, .. } if way.len() > 1 => {
                    let message = format!(
                        "the not-found target {} is not found itself, so hopd answers 404 there",
                        way.join(" -> ")
                    );
                    let file = entry.map_or("--not-found-target".into(), |(file, _)| {
                        self.paths[file].display().to_string()
                    });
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

    /// Tests lines of `path status location`. A status of 200 or 404 expects no redirect.
    pub fn unexpected(&self, name: &str, expectations: &str) -> Vec<Finding> {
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
                        .place
                        .map(|place| format!(" ({})", self.name(place, None)))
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
        Lines::filled(expectations).filter_map(test).collect()
    }

    fn judge(
        &self,
        probe: &Sample,
        hosts: &Hosts,
        scratch: &mut Scratch,
    ) -> Option<(FindingKind, String)> {
        if probe.leads_to_itself {
            return Some((
                FindingKind::Loop,
                format!("{} redirects to itself, so this entry never answers it", probe.url),
            ));
        }
        let mut asked = [Some(&probe.url), probe.other_url.as_ref()]
            .into_iter()
            .flatten()
            .map(|url| (url, self.ask(url, scratch)));
        let (url, first) = asked.next()?;
        if first.place == Some(probe.place) {
            return self.follow(probe.place, url, first, hosts, scratch);
        }
        let second = asked.next();
        if let Some((url, answer)) =
            second.clone().filter(|(_, answer)| answer.place == Some(probe.place))
        {
            return self.follow(probe.place, url, answer, hosts, scratch);
        }
        let (winner, own) = (first.place?, probe.own_answer.as_ref()?);
        if second.is_some_and(|(_, answer)| answer.place != first.place) || *own == first.summary()
        {
            return None;
        }
        let (by, answer) = (self.name(winner, Some(probe.place)), first.summary());
        Some(
            match self
                .probe_at(winner)
                .is_some_and(|it| it.url == probe.url && it.other_url == probe.other_url)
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

    fn probe_at(&self, place: FileLine) -> Option<&Sample> {
        Some(&self.probes[self.probes.binary_search_by_key(&place, |probe| probe.place).ok()?])
    }

    /// Follows an entry's answer for as long as it stays on hosts that the files serve.
    fn follow(
        &self,
        start: FileLine,
        url: &str,
        mut answer: SampleAnswer,
        hosts: &Hosts,
        scratch: &mut Scratch,
    ) -> Option<(FindingKind, String)> {
        let mut way = vec![url.to_owned()];
        while let Some(location) = answer.location.take() {
            let target = location.split('#').next().unwrap_or_default();
            let next = match (
                Scheme::split_url(target),
                way.last().and_then(|at| Scheme::split_url(at)),
            ) {
                (Some((_, host, _)), _) if hosts.contains(host) => target.to_owned(),
                (None, Some((scheme, host, _))) if target.starts_with('/') && host != ANY_HOST => {
                    format!(
                        "{}://{host}{target}",
                        if scheme == Scheme::Http { "http" } else { "https" }
                    )
                }
                (None, None) if target.starts_with('/') => target.to_owned(),
                _ if way.len() == 1 => return None,
                _ => {
                    way.push(location);
                    break;
                }
            };
            let is_repeat = way.contains(&next);
            answer = self.ask(&next, scratch);
            way.push(next);
            if is_repeat {
                return Some((FindingKind::Loop, format!("a loop: {}", way.join(" -> "))));
            }
            if way.len() > MAX_HOPS {
                return Some((
                    FindingKind::Loop,
                    format!("no end within {MAX_HOPS} redirects: {} -> …", way[..4].join(" -> ")),
                ));
            }
            // The entry that moved a visitor to HTTPS has done its work.
            let is_upgrade = matches!(&way[..], [.., from, to]
                if from.strip_prefix("http://").is_some_and(|rest| to.strip_prefix("https://") == Some(rest)));
            if answer.passed_over_itself
                && !is_upgrade
                && answer.place.is_none_or(|place| place == start)
            {
                return Some((
                    FindingKind::Loop,
                    format!(
                        "{} would redirect to itself there, so hopd answers 404",
                        way.join(" -> ")
                    ),
                ));
            }
        }
        (way.len() > 2).then(|| {
            (
                FindingKind::Chain,
                format!("a chain of {} redirects: {}", way.len() - 1, way.join(" -> ")),
            )
        })
    }

    pub(super) fn name(&self, (file, line): FileLine, seen_from: Option<FileLine>) -> String {
        if seen_from.is_some_and(|(from, _)| from == file) {
            format!("line {line}")
        } else {
            format!("{}:{line}", self.paths[file].display())
        }
    }
}
