//! A source and a target on each line. The source is a literal path, matched exactly.

use std::ops::ControlFlow;

use super::{Lines, Sink};
use crate::link::{
    Invalid,
    fields::{Draft, Field},
    text::trim,
};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    for (line, pair) in Lines::non_blank(text).filter(|(_, pair)| !pair.starts_with('#')) {
        // The draft trims invisible characters itself, since it may have to keep those of a source.
        let cells: Vec<_> = if pair.contains('\t') {
            pair.split('\t').map(str::trim).filter(|cell| !trim(cell).is_empty()).collect()
        } else {
            pair.split_whitespace().collect()
        };
        let mut draft = Draft::default();
        let (cells, rest) = cells.split_at(cells.len().min(2));
        if rest.first().is_some_and(|more| !more.starts_with('#')) {
            draft.add_error(Invalid(
                "a line is a source and a target; put a tab between them if either has a space"
                    .into(),
            ));
        }
        if cells[0].contains(['?', '#']) {
            sink.warn(
                line,
                Invalid::new(
                    cells[0],
                    "is a literal path, so its ? or # matches only when percent-encoded",
                ),
            );
        }
        let literal = [("?", "%3F"), ("#", "%23"), ("/*", "/%2A"), ("/:", "/%3A")];
        draft.set(
            Field::Source,
            &literal.iter().fold(cells[0].to_owned(), |source, (special, plain)| {
                source.replace(special, plain)
            }),
        );
        draft.set(Field::Target, cells.get(1).unwrap_or(&""));
        sink.link(line, draft)?;
    }
    ControlFlow::Continue(())
}
