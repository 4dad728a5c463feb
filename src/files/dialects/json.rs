//! JSON (a list of links, bare or under `links`) and JSON Lines.

use std::ops::ControlFlow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};
use simd_json::{Buffers, Tape, prelude::ValueAsScalar, value::tape};

use super::{Lines, Sink};
use crate::{
    files::Entry,
    link::{
        Invalid, WrittenDomain,
        fields::{Draft, Field, Producer},
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a list of links")]
struct Wrapped<'a> {
    #[serde(borrow, alias = "link")]
    links: Vec<&'a RawValue>,
    #[serde(default, rename = "$schema")]
    _schema: Option<IgnoredAny>,
}

pub(super) fn read_document(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    // hopd's own export is JSON Lines, even if the file's name ends in `.json`.
    if text.starts_with("{\"domain\":") {
        return read_lines(text, sink);
    }
    let links = match text.trim_start().chars().next() {
        None => Ok(Vec::new()),
        Some('[') => serde_json::from_str(text),
        Some(_) => serde_json::from_str(text).map(|Wrapped { links, .. }| links),
    };
    match links {
        Ok(links) => {
            let (mut lines, mut reader) = (Lines::new(text), LinkReader::default());
            links
                .iter()
                .try_for_each(|link| reader.read_link(lines.of(link.get()), link.get(), sink))
        }
        Err(error) if error.is_data() => sink.stop(
            error.line(),
            "expected a list, as in [{\"source\": …, \"target\": …}]; \
             for one object a line use --format jsonl, and for a host's settings vercel or firebase",
        ),
        Err(error) => sink.stop(error.line(), describe(&error)),
    }
}

pub(super) fn read_lines(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    if text.trim_start().starts_with('[') {
        return sink.stop(1, "this is a JSON list, not one object a line: use --format json");
    }
    let mut reader = LinkReader::default();
    Lines::non_blank(text).try_for_each(|(line, link)| reader.read_link(line, link, sink))
}

/// Parses one link at a time, and reuses its buffers from link to link.
pub struct LinkReader {
    /// simd-json unescapes strings in place, so it needs a copy of the text.
    input: Vec<u8>,
    buffers: Buffers,
    tape: Option<Tape<'static>>,
}

impl Default for LinkReader {
    fn default() -> Self {
        // Nested values are converted by recursion, so their depth must be limited.
        Self { input: Vec::new(), buffers: Buffers::with_max_depth(0, 128), tape: None }
    }
}

impl LinkReader {
    /// `None` if the text is not a JSON object.
    pub fn parse(&mut self, text: &str) -> Option<Draft> {
        text.as_bytes().clone_into(&mut self.input);
        let mut tape = self.tape.take().unwrap_or_else(Tape::null).reset();
        simd_json::fill_tape(&mut self.input, &mut self.buffers, &mut tape).ok()?;
        let mut draft = Draft::default();
        // The tape keeps a repeated key, which a map would hide.
        for (name, value) in &tape.as_value().as_object()? {
            match value.as_str() {
                Some(text) if let Ok(Some(field)) = Field::named(name) => draft.set(field, text),
                _ => draft.set_named(name, &to_serde(value)),
            }
        }
        self.tape = Some(tape.reset());
        Some(draft)
    }

    fn read_link(&mut self, line: usize, text: &str, sink: &mut Sink) -> ControlFlow<()> {
        match self.parse(text) {
            Some(draft)
                if draft.lacks_source()
                    && !draft.leads_somewhere()
                    && text.contains("\"domain\"") =>
            {
                read_domain(line, text, sink)
            }
            Some(mut draft) => {
                if draft.looks_exported() && (sink.has_domain || draft.has_exported_id()) {
                    draft.supplied.producer = Producer::Exported;
                }
                sink.link(line, draft)
            }
            None => sink.reject(line, why_not_a_link(text)),
        }
    }
}

/// simd-json's errors, such as "Syntax at character 12", do not say what to mend. serde_json's do.
fn why_not_a_link(text: &str) -> String {
    match serde_json::from_str::<Value>(text) {
        Err(error) => describe(&error),
        Ok(_) => "invalid JSON: expected an object with a source and a target".into(),
    }
}

fn read_domain(line: usize, text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let domain = serde_json::from_str(text).map_err(|error| Invalid(describe(&error)));
    match domain.and_then(WrittenDomain::checked) {
        Ok(domain) => {
            sink.has_domain = true;
            sink.entry(line, Entry::Domain(domain))
        }
        Err(why) => sink.reject(line, why),
    }
}

/// serde's message without its position, which may count from the start of the link rather than of
/// the file.
pub(super) fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    format!("invalid JSON: {}", cause.replace(char::is_control, "?"))
}

fn to_serde(value: tape::Value) -> Value {
    if let Some(object) = value.as_object() {
        return object.iter().map(|(key, value)| (key, to_serde(value))).collect();
    }
    if let Some(array) = value.as_array() {
        return array.iter().map(to_serde).collect();
    }
    let number = || {
        value
            .as_i64()
            .map(Value::from)
            .or(value.as_u64().map(Value::from))
            .or(value.as_f64().map(Value::from))
    };
    value
        .as_str()
        .map(Value::from)
        .or(value.as_bool().map(Value::from))
        .or_else(number)
        .unwrap_or_default()
}
