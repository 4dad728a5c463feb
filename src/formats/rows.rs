use csv::StringRecord;

use super::Lines;
use crate::link::text::trim;

/// A cursor over the rows that hold something.
pub(super) struct Rows<'a> {
    pub text: &'a str,
    pub delimiter: u8,
    reader: csv::Reader<&'a [u8]>,
    lines: Lines<'a>,
    record: StringRecord,
    pub raw: &'a str,
    pub line: usize,
    /// The first column is free text, where `# ` starts no comment.
    pub starts_with_prose: bool,
}

impl<'a> Rows<'a> {
    /// How many rows may stand above a header.
    pub const HEADER_SEARCH: usize = 20;

    pub fn new(text: &'a str, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        let reader = builder.from_reader(text.as_bytes());
        let (lines, record) = (Lines::new(text), StringRecord::new());
        Self { text, delimiter, reader, lines, record, raw: "", line: 0, starts_with_prose: false }
    }

    pub fn advance(&mut self) -> bool {
        loop {
            let start = self.reader.position().byte() as usize;
            // Flexible rows of valid text in memory cannot fail to be read.
            if !self.reader.read_record(&mut self.record).unwrap_or(false) {
                return false;
            }
            let end = self.reader.position().byte() as usize;
            self.raw = self.text.get(start..end).unwrap_or_default().trim_matches(['\r', '\n']);
            if !self.is_blank_or_comment() {
                self.line = self.lines.of(self.raw);
                return true;
            }
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.untrimmed_cells().map(trim)
    }

    /// With the invisible characters around them.
    pub fn untrimmed_cells(&self) -> impl Iterator<Item = &str> {
        // After a space the reader takes quotes as text, but whoever typed `a, "b"` did not.
        self.record.iter().map(|cell| {
            let quoted = cell
                .strip_prefix(' ')
                .and_then(|it| it.trim().strip_prefix('"')?.strip_suffix('"'));
            quoted.unwrap_or(cell).trim()
        })
    }

    fn is_blank_or_comment(&self) -> bool {
        let mut filled = self.cells().filter(|cell| !cell.is_empty());
        let Some(first) = filled.next() else { return true };
        // Excel takes a first line such as `sep=;` as the delimiter.
        let is_comment = (self.line == 0 && self.raw.starts_with("sep="))
            || (self.raw.starts_with("# ") && !self.starts_with_prose)
            || (first.starts_with('#') && filled.next().is_none());
        is_comment && !self.has_open_quote()
    }

    /// The reader runs an unclosed quote on to the next quote or the end of the file, rows and all.
    pub fn has_open_quote(&self) -> bool {
        let mut rest = self.raw;
        let delimiter = char::from(self.delimiter);
        if memchr::memchr2(b'\n', b'\r', rest.as_bytes()).is_none() {
            return false;
        }
        loop {
            // A doubled quote reads as two quoted runs in a row.
            while let Some(quoted) = rest.strip_prefix('"') {
                match quoted.split_once('"') {
                    Some((_, after)) if after.is_empty() || after.starts_with(['"', delimiter]) => {
                        rest = after
                    }
                    _ => return true,
                }
            }
            let Some((_, next_cell)) = rest.split_once(delimiter) else { return false };
            rest = next_cell;
        }
    }
}
