//! The CSV export, which leaves out each redirect's options and conditions.

use std::ops::ControlFlow;

use super::{Reader, Redirect};
use crate::{
    files::dialects::{Sink, rows::Rows},
    link::fields::{boolean, names},
};

/// Returns `None` if the text is not such an export.
pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    Rows::below_names(text, &["source", "target", "regex", "code"]).map(|it| read_rows(it, sink))
}

fn read_rows(mut rows: Rows, sink: &mut Sink) -> ControlFlow<()> {
    let (header, mut reader) = (rows.header(), Reader::default());
    while rows.advance() {
        if let Some(why) = rows.fault() {
            return sink.stop(rows.line, why);
        }
        let cell = |name| rows.cell(&header, name);
        let redirect = Redirect {
            source: cell("source"),
            target: cell("target"),
            title: cell("title"),
            action: cell("type"),
            code: cell("code"),
            has_condition: cell("target") == "/unknown",
            is_regex: boolean(cell("regex")) == Ok(true),
            ignores_case: true,
            forwards_query: true,
        };
        if !names::says_closed(cell("status")) {
            reader.read(rows.line, &redirect, sink)?;
        }
    }
    ControlFlow::Continue(())
}
