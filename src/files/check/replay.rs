//! Sends past requests to the files, for `hopd check --replay` and `--unused`.

use std::{
    borrow::Cow,
    cmp::Reverse,
    io::{self, Read},
};

use hashbrown::{HashMap, HashSet};

use super::{
    Checker, FileLine,
    findings::{Finding, FindingKind, MAX_HOPS},
    requests::{self, Logged, Unreadable},
};
use crate::{
    files::entry::ANY_HOST,
    link::{Scheme, Verdict, Visit, host},
    metrics::health::HealthCheck,
    table::{MatchSource, Scratch},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To find the GET and HEAD requests that end in 404.
    Losses { follows_redirects: bool },
    /// To find the entries that requests of any method have used.
    Use,
}

/// Its memory grows only with the files, and with the distinct URLs that are not found.
pub struct Replay<'a> {
    checker: &'a Checker,
    purpose: Purpose,
    /// The host of the requests that name none, if that is known.
    default_host: Option<&'a str>,
    hostless_requests: u64,
    scratch: Scratch,
    /// The URL that is being followed, and the one that it began as.
    url: String,
    first_url: String,
    pub requests: u64,
    failed: HashMap<String, Failed>,
    used: HashSet<(FileLine, &'a [u8])>,
    /// The entries that a log of hopd's says have answered. It may be from another version of the
    /// files, so they are known by name and not by line.
    used_names: HashSet<&'a [u8]>,
    names: HashSet<&'a [u8]>,
}

#[derive(Default)]
struct Failed {
    requests: u64,
    /// How many of them the log says got 404 at the time.
    failed_before: u64,
    /// `None` if it is not found itself.
    how: Option<String>,
}

impl<'a> Replay<'a> {
    /// Without a `host`, a request that names none is for the files' only host, provided that every
    /// entry names it.
    pub fn new(checker: &'a Checker, purpose: Purpose, host: Option<&'a str>) -> Self {
        let mut named = checker.hosts().map(|it| it.trim_start_matches('.'));
        let only = named.next().filter(|&first| named.all(|it| it == first));
        let has_hostless_entry = checker.samples.iter().any(|it| it.url.starts_with('/'));
        Self {
            checker,
            purpose,
            default_host: host.or(only.filter(|_| !has_hostless_entry)),
            hostless_requests: 0,
            scratch: Scratch::default(),
            url: String::new(),
            first_url: String::new(),
            requests: 0,
            failed: HashMap::new(),
            used: HashSet::new(),
            used_names: HashSet::new(),
            names: checker.names.iter().map(|(_, name)| &name[..]).collect(),
        }
    }

    /// Returns the reasons to doubt the result, such as lines that cannot be read.
    pub fn read(&mut self, name: &str, input: io::Result<impl Read>) -> Vec<Finding> {
        let before = self.requests;
        let outcome = input.and_then(|input| requests::read(input, |logged| self.replay(&logged)));
        let finding = |line, kind, message| Finding::new(name.to_owned(), line, kind, message);
        let mut findings = Vec::from_iter(match outcome {
            Err(error) => {
                Some(finding(None, FindingKind::Invalid, format!("cannot be read: {error}")))
            }
            Ok(_) if self.requests == before => Some(finding(
                None,
                FindingKind::Invalid,
                "holds no requests: give an access log, a sitemap, or a URL on each line".into(),
            )),
            Ok(Unreadable { count, first_line }) => (count > 0).then(|| {
                finding(
                    first_line,
                    FindingKind::Skipped,
                    format!("not a request or a URL; such lines: {count}"),
                )
            }),
        });
        if std::mem::take(&mut self.hostless_requests) > 0 && self.checker.hosts().next().is_some()
        {
            let why = "its requests name no host, so the entries that name one were not tried; give --host";
            findings.push(finding(None, FindingKind::Skipped, why.into()));
        }
        findings
    }

    fn replay(&mut self, logged: &Logged) {
        let Logged { method, scheme, host, path, query, status, source, .. } = logged;
        self.used_names.extend(self.names.get(source.as_bytes()));
        let is_for_use = self.purpose == Purpose::Use;
        let is_visit = (is_for_use || matches!(&**method, "" | "GET" | "HEAD"))
            && path.starts_with('/')
            && HealthCheck::at(path.as_bytes()).is_none();
        self.requests += u64::from(is_visit || is_for_use && !source.is_empty());
        if !is_visit {
            return;
        }
        self.first_url.clear();
        self.hostless_requests += u64::from(host.is_empty() && self.default_host.is_none());
        let host = if host.is_empty() { self.default_host.unwrap_or(ANY_HOST) } else { host };
        let start = if scheme == "http" { "http://" } else { "https://" };
        self.first_url.extend([start, host, path, if query.is_empty() { "" } else { "?" }, query]);
        self.url.clone_from(&self.first_url);
        if let Err(how) = self.follow()
            && !is_for_use
        {
            let failed =
                self.failed.entry_ref(&*without_tracking(shown(&self.first_url))).or_default();
            failed.requests += 1;
            failed.failed_before += u64::from(*status == 404);
            failed.how = how;
        }
    }

