//! Where a dialect puts the entries and the problems that it reads.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    ops::ControlFlow,
    path::PathBuf,
};

use super::{Bundle, MAX_ERRORS, ReadOptions};
use crate::{
    files::{Entry, Problem, Severity},
    link::fields::{Cause, Remark},
    link::{Invalid, Source, fields},
};

const MAX_WARNINGS: usize = 50_000;

/// Receives the entries and problems that a dialect reads. A method returns `Break` when the
/// dialect should stop reading.
pub(super) struct Sink<'a> {
    pub options: ReadOptions,
    pub accept: &'a mut dyn FnMut(usize, Entry) -> Result<(), Remark>,
    pub entries: usize,
    /// How many of the entries stand for rules that hopd cannot honour.
    pub refusals: usize,
    pub errors: usize,
    warnings: usize,
    pub problems: Vec<Problem>,
    /// The ignored columns and keys that have already been warned about.
    ignored: HashSet<String>,
    /// The sources written without invisible characters. If trimming another source would make it
    /// collide with one of these, it keeps its invisible characters.
    pub clean_sources: HashSet<String>,
    /// For each source that has been trimmed, how it was written. Another spelling is kept as it is.
    trimmed_sources: HashMap<String, Source>,
    /// A domain entry has been read. Every JSON Lines export of hopd's has one.
    pub has_domain: bool,
    /// The file of a bundle that is being read.
    pub part: Option<PathBuf>,
    /// An error costs only that file, and not the whole bundle.
    pub confines_errors: bool,
}

impl<'a> Sink<'a> {
    pub fn new(
        options: ReadOptions,
        accept: &'a mut dyn FnMut(usize, Entry) -> Result<(), Remark>,
    ) -> Self {
        Self {
            options,
            accept,
            entries: 0,
            refusals: 0,
            errors: 0,
            warnings: 0,
            problems: Vec::new(),
            ignored: HashSet::new(),
            clean_sources: HashSet::new(),
            trimmed_sources: HashMap::new(),
            has_domain: false,
            part: None,
            confines_errors: false,
        }
    }

    pub fn entry(&mut self, line: usize, entry: Entry) -> ControlFlow<()> {
        self.count(line)?;
        self.accept(line, entry);
        ControlFlow::Continue(())
    }

    /// Passes on an entry for which [`count`](Self::count) has already been called.
    pub fn accept(&mut self, line: usize, entry: Entry) {
        if let Err(why) = (self.accept)(line, entry) {
            self.error(line, why);
        }
    }

    /// Reports and counts an entry that is not valid.
    pub fn reject(&mut self, line: usize, why: impl Into<Remark>) -> ControlFlow<()> {
        self.error(line, why);
        self.count(line)
    }

    pub fn link(&mut self, line: usize, mut draft: fields::Draft) -> ControlFlow<()> {
        draft.default_status(self.options.default_status);
        draft.reserved_source.take_if(|_| self.options.frees_health_paths);
        draft.supplied.needs_alias = self.options.is_import
            && draft.supplied.producer == fields::Producer::Written
            && draft.lacks_source()
            && draft.leads_somewhere();
        if draft.supplied.needs_alias
            && !draft.supplied.fields.contains(fields::Field::Source)
            && let Some(name) = &draft.possible_source
        {
            let why = "may hold the link's source: name it source, or put _ before its name to have random aliases";
            return self.stop(line, Invalid::new(name, why));
        }
        draft.ignored.drain(..).for_each(|name| self.ignore(line, &name));
        let (supplied, warnings) = (draft.supplied, draft.warnings());
        let untrimmed = draft.untrimmed.take();
        match draft.finish() {
            Ok(mut record) => {
                if let Some(source) = untrimmed
                    && self.is_taken(&record.source, &source)
                {
                    self.warn(
                        line,
                        format!(
                            "only an invisible character tells this source from {}",
                            record.source
                        ),
                    );
                    record.source = source;
                }
                for why in warnings {
                    self.warn(line, why);
                }
                self.entry(line, Entry::Link(record, supplied))
            }
            Err(faults) => {
                for why in faults {
                    self.error(line, why);
                }
                self.count(line)
            }
        }
    }

    /// Whether a source that is written otherwise has the same trimmed form.
    fn is_taken(&mut self, trimmed: &Source, written: &Source) -> bool {
        let name = trimmed.to_string().to_ascii_lowercase();
        self.clean_sources.contains(&name)
            || self.trimmed_sources.entry(name).or_insert_with(|| written.clone()) != written
    }

    pub fn ignore(&mut self, line: usize, name: &str) {
        if self.ignored.len() < MAX_ERRORS && self.ignored.insert(name.to_owned()) {
            self.warn(line, Invalid::new(name, "is not a field, and is ignored"));
        }
    }

    /// Counts one entry, valid or not, and stops reading if there are too many entries or errors.
    pub fn count(&mut self, line: usize) -> ControlFlow<()> {
        self.check_errors(line)?;
        self.entries += 1;
        let max = self.options.max_entries;
        if self.entries <= max {
            return ControlFlow::Continue(());
        }
        self.stop(line, Cause::TooManyEntries(max))
    }

    pub fn check_errors(&mut self, line: usize) -> ControlFlow<()> {
        if self.errors < MAX_ERRORS {
            return ControlFlow::Continue(());
        }
        self.stop(line, format!("{MAX_ERRORS} errors so far; the rest was not read"))
    }

    /// Attributes the problems that follow to this part.
    pub fn enter(&mut self, bundle: &Bundle, part: u32) {
        self.part = bundle.parts.get(part as usize).and_then(|it| bundle.path_of(it));
    }

    pub fn error(&mut self, line: usize, why: impl Into<Remark>) {
        if self.confines_errors {
            return self.report(line, Severity::Contained, why);
        }
        self.errors += 1;
        self.push(line, Severity::Error, why);
    }

    fn push(&mut self, line: usize, severity: Severity, why: impl Into<Remark>) {
        self.problems.push(Problem { part: self.part.clone(), ..Problem::at(line, severity, why) });
    }

    pub fn stop(&mut self, line: usize, why: impl Into<Remark>) -> ControlFlow<()> {
        self.confines_errors = false;
        self.error(line, why);
        ControlFlow::Break(())
    }

    pub fn warn(&mut self, line: usize, why: impl Into<Remark>) {
        self.report(line, Severity::Warning, why);
    }

    pub fn warn_of_file(&mut self, why: impl Into<Remark>) {
        self.problems.push(Problem { severity: Severity::Warning, ..Problem::of_file(why) });
    }

    fn report(&mut self, line: usize, severity: Severity, why: impl Into<Remark>) {
        self.warnings += 1;
        match self.warnings.cmp(&MAX_WARNINGS) {
            Ordering::Less => self.push(line, severity, why),
            Ordering::Equal => {
                self.push(line, Severity::Warning, "too many warnings; the rest are not listed")
            }
            Ordering::Greater => {}
        }
    }
}
