use std::io::{Read, Take};

use csv::StringRecord;

use super::Lines;
use crate::{
    files::limits::{MAX_CELLS, MAX_LINE_BYTES},
    link::text::trim,
};

/// A cursor over the rows of a CSV or TSV file, which skips blank rows and comments.
pub(super) struct Rows<'a> {
    pub text: &'a str,
    pub delimiter: u8,
    reader: csv::Reader<Take<&'a [u8]>>,
    lines: Lines<'a>,
    record: StringRecord,
    /// The current row as written, without its line ending.
    pub raw: &'a str,
    /// The current row's length in bytes, including its line ending.
    len: usize,
    pub line: usize,
    /// The first column is free text, so a row that starts with `# ` is not a comment.
    pub starts_with_prose: bool,
}

impl<'a> Rows<'a> {
    /// How many rows may come before the header.
    pub const HEADER_SEARCH: usize = 20;

    pub fn new(text: &'a str, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        let reader = builder.from_reader(text.as_bytes().take(0));
        let (lines, record) = (Lines::new(text), StringRecord::new());
        Self {
            text,
            delimiter,
            reader,
            lines,
            record,
            raw: "",
            len: 0,
            line: 0,
            starts_with_prose: false,
        }
    }

    /// A cursor at a wanted row among the first `within`, under the first delimiter that gives one.
    pub fn find(text: &'a str, within: usize, is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        b",;\t".iter().find_map(|&delimiter| {
            let mut rows = Self::new(text, delimiter);
            (0..within).any(|_| rows.advance() && is_wanted(&rows)).then_some(rows)
        })
    }

    /// Moves to the next row. Returns false at the end of the file.
    pub fn advance(&mut self) -> bool {
        loop {
            let start = self.reader.position().byte() as usize;
            // Quoted line breaks let a row span any number of lines, so limit how much the reader
            // may take. `exceeded_limit` reports a row that is cut off here.
            let line_ends =
                self.text.as_bytes()[start..].iter().take_while(|it| b"\r\n".contains(it)).count();
            self.reader.get_mut().set_limit((line_ends + MAX_LINE_BYTES + 1) as u64);
            // The text is valid UTF-8 and rows may differ in length, so reading fails only if that
            // limit splits a character.
            if !self.reader.read_record(&mut self.record).unwrap_or(true) {
                return false;
            }
            let end = self.reader.position().byte() as usize;
            self.raw = self.text
                [self.text.floor_char_boundary(start)..self.text.floor_char_boundary(end)]
                .trim_matches(['\r', '\n']);
            self.len = end - start - line_ends;
            if self.exceeded_limit().is_some() || !self.is_blank_or_comment() {
                self.line = self.lines.of(self.raw);
                return true;
            }
        }
    }

    /// An error message if this row exceeds a limit. The rows after such a row cannot be trusted.
    pub fn exceeded_limit(&self) -> Option<&'static str> {
        if self.len > MAX_LINE_BYTES {
            return Some("this row is longer than the limit of 4 MiB; is a quote left open?");
        }
        (self.record.len() > MAX_CELLS)
            .then_some("this row has more than the limit of 16,384 cells")
    }

    /// Why neither this row nor those after it can be trusted.
    pub fn fault(&self) -> Option<&'static str> {
        self.exceeded_limit()
            .or(self.has_open_quote().then_some("a quote is opened and not closed"))
    }

    /// This row's cells, to be kept as the names of the columns.
    pub fn header(&self) -> Vec<String> {
        self.cells().map(str::to_owned).collect()
    }

    /// The cell in the column of this name. Empty if there is none.
    pub fn cell(&self, header: &[String], name: &str) -> &str {
        let column = header.iter().position(|it| is_spelling_of(it, name));
        column.and_then(|at| self.cells().nth(at)).unwrap_or_default()
    }

    /// A cursor at the header, which is the first row that has all these names.
    pub fn below_names(text: &'a str, names: &[&str]) -> Option<Self> {
        Self::find(text, Self::HEADER_SEARCH, |rows| {
            names.iter().all(|name| rows.cells().any(|it| is_spelling_of(it, name)))
        })
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.untrimmed_cells().map(trim)
    }

    /// The cells without surrounding white space, but with any surrounding invisible characters.
    pub fn untrimmed_cells(&self) -> impl Iterator<Item = &str> {
        // The CSV reader treats a quote after a space as text, but whoever typed `a, "b"` meant it
        // as quoting.
        self.record.iter().map(|cell| {
            let quoted = cell
                .strip_prefix(' ')
                .and_then(|it| it.trim().strip_prefix('"')?.strip_suffix('"'));
            quoted.unwrap_or(cell).trim()
        })
    }

    fn is_blank_or_comment(&self) -> bool {
        let mut non_blank = self.cells().filter(|cell| !cell.is_empty());
        let Some(first) = non_blank.next() else { return true };
        // Excel takes a first line such as `sep=;` as the delimiter.
        let is_comment = (self.line == 0 && self.raw.starts_with("sep="))
            || (self.raw.starts_with("# ") && !self.starts_with_prose)
            || (first.starts_with('#') && non_blank.next().is_none());
        is_comment && !self.has_open_quote()
    }

    /// Whether an unclosed quote has run past the end of a line. The CSV reader silently extends
    /// such a cell over the following rows, up to the next quote or the end of the file.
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

/// `Status code` and `status_code` are spellings of `statusCode`.
fn is_spelling_of(cell: &str, name: &str) -> bool {
    let letters = cell.bytes().filter(|it| !b" _-".contains(it));
    letters.map(|it| it.to_ascii_lowercase()).eq(name.bytes().map(|it| it.to_ascii_lowercase()))
}