    /// Follows the redirects from `url` for as long as they stay on hosts that the files serve.
    fn follow(&mut self) -> Result<(), Option<String>> {
        let Checker { table, now, .. } = self.checker;
        let (scratch, url, used) = (&mut self.scratch, &mut self.url, &mut self.used);
        for hop in 0..MAX_HOPS {
            let Some((scheme, authority, local)) = Scheme::split_url(url) else { return Ok(()) };
            let visit =
                Visit { scheme, authority: authority.as_bytes(), ..Visit::anonymous(local, *now) };
            if table.static_file(visit.authority, visit.path, scratch).is_some() {
                return Ok(());
            }
            let Ok(found) = table.find(&visit, scratch, &mut ()) else { return Ok(()) };
            if let MatchSource::File(file, entry) = found.matched
                && self.purpose == Purpose::Use
            {
                used.insert((((file, entry.part), entry.line), entry.source));
            }
            let next = str::from_utf8(&scratch.location).unwrap_or_default();
            let is_served = |other: &str| {
                host::is_same(other.as_bytes(), visit.authority)
                    || self.checker.names_host_of(other)
            };
            match found.verdict {
                Verdict::NotFound | Verdict::Page(404) | Verdict::TooMuchWork => {
                    return Err((hop > 0)
                        .then(|| format!("is redirected to {}, which is not found", shown(url))));
                }
                _ if self.purpose == (Purpose::Losses { follows_redirects: false }) => {
                    return Ok(());
                }
                Verdict::Redirect(..) if next.starts_with('/') => {
                    url.replace_range(url.len() - local.len().., next)
                }
                Verdict::Redirect(..)
                    if Scheme::split_url(next).is_some_and(|it| is_served(it.1)) =>
                {
                    next.clone_into(url)
                }
                _ => return Ok(()),
            }
        }
        Err(Some("is redirected without end".into()))
    }

    /// The URLs that ended in 404, most frequent first. They are reported under `name`.
    pub fn not_found(self, name: &str) -> Vec<Finding> {
        let mut failed = Vec::from_iter(self.failed);
        failed.sort_unstable_by(|(a, a_failed), (b, b_failed)| {
            (Reverse(a_failed.requests), a).cmp(&(Reverse(b_failed.requests), b))
        });
        let finding = |(url, Failed { requests, failed_before, how }): (String, _)| {
            let before = if failed_before == requests { ", already 404 in the log" } else { "" };
            let message = format!(
                "{url} {} (requests: {requests}{before})",
                how.as_deref().unwrap_or("is not found")
            );
            Finding {
                url: Some(url),
                requests: Some(requests),
                ..Finding::new(name.to_owned(), None, FindingKind::NotFound, message)
            }
        };
        failed.into_iter().map(finding).collect()
    }

    /// The entries that answered no request. The checker must have kept its entries' names.
    pub fn unused(&self) -> Vec<Finding> {
        let is_unused = |(line, name): &&(FileLine, Vec<u8>)| {
            !self.used.contains(&(*line, &name[..])) && !self.used_names.contains(&name[..])
        };
        let finding = |&((file, line), ref name): &(FileLine, Vec<u8>)| {
            let message = format!("{} was not used", String::from_utf8_lossy(name));
            Finding::new(
                self.checker.path_of(file),
                Some(line as usize),
                FindingKind::Unused,
                message,
            )
        };
        self.checker.names.iter().filter(is_unused).map(finding).collect()
    }
}

/// Leaves out the host that stands for any host.
fn shown(url: &str) -> &str {
    Scheme::split_url(url).filter(|(_, host, _)| *host == ANY_HOST).map_or(url, |(.., local)| local)
}

/// Drops the parameters that only track visitors, so that the requests for one page count together.
fn without_tracking(url: &str) -> Cow<'_, str> {
    let Some((base, query)) = url.split_once('?') else { return url.into() };
    let is_tracking = |piece: &str| {
        ["utm_", "fbclid=", "gclid=", "msclkid="].iter().any(|it| piece.starts_with(it))
    };
    match Vec::from_iter(query.split('&').filter(|it| !is_tracking(it))).join("&") {
        kept if kept.is_empty() => base.into(),
        kept => format!("{base}?{kept}").into(),
    }
}
