//! CSV and TSV, as people and spreadsheets save them.

use std::ops::ControlFlow;

use super::{Format, Lines, Sink, date_order::DateOrders, rows::Rows, spreadsheet};
use crate::{
    link::fields::Cause,
    link::{
        DomainRecord, Host, Invalid, Status, Target,
        fields::{Draft, Field, HIDDEN_PASSWORD, names},
        text,
    },
};

#[derive(Clone, PartialEq)]
enum Column {
    Field(Field),
    /// The source's host, which the console's form asks for apart from the short name.
    Domain,
    Ignored,
    /// The name is not a field. The column is ignored, unless a cell says that its link is closed.
    Harmless(String),
    /// Like `Harmless`, but the name (such as `code`) may mean the status. A cell that holds a
    /// valid status sets it.
    Unknown(String),
    /// The third column of a file with no header.
    StatusOrEmpty,
    /// A column with no name. Spreadsheets pad rows with these, and their cells must be empty.
    Unnamed,
}

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let delimiters = if sink.options.format == Format::Tsv { b"\t,;|" } else { b",;\t|" };
    let candidates = || delimiters.iter().map(|&delimiter| Rows::new(text, delimiter));
    let header_with = |needed: &[Field]| candidates().find_map(|rows| rows.at_header(needed));
    let may_lack_sources =
        sink.options.is_import && candidates().find_map(Rows::if_pairs).is_none();
    let (mut rows, columns) = if let Some((rows, links_above)) =
        header_with(&[Field::Source, Field::Target])
            .or_else(|| header_with(&[Field::Target]).filter(|_| may_lack_sources))
    {
        for line in links_above {
            sink.error(line, "a link stands above the header");
        }
        let columns = columns(&rows, sink)?;
        (rows, columns)
    } else if let Some(rows) = candidates().find_map(Rows::if_pairs) {
        (
            rows,
            vec![Column::Field(Field::Source), Column::Field(Field::Target), Column::StatusOrEmpty],
        )
    } else {
        let first = Lines::non_blank(text).find(|(_, line)| !line.starts_with('#'));
        let exceeded =
            candidates().find_map(|mut rows| rows.advance().then(|| rows.exceeded_limit())?);
        let why =
            exceeded.map_or(Cause::NoHeader { may_lack_sources }, |it| Cause::Plain(it.into()));
        return first.map_or(ControlFlow::Break(()), |(line, _)| sink.stop(line, why));
    };
    rows.starts_with_prose = !matches!(columns[0], Column::Field(Field::Source | Field::Target));
    let mut dates = DateOrders::below(&rows);
    while rows.advance() {
        if let Some(why) = rows.exceeded_limit() {
            return sink.stop(rows.line, why);
        }
        sink.link(rows.line, draft(&rows, &columns, &mut dates, sink.options.is_import))?;
    }
    ControlFlow::Continue(())
}

/// Whether a comma-separated text has a row that names a source and a target.
pub(super) fn has_header(text: &str) -> bool {
    Rows::new(text, b',').at_header(&[Field::Source, Field::Target]).is_some()
}

fn columns(header: &Rows, sink: &mut Sink) -> ControlFlow<(), Vec<Column>> {
    let mut columns = Vec::new();
    let has_status = header.fields().contains(&Ok(Some(Field::Status)));
    for (name, field) in header.cells().zip(header.fields()) {
        let column = match field {
            _ if name.is_empty() => Column::Unnamed,
            Ok(Some(field)) if columns.contains(&Column::Field(field)) => {
                sink.stop(header.line, format!("two columns give the {}", field.name()))?;
                Column::Ignored
            }
            Ok(field) => field.map_or(Column::Ignored, Column::Field),
            Err(_) if name.eq_ignore_ascii_case("domain") => Column::Domain,
            Err(_) if names::may_be_status(name) && !has_status => Column::Unknown(name.to_owned()),
            Err(_) if names::is_harmless(name) => {
                sink.ignore(header.line, name);
                Column::Harmless(name.to_owned())
            }
            Err(why) => {
                sink.error(header.line, format!("column {why}"));
                Column::Ignored
            }
        };
        columns.push(column);
    }
    ControlFlow::Continue(columns)
}

