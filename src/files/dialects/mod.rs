//! The file dialects. Each turns text into links or patterns, and reports what it could not read.

mod apache;
mod bundle;
mod cloudflare_bulk;
mod cloudflare_pages;
mod delimited;
mod exports;
mod hosting;
mod json;
mod lines;
mod netlify;
mod nginx;
mod nginx_conf;
mod pairs;
mod rows;
mod rules;
pub mod spreadsheet;
mod toml;
mod wordpress;
mod words;

use std::{
    cmp::Ordering,
    collections::HashSet,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{Entry, Problem, Severity};
use crate::link::{Invalid, Matching, Status, fields, pattern::Subject, text::is_invisible};

pub use self::toml::toml_to_json;
pub use bundle::{Bundle, Part};
pub use delimited::NO_HEADER;
pub use json::LinkReader;
pub use lines::Lines;
pub use nginx_conf::includes_in;

/// Reading stops at this many errors: it is probably the wrong file, and listing more would not
/// help.
pub(super) const MAX_ERRORS: usize = 1000;
const MAX_WARNINGS: usize = 50_000;
const NOT_UTF8: &str = "this is not UTF-8 text: save the file as UTF-8 (\"CSV UTF-8\" in Excel)";
/// The message for a file with no links. It is a warning if something else is served, and an error
/// otherwise.
pub const NO_LINKS: &str = "holds no links";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    Toml,
    Netlify,
    CloudflarePages,
    CloudflareBulk,
    Nginx,
    NginxConf,
    Apache,
    Vercel,
    Firebase,
    Pairs,
}

/// The variable that an nginx map is applied to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum MapKey {
    #[default]
    Uri,
    RequestUri,
    HostUri,
}

impl Format {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|it| it.get_name().to_owned())
            .unwrap_or_default()
    }

    /// The format that a file's name implies. Only Apache's can be a directory.
    pub fn of(path: &Path) -> Option<Self> {
        if path.is_dir() {
            return Some(Self::Apache);
        }
        match path.file_name()?.to_str()? {
            "_redirects" => Some(Self::Netlify),
            "nginx.conf" => Some(Self::NginxConf),
            "vercel.json" => Some(Self::Vercel),
            "firebase.json" => Some(Self::Firebase),
            name if name.ends_with(".htaccess") => Some(Self::Apache),
            _ => clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok(),
        }
    }
}

/// The operator's settings for reading one file.
#[derive(Debug, Clone, Copy)]
pub struct ReadOptions {
    pub format: Format,
    /// The format was inferred from the file's name, and not given by the operator.
    pub is_format_inferred: bool,
    /// The status of entries that name none. `None` selects the dialect's own default.
    pub default_status: Option<Status>,
    pub map_key: MapKey,
    pub map_forwards_query: bool,
    pub max_entries: usize,
    pub max_bytes: usize,
    /// An import also takes the exports of other shorteners, and links that have no source.
    pub is_import: bool,
}

impl ReadOptions {
    pub const DEFAULT_MAX_ENTRIES: usize = 10_000_000;

    pub fn new(format: Format) -> Self {
        Self {
            format,
            is_format_inferred: false,
            default_status: None,
            map_key: MapKey::Uri,
            map_forwards_query: false,
            max_entries: Self::DEFAULT_MAX_ENTRIES,
            max_bytes: usize::MAX,
            is_import: false,
        }
    }

    /// What the file's patterns are compared with.
    pub fn subject(&self) -> Subject {
        match (self.format, self.map_key) {
            (Format::Nginx, MapKey::Uri) | (Format::Firebase, _) => Subject::Normalised,
            (Format::Nginx, MapKey::RequestUri) => Subject::PathAndQuery,
            (Format::Nginx, MapKey::HostUri) => Subject::HostAndNormalised,
            (Format::Apache, _) => Subject::NormalisedWithoutEncodedSlash,
            // Only an export of WordPress's Redirection has patterns in these formats.
            (Format::Csv | Format::Tsv, _) => Subject::PathAndQuery,
            _ => Subject::Path,
        }
    }

    /// How the file's links are compared, given the operator's setting.
    pub fn matching(&self, setting: Matching) -> Matching {
        if self.format == Format::Pairs { Matching::Exact } else { setting }
    }
}

/// Hands each entry of a file to `accept` with its line, and returns every problem found.
pub fn read(
    bytes: &[u8],
    options: ReadOptions,
    accept: &mut dyn FnMut(usize, Entry) -> Result<(), Invalid>,
) -> Vec<Problem> {
    let mut sink = Sink::new(options, accept);
    let bundle = || Bundle::from_bytes(bytes).unwrap_or_else(|| Bundle::of_one(bytes));
    _ = match options.format {
        Format::Apache => apache::read(&bundle(), &mut sink),
        Format::NginxConf => nginx_conf::read(&bundle(), &mut sink),
        _ => read_single(bytes, &mut sink),
    };
    if sink.entries == 0 && sink.errors == 0 {
        sink.problems.push(Problem { severity: Severity::Warning, ..Problem::of_file(NO_LINKS) });
    }
    sink.problems
}

fn read_single(bytes: &[u8], sink: &mut Sink) -> ControlFlow<()> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return sink
            .stop(Lines::new(&text).at(text.find(['\u{fffd}', '\0']).unwrap_or(0)), NOT_UTF8);
    }
    if !text.is_ascii() && text.contains(is_invisible) {
        sink.clean_sources = clean_sources(&text, sink.options);
    }
    read_text(&text, sink)
}

