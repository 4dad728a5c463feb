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

/// A list of tags is plain text unless that would read back as other tags.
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
fn guard(text: String) -> String {
    if is_formula(&text) { format!("'{text}") } else { text }
}

pub(super) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}

/// Text that has apostrophes already counts too, so that [`unguard`] takes off only what was put on.
fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c == '\'' || c.is_whitespace());
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
