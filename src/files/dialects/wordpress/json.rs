//! The JSON export, which the plugin offers first.

use std::ops::ControlFlow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::{Reader, Redirect};
use crate::files::dialects::{Lines, Sink, json::describe};

#[derive(Deserialize)]
struct Export<'a> {
    #[serde(rename = "plugin")]
    _plugin: IgnoredAny,
    #[serde(borrow)]
    redirects: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "a redirect, with a url and an action")]
struct Written {
    url: String,
    action_type: String,
    action_code: u16,
    /// An object with the target under `url`. Older versions have only the target.
    #[serde(default)]
    action_data: Value,
    match_type: String,
    #[serde(default)]
    match_data: Value,
    title: Option<String>,
    regex: bool,
    enabled: bool,
    #[serde(default)]
    position: i64,
    #[serde(default)]
    id: i64,
}

/// Returns `None` if the text is not such an export.
pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> Option<ControlFlow<()>> {
    let may_be_export = text.trim_start().starts_with('{') && text.contains("\"plugin\"");
    let export: Export = may_be_export.then(|| serde_json::from_str(text).ok())??;
    Some(read_redirects(text, &export.redirects, sink))
}

fn read_redirects(text: &str, list: &[&RawValue], sink: &mut Sink) -> ControlFlow<()> {
    let (mut lines, mut all) = (Lines::new(text), Vec::new());
    for redirect in list {
        let line = lines.of(redirect.get());
        match serde_json::from_str::<Written>(redirect.get()) {
            Ok(written) => all.extend(written.enabled.then_some((line, written))),
            Err(error) => sink.reject(line, describe(&error))?,
        }
    }
    all.sort_by_key(|(_, it)| (it.position, it.id));
    let mut reader = Reader::default();
    all.iter().try_for_each(|(line, it)| {
        let flags = &it.match_data["source"];
        let redirect = Redirect {
            source: &it.url,
            target: it.action_data["url"].as_str().or(it.action_data.as_str()).unwrap_or_default(),
            title: it.title.as_deref().unwrap_or_default(),
            action: &it.action_type,
            code: &it.action_code.to_string(),
            has_condition: it.match_type != "url",
            is_regex: it.regex,
            ignores_case: flags["flag_case"] == true,
            forwards_query: flags["flag_query"] != "ignore",
        };
        reader.read(*line, &redirect, sink)
    })
}
