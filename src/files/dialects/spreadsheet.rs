//! Writing links as CSV or TSV that is safe to open in a spreadsheet.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::link::fields::Field;

pub struct SpreadsheetWriter<W: Write>(csv::Writer<W>);

impl<W: Write> SpreadsheetWriter<W> {
    /// Writes the header, which has every field.
    pub fn new(out: W, delimiter: u8) -> io::Result<Self> {
        let mut rows = csv::WriterBuilder::new().delimiter(delimiter).from_writer(out);
        rows.write_record(Field::all().map(Field::name))?;
        Ok(Self(rows))
    }

    pub fn write(&mut self, link: &Map<String, Value>) -> io::Result<()> {
        let cell = |field: Field| guard(link.get(field.name()).map(text).unwrap_or_default());
        Ok(self.0.write_record(Field::all().map(cell))?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Formats a value as a cell. A list of tags is joined with commas, unless that would be read back
/// as different tags, in which case it is written as JSON.
fn text(value: &Value) -> String {
    let plain =
        |tag| Value::as_str(tag).filter(|it| !it.contains([',', '|', '[']) && it.trim() == *it);
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items)
            if let Some(tags) = items.iter().map(plain).collect::<Option<Vec<_>>>() =>
        {
            tags.join(", ")
        }
        other => other.to_string(),
    }
}

/// A leading apostrophe keeps a spreadsheet from running text as a formula.
pub fn guard(text: String) -> String {
    if is_formula(&text) { format!("'{text}") } else { text }
}

pub(super) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}

/// Leading apostrophes are skipped, so that text such as `'=x` is guarded too and [`unguard`]
/// removes only an apostrophe that [`guard`] added.
fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c == '\'' || c.is_whitespace());
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
