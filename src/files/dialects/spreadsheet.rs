//! Writing CSV or TSV that is safe to open in a spreadsheet, whichever separator that expects.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use serde_json::{Map, Value};

use crate::link::fields::Field;

/// A file starts with this, or Excel does not take it for UTF-8. A program's input does not.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A spreadsheet that expects another separator does not see where a cell's quotes begin. It starts
/// a new cell after each of these.
const BREAKS: [char; 4] = [';', '\t', '\n', '\r'];

/// Whether a file looks like Excel's plain CSV from the Americas or Western Europe. Damaged UTF-8 still has
/// whole characters, and other scripts have long runs of bytes that are not ASCII.
pub(super) fn is_windows_1252(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_err()
        && encoding_rs::Encoding::for_bom(bytes).is_none()
        && bytes.utf8_chunks().all(|it| it.valid().is_ascii())
        && bytes.split(u8::is_ascii).all(|run| run.len() < 4)
}

/// Writes all of hopd's CSV. No cell can be run as a formula.
pub struct Writer<W> {
    out: W,
    delimiter: u8,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, delimiter: u8) -> Self {
        Self { out, delimiter }
    }

    /// The csv crate quotes a cell only for the file's own delimiter. This does so for any.
    pub fn write(&mut self, row: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        for (index, cell) in row.into_iter().enumerate() {
            if index > 0 {
                self.out.write_all(&[self.delimiter])?;
            }
            let cell = guard(cell.as_ref());
            if cell.contains(BREAKS) || cell.contains([',', '"']) {
                write!(self.out, "\"{}\"", cell.replace('"', "\"\""))?;
            } else {
                self.out.write_all(cell.as_bytes())?;
            }
        }
        self.out.write_all(b"\n")
    }

    /// Writes a link, with a cell for every field.
    pub fn write_link(&mut self, link: &Map<String, Value>) -> io::Result<()> {
        let cell = |field: Field| link.get(field.name()).map(text).unwrap_or_default();
        self.write(Field::all().map(cell))
    }

    pub fn into_inner(self) -> W {
        self.out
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

/// An apostrophe keeps a spreadsheet from running text as a formula. One is put wherever a cell could
/// begin with a formula.
fn guard(text: &str) -> String {
    let mut guarded = String::with_capacity(text.len());
    for (index, piece) in text.split_inclusive(BREAKS).enumerate() {
        if is_formula(if index == 0 { text } else { piece }) {
            guarded.push('\'');
        }
        guarded.push_str(piece);
    }
    guarded
}

/// Undoes [`guard`].
pub(super) fn unguard(cell: &str) -> Cow<'_, str> {
    fn bare(text: &str) -> &str {
        text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
    }
    let cell = bare(cell);
    if !cell.contains('\'') {
        return cell.into();
    }
    let mut pieces = cell.split_inclusive(BREAKS);
    pieces.next().into_iter().chain(pieces.map(bare)).collect()
}

/// Leading apostrophes are skipped, so that text such as `'=x` is guarded too and [`unguard`]
/// removes only an apostrophe that [`guard`] added. A spreadsheet may skip quotes.
fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c == '\'' || c == '"' || c.is_whitespace());
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_separator_starts_a_formula_and_every_cell_is_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let letters =
                (0..random.usize(..8)).map(|_| random.choice(*b"a=-;,\t\n\r'\" ").unwrap());
            let text = String::from_utf8(letters.collect()).unwrap();
            let mut rows = Writer::new(Vec::new(), b',');
            rows.write(["x", &text, "y"]).unwrap();
            let file = rows.into_inner();
            for delimiter in *b",;\t" {
                let mut reader = csv::ReaderBuilder::new();
                reader.has_headers(false).flexible(true).delimiter(delimiter);
                for row in reader.from_reader(&file[..]).records().map(Result::unwrap) {
                    assert!(row.iter().all(|it| !it.trim().starts_with(['=', '-'])), "{text:?}");
                    assert!(delimiter != b',' || unguard(&row[1]) == text, "{text:?}");
                }
            }
        }
    }
}
