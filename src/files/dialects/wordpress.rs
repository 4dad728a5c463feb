//! The CSV export of WordPress's Redirection plugin. Its plain rows become links, and its regular
//! expressions become patterns.

use std::{ops::ControlFlow, sync::LazyLock};

use percent_encoding::utf8_percent_encode;
use regex::{Captures, Regex};

use super::{Sink, rows::Rows};
use crate::{
    files::{ENCODED_IN_REQUESTS, Entry},
    link::template::{Encoding, Piece, Template},
    link::{
        Invalid, Status,
        fields::{Draft, Field, Remark, boolean},
        pattern::{Expression, Matcher, Pattern},
    },
};

static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is a constant"));
const FIRST_COLUMNS: [&str; 4] = ["source", "target", "regex", "code"];

/// Returns `None` if the text is not such an export.
pub(super) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    let is_header =
        |rows: &Rows| rows.cells().take(4).map(str::to_ascii_lowercase).eq(FIRST_COLUMNS);
    Rows::find(text, 1, is_header).map(|rows| read_rows(rows, sink))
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
        let accept = |all: Vec<_>| all.into_iter().try_for_each(|it| (sink.accept)(rows.line, it));
        if let Err(why) = entries(&cell, sink.options.frees_health_paths).and_then(accept) {
            sink.warn(rows.line, format!("rule skipped: {why}"));
        }
    }
    ControlFlow::Continue(())
}

fn entries<'a>(
    cell: &dyn Fn(&str) -> &'a str,
    frees_health_paths: bool,
) -> Result<Vec<Entry>, Remark> {
    let (source, target) = (cell("source"), cell("target"));
    if !matches!(cell("type"), "" | "url" | "error") {
        return Err(Invalid::new(cell("type"), "is an action that is not a redirect").into());
    }
    if target == "/unknown" {
        return Err(Invalid::new(source, "has a condition, which the export leaves out").into());
    }
    let status = Status::parse(cell("code"))?;
    if boolean(cell("regex")) == Ok(true) {
        // Text before the match could not go before a target's host.
        let may_start_later = !source.starts_with('^') && !target.contains("://");
        let fronts = [""].into_iter().chain(may_start_later.then_some("/.*?"));
        return fronts.map(|it| Ok(Entry::Pattern(pattern(source, it, target, status)?))).collect();
    }
    let mut draft = Draft::default();
    draft.set(Field::Source, &source.replace("/*", "/%2A").replace("/:", "/%3A"));
    draft.set(Field::Target, target);
    draft.set(Field::Title, cell("title"));
    draft.default_status(Some(status));
    draft.reserved_source.take_if(|_| frees_health_paths);
    let supplied = draft.supplied;
    draft
        .finish()
        .map(|record| vec![Entry::Link(record, supplied)])
        .map_err(|mut errors| errors.swap_remove(0))
}

/// The plugin replaces only the part of the URL that matches, and keeps what is before and after it.
/// `front` is an expression for what is before.
fn pattern(source: &str, front: &str, target: &str, status: Status) -> Result<Pattern, Invalid> {
    let encoded = utf8_percent_encode(source, ENCODED_IN_REQUESTS).to_string();
    let own = Expression::new(&encoded, true)?;
    let last_group = own.groups() + 2;
    let placeholder = |text: &str| {
        let group = match text.chars().next() {
            Some('<') => Some(1),
            Some('>') => Some(last_group + 1),
            digit => digit.and_then(|it| it.to_digit(10)).map(|it| it as usize + 2),
        };
        Ok(group.map(|it| (Piece::capture(it), 1)))
    };
    let target = if status == Status::Gone {
        Template::default()
    } else {
        let whole = format!("{}{target}$>", if front.is_empty() { "" } else { "$<" });
        Template::target(&whole, ('$', Encoding::HEADER), Some(&own), placeholder)?
    };
    // Two groups come before the source's own, so its backreferences move up by two.
    let moved = |it: &Captures| {
        it[1].parse().map_or(it[0].into(), |group: u8| format!(r"\k<{}>", group + 2))
    };
    let encoded = ESCAPE.replace_all(&encoded, moved);
    let whole = Expression::new(&format!("^({front})({encoded})(.*)"), true)?;
    Ok(Pattern::new(source, Matcher::Expression(whole.into()), status, target))
}
