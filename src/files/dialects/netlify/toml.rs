//! The `[[redirects]]` of `netlify.toml`. The rest of that file is about building the site.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::rule::Rule;
use crate::{
    files::dialects::{Lines, Sink, toml, toml_to_json},
    link::Scheme,
};

/// The aliases are the names that Netlify used before.
#[derive(Deserialize)]
#[serde(expecting = "a table with from and to")]
struct Written {
    #[serde(alias = "origin")]
    from: String,
    #[serde(alias = "destination")]
    to: Option<String>,
    status: Option<Value>,
    #[serde(default, alias = "params", alias = "parameters")]
    query: Map<String, Value>,
    #[serde(default)]
    conditions: Map<String, Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Netlify's other keys. None of them changes who is redirected, or where to.
const WITHOUT_EFFECT: [&str; 6] = ["force", "headers", "rate_limit", "sign", "signed", "signing"];

pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let mut lines = Lines::new(text);
    for (key, value) in &toml::parse(text, sink)? {
        let line = lines.at(key.span().start);
        match (key.get_ref().as_ref(), value.get_ref().as_array()) {
            ("redirects", Some(rules)) => rules.iter().try_for_each(|rule| {
                read_rule(lines.at(rule.span().start), toml_to_json(rule.get_ref()), sink)
            })?,
            ("redirects", None) => sink.error(line, "start each redirect with [[redirects]]"),
            (name @ ("headers" | "edge_functions"), _) => {
                sink.warn(line, format!("skipped: hopd reads only redirects, and not {name}"))
            }
            _ => {}
        }
    }
    ControlFlow::Continue(())
}

fn read_rule(line: usize, table: Value, sink: &mut Sink) -> ControlFlow<()> {
    let Written { mut from, to, status, query, conditions, others } =
        match Written::deserialize(table) {
            Ok(written) => written,
            Err(error) => return sink.reject(line, format!("this is not a redirect: {error}")),
        };
    for name in others.keys().filter(|it| !WITHOUT_EFFECT.contains(&it.as_str())) {
        sink.ignore(line, name);
    }
    let Ok(code) = status.map(|it| text_of(&it).trim_end_matches('!').parse()).transpose() else {
        return sink.reject(line, "the status is not a number");
    };
    if to.is_none() && code != Some(200) {
        return sink.reject(line, "this is not a redirect: missing field `to`");
    }
    if !from.starts_with('/') && Scheme::strip(from.as_bytes()).is_none() {
        from.insert(0, '/');
    }
    let words = [query, conditions].map(|table| {
        Vec::from_iter(table.iter().map(|(name, value)| format!("{name}={}", text_of(value))))
    });
    let [matches, conditions] =
        words.each_ref().map(|it| Vec::from_iter(it.iter().map(|it| &**it)));
    let to = to.as_deref().unwrap_or_default();
    let rule = Rule { from: &from, matches: &matches, to, code, conditions: &conditions };
    sink.rule(line, rule.pattern(sink.options))
}

/// A value as `_redirects` would have it.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(","),
        other => other.to_string(),
    }
}