fn read_text(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    exports::read(text, sink).unwrap_or_else(|| match sink.options.format {
        Format::Csv | Format::Tsv => {
            wordpress::read(text, sink).unwrap_or_else(|| delimited::read(text, sink))
        }
        Format::Json => json::read_document(text, sink),
        Format::Jsonl => json::read_lines(text, sink),
        Format::Toml => toml::read(text, sink),
        Format::Netlify => netlify::read(text, sink),
        Format::CloudflarePages => cloudflare_pages::read(text, sink),
        Format::CloudflareBulk => cloudflare_bulk::read(text, sink),
        Format::Nginx => nginx::read(text, sink),
        // These may have several parts, and are read as bundles.
        Format::Apache | Format::NginxConf => ControlFlow::Continue(()),
        Format::Vercel => hosting::vercel::read(text, sink),
        Format::Firebase => hosting::firebase::read(text, sink),
        Format::Pairs => pairs::read(text, sink),
    })
}

/// Collects, in lower case, the sources that are written with no invisible characters around them.
fn clean_sources(text: &str, options: ReadOptions) -> HashSet<String> {
    let mut sources = HashSet::new();
    let mut collect = |_, entry| {
        if let Entry::Link(record, fields::Supplied { is_trimmed: false, .. }) = entry {
            sources.insert(record.source.to_string().to_ascii_lowercase());
        }
        Ok(())
    };
    _ = read_text(text, &mut Sink::new(options, &mut collect));
    sources
}

/// Receives the entries and problems that a dialect reads. A method returns `Break` when the
/// dialect should stop reading.
struct Sink<'a> {
    options: ReadOptions,
    accept: &'a mut dyn FnMut(usize, Entry) -> Result<(), Invalid>,
    entries: usize,
    errors: usize,
    warnings: usize,
    problems: Vec<Problem>,
    /// The ignored columns and keys that have already been warned about.
    ignored: HashSet<String>,
    /// The sources written without invisible characters. If trimming another source would make it
    /// collide with one of these, it keeps its invisible characters.
    clean_sources: HashSet<String>,
    /// A domain entry has been read. Every JSON Lines export of hopd's has one.
    has_domain: bool,
    /// The file of a bundle that is being read.
    part: Option<PathBuf>,
    /// An error costs only that file, and not the whole bundle.
    contains_errors: bool,
}

impl<'a> Sink<'a> {
    fn new(
        options: ReadOptions,
        accept: &'a mut dyn FnMut(usize, Entry) -> Result<(), Invalid>,
    ) -> Self {
        Self {
            options,
            accept,
            entries: 0,
            errors: 0,
            warnings: 0,
            problems: Vec::new(),
            ignored: HashSet::new(),
            clean_sources: HashSet::new(),
            has_domain: false,
            part: None,
            contains_errors: false,
        }
    }

    fn entry(&mut self, line: usize, entry: Entry) -> ControlFlow<()> {
        self.count(line)?;
        self.accept(line, entry);
        ControlFlow::Continue(())
    }

    /// Passes on an entry for which [`count`](Self::count) has already been called.
    fn accept(&mut self, line: usize, entry: Entry) {
        if let Err(why) = (self.accept)(line, entry) {
            self.error(line, why);
        }
    }

    fn link(&mut self, line: usize, mut draft: fields::Draft) -> ControlFlow<()> {
        draft.default_status(self.options.default_status);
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
                    && self.clean_sources.contains(&record.source.to_string().to_ascii_lowercase())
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
                warnings.into_iter().for_each(|why| self.warn(line, why));
                self.entry(line, Entry::Link(record, supplied))
            }
            Err(faults) => {
                faults.into_iter().for_each(|why| self.error(line, why));
                self.count(line)
            }
        }
    }

    fn ignore(&mut self, line: usize, name: &str) {
        if self.ignored.len() < MAX_ERRORS && self.ignored.insert(name.to_owned()) {
            self.warn(line, Invalid::new(name, "is not a field, and is ignored"));
        }
    }

    /// Counts one entry, valid or not, and stops reading if there are too many entries or errors.
    fn count(&mut self, line: usize) -> ControlFlow<()> {
        self.check_errors(line)?;
        self.entries += 1;
        let max = self.options.max_entries;
        if self.entries <= max {
            return ControlFlow::Continue(());
        }
        self.stop(line, format!("more than {max} entries; --max-entries raises the limit"))
    }

    fn check_errors(&mut self, line: usize) -> ControlFlow<()> {
        match self.errors < MAX_ERRORS {
            true => ControlFlow::Continue(()),
            false => self.stop(line, format!("{MAX_ERRORS} errors so far; the rest was not read")),
        }
    }

    /// Attributes the problems that follow to this part.
    fn enter(&mut self, bundle: &Bundle, part: u32) {
        self.part = bundle.parts.get(part as usize).and_then(|it| bundle.path_of(it));
    }

    fn error(&mut self, line: usize, why: impl ToString) {
        if self.contains_errors {
            return self.report(line, Severity::Contained, why);
        }
        self.errors += 1;
        self.push(line, Severity::Error, why);
    }

    fn push(&mut self, line: usize, severity: Severity, why: impl ToString) {
        self.problems.push(Problem { part: self.part.clone(), ..Problem::at(line, severity, why) });
    }

    fn stop(&mut self, line: usize, why: impl ToString) -> ControlFlow<()> {
        self.contains_errors = false;
        self.error(line, why);
        ControlFlow::Break(())
    }

    fn warn(&mut self, line: usize, why: impl ToString) {
        self.report(line, Severity::Warning, why);
    }

    fn report(&mut self, line: usize, severity: Severity, why: impl ToString) {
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
