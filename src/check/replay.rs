//! Sends past requests to the files, for `hopd check --replay` and `--unused`.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Read},
};

use hashbrown::{HashMap, HashSet};

use super::{
    BATCH, Checker,
    findings::{Finding, FindingKind},
    logs::{self, Logged, Unreadable},
    request::Request,
    uses::Uses,
};
use crate::{
    certificates::CHALLENGE_PREFIX,
    files::ANY_HOST,
    link::Scheme,
    metrics::health::HealthCheck,
    resolve::dry_run::{Answerer, Chain, DryRun, FileLine},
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
    checker: &'a Checker<'a>,
    purpose: Purpose,
    /// The host of the requests that name none, if that is known.
    default_host: Option<&'a str>,
    hostless_requests: u64,
    /// The requests that have been read and not yet sent.
    waiting: Vec<Past>,
    pub requests: u64,
    /// If this is set, it gets each distinct request.
    pub kept: Option<HashSet<Request>>,
    failed: HashMap<String, Failed>,
    /// For each entry, a status in the logs and its own other one: a URL, and the number of requests.
    other_statuses: BTreeMap<(FileLine, u16, u16), (String, u64)>,
    uses: Uses,
    /// The entries that a log of hopd's says have answered. It may be from another version of the
    /// files, so they are known by name and not by line.
    used_names: HashSet<&'a [u8]>,
    names: HashSet<&'a [u8]>,
}

struct Past {
    url: String,
    /// 0 if the log has none.
    status: u16,
    has_scheme: bool,
    /// It is a certificate authority's, which hopd or the old server answered by itself at the time.
    is_challenge: bool,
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
    pub fn new(checker: &'a Checker<'a>, purpose: Purpose, host: Option<&'a str>) -> Self {
        let mut named = checker.hosts().map(|it| it.trim_start_matches('.'));
        let only = named.next().filter(|&first| named.all(|it| it == first));
        let has_hostless_entry = checker.samples.iter().any(|it| it.url.starts_with('/'));
        Self {
            checker,
            purpose,
            default_host: host.or(only.filter(|_| !has_hostless_entry)),
            hostless_requests: 0,
            waiting: Vec::new(),
            requests: 0,
            kept: None,
            failed: HashMap::new(),
            other_statuses: BTreeMap::new(),
            uses: Uses::default(),
            used_names: HashSet::new(),
            names: checker.names.iter().map(|(_, name)| &name[..]).collect(),
        }
    }

    /// Returns the reasons to doubt the result, such as lines that cannot be read.
    pub fn read(&mut self, name: &str, input: io::Result<impl Read>) -> Vec<Finding> {
        let before = self.requests;
        let outcome = input.and_then(|input| logs::read(input, |logged| self.replay(&logged)));
        let outcome = outcome.and_then(|unreadable| self.send().map(|()| unreadable));
        let finding = |line, kind, message| Finding::new(name.to_owned(), line, kind, message);
        let invalid = |why| finding(None, FindingKind::Invalid, why);
        let mut findings = match outcome {
            Err(error) => vec![invalid(format!("cannot be read: {error}"))],
            Ok(_) if self.requests == before => vec![invalid(
                "holds no requests: give an access log, a sitemap, or a URL on each line".into(),
            )],
            Ok(Unreadable { count: 0, .. }) => Vec::new(),
            Ok(Unreadable { count, first_line, readable }) if count > readable => {
                let why = format!(
                    "most of its lines are not a request or a URL: {count} of {}",
                    count + readable
                );
                vec![finding(first_line, FindingKind::Invalid, why)]
            }
            Ok(Unreadable { count, first_line, .. }) => {
                let why = format!("not a request or a URL; such lines: {count}");
                vec![finding(first_line, FindingKind::Skipped, why)]
            }
        };
        if std::mem::take(&mut self.hostless_requests) > 0 && self.checker.hosts().next().is_some()
        {
            let why = "its requests name no host, so the entries that name one were not tried; give --host";
            findings.push(finding(None, FindingKind::Skipped, why.into()));
        }
        findings
    }

