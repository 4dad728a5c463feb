//! The commands' output. Control characters in stored text are escaped before they reach a
//! terminal.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;
use serde_json::Value;

use crate::files::dialects::spreadsheet::BYTE_ORDER_MARK;

#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct Output {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `data` with `--json`, and `text` without it.
    pub fn summary(self, data: &impl Serialize, text: &str) -> anyhow::Result<()> {
        let line = if self.json { json(data)? } else { printable(text) };
        Ok(writeln!(io::stdout(), "{line}")?)
    }

    /// Prints a line that the JSON has no need of.
    pub fn note(self, text: &str) -> anyhow::Result<()> {
        if self.json { Ok(()) } else { self.summary(&(), text) }
    }

    /// Prints one record, with a field on each line.
    pub fn record(self, record: &impl Serialize) -> anyhow::Result<()> {
        match serde_json::to_value(record)? {
            Value::Object(fields) if !self.json => {
                let rows: Vec<_> =
                    fields.iter().map(|(name, value)| vec![name.clone(), cell(value)]).collect();
                table(&rows)
            }
            whole => self.summary(&whole, ""),
        }
    }

    pub fn list(
        self,
        columns: &'static [&'static str],
        records: &[impl Serialize],
    ) -> anyhow::Result<()> {
        let mut listing = self.listing(columns);
        listing.print(records.iter().map(|it| serde_json::json!(it)))?;
        listing.finish()
    }

    pub fn listing(self, columns: &'static [&'static str]) -> Listing {
        Listing { json: self.json, columns, printed: 0 }
    }
}

/// Many records, printed as they come: a table of some columns, or a JSON list.
pub(super) struct Listing {
    json: bool,
    columns: &'static [&'static str],
    printed: usize,
}

impl Listing {
    pub fn print(&mut self, records: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let mut out = io::BufWriter::new(io::stdout());
        let mut rows = Vec::new();
        for record in records {
            if self.json {
                write!(out, "{}\n{}", if self.printed == 0 { '[' } else { ',' }, json(&record)?)?;
            } else {
                if self.printed == 0 {
                    rows.push(self.columns.iter().map(|name| name.to_uppercase()).collect());
                }
                rows.push(self.columns.iter().map(|&name| cell(&record[name])).collect());
            }
            self.printed += 1;
        }
        out.flush()?;
        table(&rows)
    }

    pub fn finish(self) -> anyhow::Result<()> {
        if self.json {
            writeln!(io::stdout(), "{}", if self.printed == 0 { "[]" } else { "\n]" })?;
        }
        Ok(())
    }
}

pub(super) fn warn(text: impl ToString) {
    eprintln!("warning: {}", printable(&text.to_string()));
}

/// Prints an empty line and a table, or nothing if there are no rows.
pub(super) fn section(header: &[&str], mut rows: Vec<Vec<String>>) -> anyhow::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    rows.insert(0, header.iter().map(|name| name.to_ascii_uppercase()).collect());
    table(&rows)
}

fn table(rows: &[Vec<String>]) -> anyhow::Result<()> {
    const WIDEST: usize = 48;
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).map(|width| width.min(WIDEST)).collect();
    let mut out = io::BufWriter::new(io::stdout());
    for row in rows {
        let line: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", printable(line.trim_end()))?;
    }
    Ok(out.flush()?)
}

pub(super) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().map(cell).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

fn json(data: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(data).map(|text| printable(&text))
}

/// Escapes control characters and bidirectional formatting characters as `\uXXXX`, which is also
/// valid inside a JSON string.
pub(super) fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

/// Starts an empty file with a byte order mark, without which Excel does not take it for UTF-8. What a
/// shell's redirection writes to is a spreadsheet only if its name says so.
pub(super) fn start_spreadsheet(mut file: &File, is_stdout: bool) -> io::Result<()> {
    let is_named_so = |path: PathBuf| ["csv", "tsv"].iter().any(|it| has_extension(&path, it));
    let is_spreadsheet = !is_stdout || fs::read_link("/proc/self/fd/1").is_ok_and(is_named_so);
    if is_spreadsheet && file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
        file.write_all(BYTE_ORDER_MARK.as_bytes())?;
    }
    Ok(())
}
