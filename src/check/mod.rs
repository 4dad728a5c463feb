//! `hopd check`: loads link files, and sends them sample requests in a [dry run](DryRun).

pub mod against;
pub mod baseline;
pub mod compare;
pub mod findings;
mod generated;
pub mod logs;
pub mod old_server;
pub mod replay;
pub mod request;
mod taken;
mod uses;

use std::{cell::RefCell, path::PathBuf, sync::Arc};

use hashbrown::{HashMap, HashSet};
use tokio::runtime::Handle;

use crate::{
    files::{Cache, Entry, LinkFile, Open, Problem, Severity, unanswerable_rules},
    link::{ANY_WORD, Moment, Reach, Scheme, Verdict, fields::Cause, pattern::Subject},
    resolve::dry_run::{DryRun, FileLine, Reader},
    table::FileTable,
    visitor::Geo,
};

/// How many requests share their lookups in the database.
const BATCH: usize = 1000;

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

/// Link files, loaded as `serve` would. Its methods wait for the database, so they need a thread that may block.
pub struct Checker<'a> {
    pub paths: Vec<PathBuf>,
    /// Each problem with the index of its file. If any is an error, the table is incomplete and no
    /// sample requests are made.
    pub problems: Vec<(usize, Problem)>,
    files: Vec<Arc<FileTable>>,
    run: RefCell<DryRun>,
    database: Option<Reader<'a>>,
    samples: Vec<Sample>,
    /// For each file that has `hosts`, the one on which its entries for any host are tried.
    own_hosts: Vec<Option<String>>,
    /// For a file and one of its lists of `Redirect`s, the paths that they are for.
    redirect_paths: HashMap<(usize, usize), Vec<String>>,
    map_keys: HashSet<FileLine>,
    /// Each entry, by the name that logs give it. Empty unless that was asked for.
    names: Vec<(FileLine, Vec<u8>)>,
}

impl<'a> Checker<'a> {
    /// The files take the place of any that `run` has.
    pub fn new(
        files: Vec<LinkFile>,
        open: Open,
        mut run: DryRun,
        database: Option<Reader<'a>>,
        keeps_names: bool,
    ) -> Self {
        run.notes_uses = keeps_names;
        let mut checker = Self {
            paths: Vec::new(),
            problems: Vec::new(),
            files: Vec::new(),
            run: run.into(),
            database,
            samples: Vec::new(),
            own_hosts: Vec::new(),
            redirect_paths: HashMap::new(),
            map_keys: HashSet::new(),
            names: Vec::new(),
        };
        for file in files {
            checker.add(file, open, keeps_names);
        }
        if checker.loaded() && checker.entries() == 0 {
            let empty =
                checker.problems.iter_mut().filter(|(_, it)| it.remark.cause == Cause::NoLinks);
            empty.for_each(|(_, it)| it.severity = Severity::Error);
        }
        checker.run.get_mut().table.files = checker.files.clone().into();
        checker.names.dedup();
        checker.samples.sort_by_key(|sample| sample.file_line);
        checker
    }

