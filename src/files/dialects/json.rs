//! JSON (a list of links, bare or under `links`) and JSON Lines.

use std::ops::ControlFlow;

use serde::{
    Deserialize,
    de::{Deserializer, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{Lines, Sink};
use crate::{
    files::Entry,
    link::{
        Invalid, WrittenDomain,
        fields::{Draft, Producer},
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
            let mut lines = Lines::new(text);
            links.iter().try_for_each(|link| read_link(lines.of(link.get()), link.get(), sink))
        }
        Err(error) if error.is_data() => sink.stop(
            error.line(),
            "expected a list, as in [{\"source\": …, \"target\": …}]; \
             for one object a line, use --format jsonl",
        ),
        Err(error) => sink.stop(error.line(), describe(&error)),
    }
}

pub(super) fn read_lines(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    if text.trim_start().starts_with('[') {
        return sink.stop(1, "this is a JSON list, not one object a line: use --format json");
    }
    Lines::non_blank(text).try_for_each(|(line, link)| read_link(line, link, sink))
}

fn read_link(line: usize, text: &str, sink: &mut Sink) -> ControlFlow<()> {
    match serde_json::from_str::<Draft>(text) {
        Ok(draft) if draft.lacks_source() && text.contains("\"domain\"") => {
            read_domain(line, text, sink)
        }
        Ok(mut draft) => {
            if draft.looks_exported() && (sink.has_domain || draft.has_exported_id()) {
                draft.supplied.producer = Producer::Exported;
            }
            sink.link(line, draft)
        }
        Err(error) => {
            sink.error(line, describe(&error));
            sink.count(line)
        }
    }
}

fn read_domain(line: usize, text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let domain = serde_json::from_str(text).map_err(|error| Invalid(describe(&error)));
    match domain.and_then(WrittenDomain::checked) {
        Ok(domain) => {
            sink.has_domain = true;
            sink.entry(line, Entry::Domain(domain))
        }
        Err(why) => {
            sink.error(line, why);
            sink.count(line)
        }
    }
}

/// serde's message without its position, which may count from the start of the link rather than of
/// the file.
fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    format!("invalid JSON: {}", cause.replace(char::is_control, "?"))
}

/// Reads key by key, since a map would keep only the last value of a repeated key.
impl<'de> Deserialize<'de> for Draft {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;

        impl<'de> Visitor<'de> for Keys {
            type Value = Draft;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an object with a source and a target")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Draft, A::Error> {
                let mut draft = Draft::default();
                while let Some((name, value)) = map.next_entry::<String, Value>()? {
                    draft.set_named(&name, &value);
                }
                Ok(draft)
            }
        }

        deserializer.deserialize_map(Keys)
    }
}
