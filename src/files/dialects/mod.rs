//! The file dialects. Each turns text into links or patterns, and reports what it could not read.

mod apache;
mod bundle;
mod cloudflare_bulk;
mod cloudflare_pages;
mod date_order;
mod delimited;
mod exports;
mod hosting;
mod json;
mod lines;
mod listening;
mod names;
mod netlify;
mod nginx;
mod nginx_conf;
mod pairs;
mod refusal;
mod rows;
mod rules;
mod sink;
pub mod spreadsheet;
mod toml;
mod wordpress;
mod words;
mod workbook;

use std::{collections::HashSet, ops::ControlFlow, path::Path};

pub use apache::{Needs, is_of_server};
pub use bundle::{Bundle, Part};
pub use hosting::vercel::bulk_path_in;
pub use json::LinkReader;
pub use lines::Lines;
pub use nginx_conf::includes_in;
use serde::{Deserialize, Serialize};

use self::sink::Sink;
pub use self::toml::toml_to_json;
use super::{Entry, Problem};
use crate::{
    link::fields::{Cause, Remark},
    link::{Matching, Status, fields, pattern::Subject, text::is_invisible},
};

/// The characters that make a path a glob.
pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Reading stops at this many errors: it is probably the wrong file, and listing more would not
/// help.
pub(super) const MAX_ERRORS: usize = 1000;
const NOT_UTF8: &str = "this is not UTF-8 text: save the file as UTF-8 (\"CSV UTF-8\" in Excel)";
const NOT_UTF8_BUT_WESTERN: &str = "this is not UTF-8, and is read as Windows-1252: \
    if its letters are not Western European, save it as \"CSV UTF-8\" or .xlsx";

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Csv,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    Toml,
    #[value(alias = "xlsm")]
    Xlsx,
    Netlify,
    #[value(name = "netlify.toml")]
    #[serde(rename = "netlify.toml")]
    NetlifyToml,
    CloudflarePages,
    CloudflareBulk,
    Nginx,
    NginxConf,
    Apache,
    ApacheConf,
    Vercel,
    Firebase,
    Pairs,
}

/// The variable that an nginx map is applied to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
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

    /// The format that a file's name implies, in any case. Only Apache's can be a directory.
    pub fn of(path: &Path) -> Option<Self> {
        if path.is_dir() {
            return Some(Self::Apache);
        }
        match path.file_name()?.to_str()?.to_ascii_lowercase().as_str() {
            "_redirects" => Some(Self::Netlify),
            "netlify.toml" => Some(Self::NetlifyToml),
            "nginx.conf" => Some(Self::NginxConf),
            "httpd.conf" | "apache2.conf" => Some(Self::ApacheConf),
            "vercel.json" => Some(Self::Vercel),
            "firebase.json" => Some(Self::Firebase),
            name if name.ends_with(".htaccess") => Some(Self::Apache),
            _ => clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok(),
        }
    }
}

/// The operator's settings for reading one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    /// `/healthz` and `/readyz` may be sources.
    pub frees_health_paths: bool,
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
            frees_health_paths: false,
        }
    }

    /// What the file's patterns are compared with.
    pub fn subject(&self) -> Subject {
        match (self.format, self.map_key) {
            (Format::Nginx, MapKey::Uri) | (Format::Firebase, _) => Subject::Normalised,
            (Format::Nginx, MapKey::RequestUri) => Subject::PathAndQuery,
            (Format::Nginx, MapKey::HostUri) => Subject::HostAndNormalised,
            (Format::Apache | Format::ApacheConf, _) => Subject::NormalisedWithoutEncodedSlash,
            // Only an export of WordPress's Redirection has patterns in these formats.
            (Format::Csv | Format::Tsv | Format::Xlsx | Format::Json, _) => {
                Subject::ReadablePathAndQuery
            }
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
    accept: &mut dyn FnMut(usize, Entry) -> Result<(), Remark>,
) -> Vec<Problem> {
    let mut sink = Sink::new(options, accept);
    let bundle = || Bundle::from_bytes(bytes).unwrap_or_else(|| Bundle::of_one(bytes));
    _ = match options.format {
        Format::Apache | Format::ApacheConf => apache::read(&bundle(), &mut sink),
        Format::NginxConf => nginx_conf::read(&bundle(), &mut sink),
        Format::Vercel if Bundle::is_in(bytes) => {
            hosting::vercel::read_bundle(&bundle(), &mut sink)
        }
        Format::Xlsx => workbook::read(bytes, &mut sink),
        _ => read_single(bytes, &mut sink),
    };
    if sink.entries == sink.refusals && sink.errors == 0 {
        sink.warn_of_file(Cause::NoLinks);
    }
    sink.problems
}

fn read_single(bytes: &[u8], sink: &mut Sink) -> ControlFlow<()> {
    let is_sheet =
        matches!(sink.options.format, Format::Csv | Format::Tsv | Format::CloudflareBulk);
    let is_western = is_sheet && spreadsheet::is_windows_1252(bytes);
    if is_western {
        sink.warn_of_file(NOT_UTF8_BUT_WESTERN);
    }
    let encoding = if is_western { encoding_rs::WINDOWS_1252 } else { encoding_rs::UTF_8 };
    let (text, _, malformed) = encoding.decode(bytes);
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
    let from_wordpress = match sink.options.format {
        Format::Csv | Format::Tsv => wordpress::csv::read(text, sink),
        Format::Json => wordpress::json::read(text, sink),
        _ => None,
    };
    let recognised = from_wordpress.or_else(|| exports::read(text, sink));
    recognised.unwrap_or_else(|| match sink.options.format {
        Format::Csv | Format::Tsv | Format::Xlsx => delimited::read(text, sink),
        Format::Json => json::read_document(text, sink),
        Format::Jsonl => json::read_lines(text, sink),
        Format::Toml => toml::read(text, sink),
        Format::Netlify => netlify::read(text, sink),
        Format::NetlifyToml => netlify::toml::read(text, sink),
        Format::CloudflarePages => cloudflare_pages::read(text, sink),
        Format::CloudflareBulk => cloudflare_bulk::read(text, sink),
        Format::Nginx => nginx::read(text, sink),
        // These may have several parts, and are read as bundles.
        Format::Apache | Format::ApacheConf | Format::NginxConf => ControlFlow::Continue(()),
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