    fn add(&mut self, file: LinkFile, open: Open, keeps_names: bool) {
        let (index, subject, now) =
            (self.paths.len(), file.options.subject(), self.run.get_mut().now);
        let hosts = &file.placement.hosts;
        let own_host = hosts.iter().find(|it| !it.starts_with('.')).cloned();
        let own_host = own_host.or(hosts.first().map(|it| format!("{ANY_WORD}{it}")));
        let mut has_working_rule = false;
        let (table, mut problems) =
            file.build(&file.read(open, &mut Cache::default()), &mut |line, entry| {
                let file_line = ((index, entry.part()), line as u32);
                match entry {
                    Entry::Rules(rules, _) => {
                        for key in rules.map_keys() {
                            let line = ((index, key.part), key.line);
                            self.map_keys.insert(line);
                            self.names
                                .extend(keeps_names.then(|| (line, key.name.as_bytes().into())));
                        }
                        return;
                    }
                    Entry::Rule(rule) => has_working_rule |= rule.works,
                    Entry::Pattern(pattern) if let Some(within) = &pattern.within => {
                        has_working_rule |= pattern.status.is_some();
                        let paths = self.redirect_paths.entry((index, within.list)).or_default();
                        paths.extend(["", ANY_WORD].map(|it| pattern.example(it)));
                    }
                    _ => has_working_rule = true,
                }
                self.names.extend(
                    keeps_names
                        .then(|| (file_line, entry.name(file.options.matching(file.matching)))),
                );
                let Some(mut sample) = Sample::of(file_line, entry, subject, now) else { return };
                for url in [&mut sample.url].into_iter().chain(&mut sample.other_url) {
                    if let Some(host) = own_host.as_ref().filter(|_| url.starts_with('/')) {
                        *url = format!("https://{host}{url}");
                    }
                }
                // The table takes the hosts in the keys of an nginx map as plain text.
                if let Some((_, host, _)) =
                    Scheme::split_url(&sample.url).filter(|_| subject == Subject::HostAndNormalised)
                {
                    self.run.get_mut().other_hosts.insert(host.to_ascii_lowercase().into());
                }
                self.samples.push(sample);
            });
        if table.as_ref().is_some_and(|it| it.rules().is_some()) && !has_working_rule {
            problems.retain(|it| it.remark.cause != Cause::NoLinks);
            problems.push(Problem::of_file("none of its rules can answer a request"));
        }
        self.files.extend(table.map(Arc::new));
        self.problems.extend(problems.into_iter().map(|problem| (index, problem)));
        self.paths.push(file.path);
        self.own_hosts.push(own_host);
    }

    /// Adds a warning for rules that test a geo level which `geo` has no data for.
    pub fn check_geo_rules(&mut self, geo: &Geo) {
        for (index, file) in self.files.iter().enumerate() {
            self.problems
                .extend(unanswerable_rules(file, Some(geo)).map(|problem| (index, problem)));
        }
    }

    /// Whether every file loaded without an error.
    pub fn loaded(&self) -> bool {
        self.files.len() == self.paths.len()
    }

    pub fn entries(&self) -> usize {
        self.files.iter().map(|file| file.entries()).sum()
    }

    fn path_of(&self, (file, part): (usize, u32)) -> String {
        let part = self.files.get(file).and_then(|it| it.parts.get(part as usize));
        part.unwrap_or(&self.paths[file]).display().to_string()
    }

    fn hosts(&self) -> impl Iterator<Item = &str> {
        self.files.iter().flat_map(|file| file.hosts())
    }

    /// What `attempt` finds for each item, in their order.
    fn try_each<T, R>(
        &self,
        items: &[T],
        mut attempt: impl FnMut(&mut DryRun, &T) -> Option<R>,
    ) -> anyhow::Result<Vec<R>> {
        let (mut run, mut found) = (self.run.borrow_mut(), Vec::new());
        for batch in items.chunks(BATCH) {
            run.start_afresh([]);
            let results =
                Handle::current().block_on(run.settle(self.database, batch, &mut attempt))?;
            found.extend(results.into_iter().flatten());
        }
        Ok(found)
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
        let summary = || match own.verdict {
            Some(Verdict::Redirect(status, ..)) => {
                format!("{} {}", status as u16, String::from_utf8_lossy(&own.location))
            }
            other => other.and_then(Verdict::as_click).map_or(404, |it| it.0).to_string(),
        };
        // Drop a sample that its own entry does not match, as happens when a pattern has a
        // condition, or that makes an unsafe target. Such a sample would prove nothing.
        let is_unsafe = matches!(entry, Entry::Pattern(it) if it.status.is_some())
            && own.verdict == Some(Verdict::NotFound);
        (own.verdict.is_some() && !is_unsafe || own.leads_to_itself).then(|| Self {
            file_line,
            other_url: other_url.filter(|other| *other != own.url),
            own_answer: (file_line.0.0 > 0 || is_pattern).then(summary),
            leads_to_itself: own.leads_to_itself,
            url: own.url.clone(),
        })
    }
}