fn draft(row: &Rows, columns: &[Column], dates: &mut DateOrders, is_import: bool) -> Draft {
    let (mut draft, mut domains) = (Draft::default(), Vec::new());
    if row.cells().any(|cell| cell.starts_with("$argon2") && !cell.contains(',')) {
        draft.add_error(Invalid("a password_hash holds commas, so it needs quotes".into()));
        return draft;
    }
    if row.has_open_quote() {
        draft.add_error(Invalid("a quote is opened and not closed at the end of its cell".into()));
    }
    for column in columns {
        if let Column::Field(field) = column {
            draft.supplied.fields.insert(*field);
        }
    }
    for (index, untrimmed) in row.untrimmed_cells().enumerate() {
        let cell = text::trim(untrimmed);
        if cell.is_empty() {
            continue;
        }
        match columns.get(index).unwrap_or(&Column::Unnamed) {
            Column::Field(Field::PasswordHash) if is_import && cell == HIDDEN_PASSWORD => {
                draft.supplied.hides_password = true
            }
            Column::Field(field) if field.is_time() => {
                draft.set(*field, &dates.settle(row, index, cell))
            }
            Column::Field(field) => draft.set(*field, &spreadsheet::unguard(untrimmed)),
            // In a file that is served, the default domain's links are those with no host.
            Column::Domain if cell == DomainRecord::DEFAULT && !is_import => {}
            Column::Domain => domains.push(cell),
            Column::Ignored => {}
            Column::Harmless(name) if names::says_closed(cell) => draft.set_unknown(name, cell),
            Column::Harmless(name) => draft.note_ignored(name),
            Column::Unknown(name) => draft.set_unknown(name, cell),
            Column::StatusOrEmpty if Status::parse(cell).is_ok() => draft.set(Field::Status, cell),
            Column::StatusOrEmpty | Column::Unnamed => draft.add_error(Invalid::new(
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
    for cell in domains {
        draft.put_on(domain(cell));
    }
    draft
}

/// A column of this name could also hold the likes of `Marketing`, where no link would ever be found.
fn domain(cell: &str) -> Result<Host, Invalid> {
    if cell.contains('.') || cell == DomainRecord::DEFAULT {
        return Host::parse(cell);
    }
    Err(Invalid::new(cell, "is not a domain's name: put _ before the column's name to ignore it"))
}

impl Rows<'_> {
    /// The field that each cell names, taking this row as the header.
    fn fields(&self) -> Vec<Result<Option<Field>, Invalid>> {
        let mut fields: Vec<_> = self.cells().map(Field::named).collect();
        for (at, label) in self.cells().enumerate() {
            let labelled = Field::labelled(label).filter(|it| !fields.contains(&Ok(Some(*it))));
            if labelled.is_some() {
                fields[at] = Ok(labelled);
            }
        }
        // A name such as `URL` can mean either end of a link, so it takes the one that no other
        // column has. It is the source in `URL,Redirect to`, and the target in
        // `Short link,Original URL`.
        for (missing, other) in [(Field::Source, Field::Target), (Field::Target, Field::Source)] {
            let is_free =
                |at: usize| (0..fields.len()).any(|it| it != at && fields[it] == Ok(Some(other)));
            if !fields.contains(&Ok(Some(missing)))
                && let Some(at) =
                    self.cells().position(names::is_source_or_target).filter(|&at| is_free(at))
            {
                fields[at] = Ok(Some(missing));
            }
        }
        fields
    }

    fn holds_target(&self) -> bool {
        self.cells().skip(1).any(|cell| Target::parse(cell).is_ok() && !cell.contains(": "))
    }

    /// Advances to the row that names the `needed` fields. Also returns the numbers of any lines above it that look like
    /// links rather than a title.
    fn at_header(mut self, needed: &[Field]) -> Option<(Self, Vec<usize>)> {
        let mut links_above = Vec::new();
        for _ in 0..=Self::HEADER_SEARCH {
            (self.advance() && self.exceeded_limit().is_none()).then_some(())?;
            let fields = self.fields();
            if needed.iter().all(|&it| fields.contains(&Ok(Some(it)))) {
                return Some((self, links_above));
            }
            links_above.extend(self.holds_target().then_some(self.line));
        }
        None
    }

    /// Returns a cursor at the start of the file, if the first row could be a source and a target.
    fn if_pairs(mut self) -> Option<Self> {
        let is_target = |cell: &str| cell.contains(['/', '.']) || Target::parse(cell).is_ok();
        let is_pair = self.advance() && self.cells().nth(1).is_some_and(is_target);
        // If a row has several possible delimiters, as `a;/x,y.z` does, the first one counts.
        let is_first = self.raw.starts_with('"') || !self.cells().next()?.contains([';', '\t']);
        (is_pair && is_first).then(|| Self::new(self.text, self.delimiter))
    }
}
