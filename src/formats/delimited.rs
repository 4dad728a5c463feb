//! CSV and TSV, as people and spreadsheets save them.

use std::ops::ControlFlow;

use super::{
    Format, Lines, Sink,
    fields::{Draft, Field},
    rows::Rows,
};
use crate::link::{Invalid, Target};

const NO_HEADER: &str = "no header found: name the columns source and target in the first row, \
                         or start with a link and give just these two columns";

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Field(Field),
    Ignored,
    /// Spreadsheets pad rows with these, and they must stay empty.
    Unnamed,
}

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let delimiters = if sink.options.format == Format::Tsv { b"\t,;|" } else { b",;\t|" };
    let candidates = || delimiters.iter().map(|&delimiter| Rows::new(text, delimiter));
    let (mut rows, columns) = if let Some((rows, links_above)) =
        candidates().find_map(Rows::at_header)
    {
        links_above.into_iter().for_each(|line| sink.error(line, "a link stands above the header"));
        let columns = columns(&rows, sink)?;
        (rows, columns)
    } else if let Some(rows) = candidates().find_map(Rows::if_pairs) {
        (rows, [Field::Source, Field::Target].map(Column::Field).to_vec())
    } else {
        let first = Lines::filled(text).find(|(_, line)| !line.starts_with('#'));
        return first.map_or(ControlFlow::Break(()), |(line, _)| sink.stop(line, NO_HEADER));
    };
    rows.starts_with_prose = !matches!(columns[0], Column::Field(Field::Source | Field::Target));
    while rows.advance() {
        sink.link(rows.line, draft(&rows, &columns))?;
    }
    ControlFlow::Continue(())
}

fn columns(header: &Rows, sink: &mut Sink) -> ControlFlow<(), Vec<Column>> {
    let mut columns = Vec::new();
    for name in header.cells() {
        let column = match Field::named(name) {
            _ if name.is_empty() => Column::Unnamed,
            Ok(Some(field)) if columns.contains(&Column::Field(field)) => {
                sink.stop(header.line, format!("two columns give the {}", field.name()))?;
                Column::Ignored
            }
            Ok(field) => field.map_or(Column::Ignored, Column::Field),
            Err(why) => {
                sink.error(header.line, format!("column {why}"));
                Column::Ignored
            }
        };
        columns.push(column);
    }
    ControlFlow::Continue(columns)
}

fn draft(row: &Rows, columns: &[Column]) -> Draft {
    let mut draft = Draft::default();
    if row.cells().any(|cell| cell.starts_with("$argon2") && !cell.contains(',')) {
        draft.fault(Invalid("a password_hash holds commas, so it needs quotes".into()));
        return draft;
    }
    if row.has_open_quote() {
        draft.fault(Invalid("a quote is opened and not closed at the end of its cell".into()));
    }
    for (index, cell) in row.cells().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        match columns.get(index).unwrap_or(&Column::Unnamed) {
            Column::Field(field) => draft.set(*field, cell),
            Column::Ignored => {}

            Column::Unnamed => draft.fault(Invalid::new(
                cell,
                format_args!(
                    "is in column {}, which has no header: name the column, \
                     or quote a value that holds {:?}",
                    index + 1,
                    char::from(row.delimiter)
                ),
            )),
        }
    }
    draft
}

impl Rows<'_> {
    fn holds_target(&self) -> bool {
        self.cells().skip(1).any(|cell| Target::parse(cell).is_ok() && !cell.contains(": "))
    }

    /// Moves to the header. Also gives the lines above it that look like links, not like a title.
    fn at_header(mut self) -> Option<(Self, Vec<usize>)> {
        let mut links_above = Vec::new();
        for _ in 0..=Self::HEADER_SEARCH {
            self.advance().then_some(())?;
            let names = |field| self.cells().any(|cell| Field::named(cell) == Ok(Some(field)));
            if names(Field::Source) && names(Field::Target) {
                return Some((self, links_above));
            }
            links_above.extend(self.holds_target().then_some(self.line));
        }
        None
    }

    /// Starts again from the top, if the first row could be a source and a target.
    fn if_pairs(mut self) -> Option<Self> {
        let is_target = |cell: &str| cell.contains(['/', '.']) || Target::parse(cell).is_ok();
        let is_pair = self.advance() && self.cells().nth(1).is_some_and(is_target);
        // Among several separators, as in `a;/x,y.z`, the first one is the delimiter.
        let is_first = self.raw.starts_with('"') || !self.cells().next()?.contains([';', '\t']);
        (is_pair && is_first).then(|| Self::new(self.text, self.delimiter))
    }
}
