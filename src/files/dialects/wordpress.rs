//! The CSV export of WordPress's Redirection plugin. Its plain rows become links, and its regular
//! expressions become patterns.

use std::ops::ControlFlow;

use super::{Sink, rows::Rows};
use crate::{
    files::Entry,
    link::{
        Invalid, Status,
        fields::{Draft, Field, boolean},
        pattern::{Escaping, Expression, Matcher, Pattern, Placeholder, Template},
    },
};

const FIRST_COLUMNS: [&str; 4] = ["source", "target", "regex", "code"];

/// Returns `None` if the text is not such an export.
pub(super) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    let is_header =
        |rows: &Rows| rows.cells().take(4).map(str::to_ascii_lowercase).eq(FIRST_COLUMNS);
    let at_header = |&delimiter| {
        let mut rows = Rows::new(text, delimiter);
        (rows.advance() && is_header(&rows)).then_some(rows)
    };
    b",;\t".iter().find_map(at_header).map(|rows| read_rows(rows, sink))
}

fn read_rows(mut rows: Rows, sink: &mut Sink) -> ControlFlow<()> {
    let header = Vec::from_iter(rows.cells().map(str::to_ascii_lowercase));
    while rows.advance() {
        if let Some(why) = rows
            .exceeded_limit()
            .or(rows.has_open_quote().then_some("a quote is opened and not closed"))
        {
            return sink.stop(rows.line, why);
        }
        let cell = |name: &str| {
            header
                .iter()
                .position(|it| it == name)
                .and_then(|at| rows.cells().nth(at))
                .unwrap_or_default()
        };
        if cell("status").eq_ignore_ascii_case("disabled") {
            continue;
        }
        sink.count(rows.line)?;
        // The plugin lets a source be given twice, and then uses the first.
        if let Err(why) = entry(&cell).and_then(|entry| (sink.accept)(rows.line, entry)) {
            sink.warn(rows.line, format!("rule skipped: {why}"));
        }
    }
    ControlFlow::Continue(())
}

fn entry<'a>(cell: &dyn Fn(&str) -> &'a str) -> Result<Entry, Invalid> {
    let (source, target) = (cell("source"), cell("target"));
    if !matches!(cell("type"), "" | "url" | "error") {
        return Err(Invalid::new(cell("type"), "is an action that is not a redirect"));
    }
    if target == "/unknown" {
        return Err(Invalid::new(source, "has a condition, which the export leaves out"));
    }
    let status = Status::parse(cell("code"))?;
    if boolean(cell("regex")) == Ok(true) {
        let target = match status {
            Status::Gone => Template::default(),
            Status::Redirect(_) => {
                Template::new(target, '$', Escaping::Least, |text| Ok(Placeholder::numbered(text)))?
            }
        };
        let matcher = Matcher::Expression(Expression::new(source, true)?.into());
        return Ok(Entry::Pattern(Pattern::new(source, matcher, status, target)));
    }
    let mut draft = Draft::default();
    draft.set(Field::Source, &source.replace("/*", "/%2A").replace("/:", "/%3A"));
    draft.set(Field::Target, target);
    draft.set(Field::Title, cell("title"));
    draft.default_status(Some(status));
    let supplied = draft.supplied;
    draft
        .finish()
        .map(|record| Entry::Link(record, supplied))
        .map_err(|mut errors| errors.swap_remove(0))
}
