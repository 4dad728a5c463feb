//! Asking a host table questions outside a daemon, through the code that serves.

pub mod check;
pub mod compare;
pub mod explain;

use std::{cell::Cell, path::PathBuf, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    formats::{Entry, Options, Problem},
    link::{
        Matching, Moment, Note, Policy, Scheme, Verdict, Visit, Visitor,
        pattern::{ExpressionCache, Pattern, Subject},
    },
    table::{FileTable, Giver, HostTable, Scratch},
};

/// The host of a request that names none. Nobody can own it.
const ANY_HOST: &str = "hopd.invalid";
pub const NOT_SENT: &AsciiSet = &CONTROLS.add(b' ');

/// A file's position among the files, and a line in it.
pub type Place = (usize, u32);

/// An entry, by requests that it should answer.
#[derive(Debug)]
struct Probe {
    place: Place,
    url: String,
    /// For a pattern: a second request, with other text in its holes.
    other_url: Option<String>,
    /// What the entry itself would answer to `url`, where an earlier one might answer instead.
    own_answer: Option<String>,
    leads_to_itself: bool,
    includes_subdomains: bool,
}

/// Link files, loaded as `serve` would.
pub struct Survey {
    pub paths: Vec<PathBuf>,
    /// By file. With an error among them, there is nothing to ask.
    pub problems: Vec<(usize, Problem)>,
    table: HostTable,
    probes: Vec<Probe>,
    now: Moment,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Answer {
    status: u16,
    location: Option<String>,
    place: Option<Place>,
    /// An entry matched, and was passed over for leading to this very request.
    passed_over_itself: bool,
}

#[derive(Default)]
struct Watcher(Cell<bool>);

impl Visitor for Watcher {
    fn note(&self, note: Note) {
        self.0.update(|seen| seen || note == Note::LeadsToItself);
    }
}

fn visit<'a>(url: &'a str, now: Moment, visitor: &'a Watcher) -> Visit<'a> {
    let (scheme, authority, local) =
        Scheme::split_url(url).unwrap_or((Scheme::Https, ANY_HOST, url));
    let visit =
        Visit { scheme, authority: authority.as_bytes(), visitor, ..Visit::anonymous(local, now) };
    Visit { path: if visit.path.is_empty() { b"/" } else { visit.path }, ..visit }
}

impl Answer {
    fn new(
        verdict: Option<Verdict>,
        location: &[u8],
        place: Option<Place>,
        watcher: &Watcher,
    ) -> Self {
        let status = verdict.and_then(Verdict::as_click).map_or(404, |(status, _)| status);
        let location = (status < 400).then(|| String::from_utf8_lossy(location).into_owned());
        Self { status, location, place, passed_over_itself: watcher.0.get() }
    }

    fn summary(&self) -> String {
        self.location.as_ref().map_or_else(
            || self.status.to_string(),
            |location| format!("{} {location}", self.status),
        )
    }
}

impl Survey {
    pub fn new(
        files: Vec<(PathBuf, Options, std::io::Result<Vec<u8>>)>,
        matching: Matching,
        policy: Policy,
        now: Moment,
    ) -> Self {
        let table = HostTable { matching, policy, ..HostTable::default() };
        let mut survey =
            Self { paths: Vec::new(), problems: Vec::new(), table, probes: Vec::new(), now };
        for (index, (path, options, bytes)) in files.into_iter().enumerate() {
            let mut observe = |line, entry: &Entry| {
                survey.probes.extend(Probe::of((index, line as u32), entry, options.subject(), now))
            };
            let (table, problems) = match bytes {
                Ok(bytes) => FileTable::build_observed(&bytes, options, matching, &mut observe),
                Err(error) => (None, vec![Problem::of_file(format!("cannot be read: {error}"))]),
            };
            survey.table.files.extend(table.map(Arc::new));
            survey.problems.extend(problems.into_iter().map(|problem| (index, problem)));
            survey.paths.push(path);
        }
        survey.probes.sort_by_key(|probe| probe.place);
        survey
    }

    pub fn loaded(&self) -> bool {
        self.table.files.len() == self.paths.len()
    }

    pub fn entries(&self) -> usize {
        self.table.files.iter().map(|file| file.entries()).sum()
    }

    /// `url` is absolute, or a path on a host that no entry names.
    fn ask(&self, url: &str, scratch: &mut Scratch) -> Answer {
        let watcher = Watcher::default();
        let visit = visit(url, self.now, &watcher);
        let found = self.table.find(&visit, scratch, &mut ()).ok();
        let place = found.and_then(|found| match found.by {
            Giver::File(file, entry) => Some((file, entry.line)),
            _ => None,
        });
        let answer =
            Answer::new(found.map(|found| found.verdict), &scratch.location, place, &watcher);
        match &self.table.policy.not_found_target {
            Some(target) if answer.status == 404 && !visit.is_at(target.as_bytes()) => {
                Answer { status: 302, location: Some(target.as_str().into()), ..answer }
            }
            _ => answer,
        }
    }
}

impl Probe {
    fn of(place: Place, entry: &Entry, subject: Subject, now: Moment) -> Option<Self> {
        let (watcher, mut location) = (Watcher::default(), Vec::new());
        let (url, other_url, verdict) = match entry {
            Entry::Domain(_) => return None,
            Entry::Link(record) => {
                let url = utf8_percent_encode(&record.source.to_string(), NOT_SENT).to_string();
                let verdict =
                    record.snapshot().decide(&visit(&url, now, &watcher), b"", None, &mut location);
                (url, None, verdict)
            }
            Entry::Pattern(pattern) => {
                let [url, other_url] =
                    ["", "any-7"].map(|filler| example_url(pattern, subject, filler));
                let (visit, mut text) = (visit(&url, now, &watcher), Vec::new());
                subject.write(&visit, &mut text)?;
                let verdict =
                    pattern.decide(&visit, &text, &mut ExpressionCache::default(), &mut location);
                let other_url = Some(other_url).filter(|other| *other != url);
                (url, other_url, verdict)
            }
        };
        let own = Answer::new(verdict, &location, None, &watcher);
        let leads_to_itself = own.passed_over_itself && verdict.is_none();
        let own_answer = (place.0 > 0 || matches!(entry, Entry::Pattern(_))).then(|| own.summary());
        // An example that its own pattern turns down, as one with a condition does, shows nothing.
        (verdict.is_some() || leads_to_itself).then_some(Self {
            place,
            url,
            other_url,
            own_answer,
 leads_to_itself,
 includes_subdomains: matches!(entry, Entry::Pattern(Pattern { origin: Some(it), .. }) if it.includes_subdomains),
        })
    }
}

fn example_url(pattern: &Pattern, subject: Subject, filler: &str) -> String {
    const NOT_IN_DECODED: &AsciiSet = &NOT_SENT.add(b'%').add(b'?').add(b'#');
    let example = utf8_percent_encode(
        &pattern.example(filler),
        if subject.is_decoded() { NOT_IN_DECODED } else { NOT_SENT },
    )
    .to_string();
    match &pattern.origin {
        Some(origin) => format!(
            "{}://{}{example}",
            if origin.scheme == Some(Scheme::Http) { "http" } else { "https" },
            origin.host.as_str()
        ),
        None if subject == Subject::HostAndNormalised => format!("https://{example}"),
        None if example.starts_with('/') => example,
        None => format!("/{example}"),
    }
}
