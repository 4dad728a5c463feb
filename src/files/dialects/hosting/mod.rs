//! The JSON settings of hosting services. Their sources are translated to regular expressions.

pub mod firebase;
mod glob;
mod route;
pub mod vercel;

use std::{collections::BTreeMap, ops::ControlFlow};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Lines, Sink, json};
use crate::link::{Invalid, Status, pattern::Pattern};

/// A JSON object whose values are still slices of the file, so that their lines can be found.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Parses `part` of the file's `text`. `expected` says what it should have been.
fn parse<'a, T: Deserialize<'a>>(
    text: &str,
    part: &'a str,
    expected: &str,
    sink: &mut Sink,
) -> ControlFlow<(), T> {
    match serde_json::from_str(part) {
        Ok(value) => ControlFlow::Continue(value),
        Err(error) => {
            let why = if error.is_data() {
                format!("expected {expected}")
            } else {
                json::describe(&error)
            };
            sink.error(Lines::new(text).of(part) + error.line().saturating_sub(1), why);
            ControlFlow::Break(())
        }
    }
}

/// Reads a list of rules. One that is not a rule at all is an error, and an unknown key is a warning.
fn read_rules<'a, Rule: Deserialize<'a>>(
    text: &'a str,
    list: &'a str,
    sink: &mut Sink,
    patterns: impl Fn(Rule, Option<Status>) -> Result<Vec<Pattern>, Invalid>,
) -> ControlFlow<()> {
    let mut lines = Lines::new(text);
    for rule in parse::<Vec<&RawValue>>(text, list, "a list of redirects", sink)? {
        let line = lines.of(rule.get());
        let mut input = serde_json::Deserializer::from_str(rule.get());
        let rule = serde_ignored::deserialize(&mut input, |path| {
            if let serde_ignored::Path::Map { key, .. } = path {
                sink.ignore(line, &key);
            }
        });
        match rule.map(|rule| patterns(rule, sink.options.default_status)) {
            Ok(patterns) => sink.rule(line, patterns)?,
            Err(error) => sink.reject(line, json::describe(&error))?,
        }
    }
    ControlFlow::Continue(())
}

/// Warns of the settings that change answers, but are not redirects.
fn warn_of_others(text: &str, settings: &Object, sink: &mut Sink) {
    for (name, advice) in [("rewrites", ""), ("routes", ""), ("headers", "; see --header")] {
        if let Some(value) = settings.get(name) {
            sink.warn(
                Lines::new(text).of(value.get()),
                format!("skipped: hopd reads only redirects, and not {name}{advice}"),
            );
        }
    }
}

pub(super) fn redirect_status(code: u16) -> Result<Status, Invalid> {
    let status = Status::from_code(code).filter(|it| *it != Status::Gone);
    status.ok_or_else(|| Invalid(format!("status {code} is not a redirect")))
}