    fn replay(&mut self, logged: &Logged) -> io::Result<()> {
        let Logged { method, scheme, host, path, query, status, source, .. } = logged;
        self.used_names.extend(self.names.get(source.as_bytes()));
        let is_for_use = self.purpose == Purpose::Use;
        let is_visit = (is_for_use || matches!(&**method, "" | "GET" | "HEAD"))
            && path.starts_with('/')
            && (HealthCheck::at(path.as_bytes()).is_none()
                || self.checker.run.borrow().table.frees_health_paths);
        self.requests += u64::from(is_visit || is_for_use && !source.is_empty());
        if !is_visit {
            return Ok(());
        }
        self.hostless_requests += u64::from(host.is_empty() && self.default_host.is_none());
        let host = if host.is_empty() { self.default_host.unwrap_or(ANY_HOST) } else { host };
        let start = if scheme == "http" { "http://" } else { "https://" };
        self.waiting.push(Past {
            url: [start, host, path, if query.is_empty() { "" } else { "?" }, query].concat(),
            status: *status,
            has_scheme: !scheme.is_empty(),
            is_challenge: path.as_bytes().starts_with(CHALLENGE_PREFIX),
        });
        if self.waiting.len() < BATCH { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> io::Result<()> {
        let follow = |run: &mut DryRun, past: &Past| {
            let first = run.ask(past.url.clone());
            // The redirect to HTTPS only leads to the request that counts.
            let is_final = self.purpose == (Purpose::Losses { follows_redirects: false })
                && first.by != Answerer::HttpsRedirect;
            // A page that is redirected now has been moved on purpose, so only these statuses are compared.
            let is_other = matches!(past.status, 301..=303 | 307 | 308 | 410)
                && first.status != Some(past.status)
                && (past.has_scheme
                    || run.ask(past.url.replacen("https", "http", 1)).status != Some(past.status));
            let chain = if is_final {
                Chain { hops: vec![first], is_endless: false }
            } else {
                run.follow(first)
            };
            Some((chain, is_other))
        };
        let chains = self.checker.try_each(&self.waiting, follow).map_err(io::Error::other)?;
        for (past, (chain, has_other_status)) in
            std::mem::take(&mut self.waiting).into_iter().zip(chains)
        {
            match self.purpose {
                Purpose::Use => self.note_uses(&past, chain),
                Purpose::Losses { .. } if past.is_challenge => {}
                Purpose::Losses { follows_redirects } => {
                    self.note_loss(&past, &chain, follows_redirects);
                    let first = &chain.hops[0];
                    if let Some((line, status)) = first
                        .file_line()
                        .zip(first.status)
                        .filter(|_| has_other_status && !first.is_not_found)
                    {
                        let known = self.other_statuses.entry((line, past.status, status));
                        known.or_insert_with(|| (shown(&past.url).into(), 0)).1 += 1;
                    }
                    self.kept.iter_mut().for_each(|it| _ = it.insert(past.url.clone().into()));
                }
            }
        }
        Ok(())
    }

    fn note_uses(&mut self, past: &Past, chain: Chain) {
        for hop in chain.hops {
            if let Some(((file, _), _)) = hop.file_line().filter(|_| !past.is_challenge) {
                self.uses.note_steps(&hop, file);
            }
            if let Answerer::File(_, name) = &hop.by
                && (!past.is_challenge || memchr::memmem::find(name, b"acme-challenge").is_some())
            {
                self.uses.note_answerer(hop.by);
            }
            if hop.is_not_found {
                break;
            }
        }
    }

    fn note_loss(&mut self, past: &Past, chain: &Chain, follows_redirects: bool) {
        let mut hops =
            chain.hops.iter().skip_while(|it| it.by == Answerer::HttpsRedirect).enumerate();
        let how = match hops.find(|it| it.1.is_not_found) {
            Some((0, _)) => None,
            _ if !follows_redirects => return,
            Some((_, hop)) => {
                Some(format!("is redirected to {}, which is not found", shown(&hop.url)))
            }
            None if chain.is_endless => Some("is redirected without end".into()),
            None => return,
        };
        let failed = self.failed.entry_ref(&*without_tracking(shown(&past.url))).or_default();
        failed.requests += 1;
        failed.failed_before += u64::from(past.status == 404);
        failed.how = how;
    }

    /// The entries whose status is not the one that the logs show.
    pub fn other_statuses(&self) -> impl Iterator<Item = Finding> {
        self.other_statuses.iter().map(|(&(line, logged, own), (url, requests))| {
            let message =
                format!("{url} answers {own}, but {logged} in the log (requests: {requests})");
            let finding = self.checker.finding_at(line, FindingKind::Status, message);
            Finding { url: Some(url.clone()), requests: Some(*requests), ..finding }
        })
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
        let unused =
            self.uses.others(self.checker).filter(|it| !self.used_names.contains(&it.1[..]));
        unused.map(|it| self.checker.finding_of(it, FindingKind::Unused, "was not used")).collect()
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
