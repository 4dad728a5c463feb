//! TOML: one `[[link]]` table for each link.

use std::ops::ControlFlow;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::{Lines, Sink};
use crate::link::{Invalid, fields::Draft};

/// Reports every error of syntax.
pub(super) fn parse<'a>(text: &'a str, sink: &mut Sink) -> ControlFlow<(), DeTable<'a>> {
    let mut lines = Lines::new(text);
    let (document, errors) = DeTable::parse_recoverable(text);
    for error in &errors {
        let line = lines.at(error.span().map_or(0, |span| span.start));
        sink.error(line, format!("invalid TOML: {}", error.message()));
    }
    if errors.is_empty() {
        ControlFlow::Continue(document.into_inner())
    } else {
        ControlFlow::Break(())
    }
}

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let mut lines = Lines::new(text);
    for (key, value) in &parse(text, sink)? {
        let is_link = matches!(key.get_ref().as_ref(), "link" | "links");
        let Some(links) = value.get_ref().as_array().filter(|_| is_link) else {
            let why =
                "is out of place: start each link with [[link]], or give --format netlify.toml";
            let why = Invalid::new(key.get_ref(), why);
            sink.error(lines.at(key.span().start), why);
            continue;
        };
        for link in links {
            let line = lines.at(link.span().start);
            match toml_to_json(link.get_ref()) {
                Value::Object(object) => sink.link(line, Draft::from_object(&object))?,
                _ => sink.error(line, "a link is a table with a source and a target"),
            }
        }
    }
    ControlFlow::Continue(())
}

pub fn toml_to_json(value: &DeValue) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string().into(), Value::from),
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| toml_to_json(item.get_ref())).collect(),
        DeValue::Table(table) => table
            .iter()
            .map(|(key, value)| (key.get_ref().as_ref(), toml_to_json(value.get_ref())))
            .collect(),
    }
}
