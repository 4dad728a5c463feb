//! The files that `bulkRedirectsPath` names: CSV, JSON or JSON Lines, with one path in each redirect.

use std::{ops::ControlFlow, path::Path};

use serde_json::{Map, Value, value::RawValue};

use super::{PERMANENT, TEMPORARY, as_sent};
use crate::{
    files::{
        Entry,
        dialects::{Bundle, Format, Lines, Sink, hosting, json, rows::Rows},
    },
    link::{
        Host, Invalid, Scheme, Status,
        fields::boolean,
        pattern::{Matcher, Pattern, PatternHost},
        template::Template,
    },
};

pub(super) const SETTING: &str = "bulkRedirectsPath";

/// The file or the directory that a `vercel.json` names.
pub fn bulk_path_in(text: &str) -> Option<String> {
    let settings: hosting::Object = serde_json::from_str(text).ok()?;
    serde_json::from_str(settings.get(SETTING)?.get()).ok()
}

/// Reads every part of the bundle but the first, which is `vercel.json` itself.
pub(super) fn read(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<()> {
    for (index, part) in (0..).zip(&bundle.parts).skip(1) {
        sink.enter(bundle, index);
        match (&part.text, Format::of(Path::new(&part.path))) {
            (Err(why), _) => sink.error(1, why.as_str()),
            (Ok(text), Some(Format::Csv)) => read_rows(text, index, sink)?,
            (Ok(text), Some(Format::Json)) => {
                let list: Vec<&RawValue> = hosting::parse(text, text, "a list of redirects", sink)?;
                let mut lines = Lines::new(text);
                let mut objects = list.into_iter().map(|it| (lines.of(it.get()), it.get()));
                objects.try_for_each(|it| read_object(it, index, sink))?
            }
            (Ok(text), Some(Format::Jsonl)) => {
                Lines::non_blank(text).try_for_each(|it| read_object(it, index, sink))?
            }
            _ => sink.error(1, "a file of bulk redirects is named .csv, .json or .jsonl"),
        }
    }
    sink.enter(bundle, 0);
    ControlFlow::Continue(())
}

fn read_rows(text: &str, part: u32, sink: &mut Sink) -> ControlFlow<()> {
    let Some(mut rows) = Rows::below_names(text, &["source", "destination"]) else {
        return sink.stop(1, "no header found: name the columns source and destination");
    };
    let header = rows.header();
    while rows.advance() {
        if let Some(why) = rows.fault() {
            return sink.stop(rows.line, why);
        }
        read_redirect(rows.line, part, |name| rows.cell(&header, name).to_owned(), sink)?;
    }
    ControlFlow::Continue(())
}

fn read_object((line, text): (usize, &str), part: u32, sink: &mut Sink) -> ControlFlow<()> {
    let object: Map<_, _> = match serde_json::from_str(text) {
        Ok(object) => object,
        Err(error) => return sink.reject(line, json::describe(&error)),
    };
    let field = |name: &str| match object.get(name) {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    read_redirect(line, part, field, sink)
}

/// `field` gives empty text for what the redirect lacks.
fn read_redirect(
    line: usize,
    part: u32,
    field: impl Fn(&str) -> String,
    sink: &mut Sink,
) -> ControlFlow<()> {
    match pattern(field, sink.options.default_status) {
        Ok(pattern) => sink.entry(line, Entry::Pattern(Pattern { part, ..pattern })),
        Err(why) => sink.reject(line, why),
    }
}

fn pattern(
    field: impl Fn(&str) -> String,
    default_status: Option<Status>,
) -> Result<Pattern, Invalid> {
    // Vercel has renamed some of the fields.
    let value = |names: &[&str]| names.iter().map(|it| field(it)).find(|it| !it.is_empty());
    let flag = |names: &[&str]| value(names).as_deref().map(boolean).transpose();
    let (Some(source), Some(target)) = (value(&["source"]), value(&["destination"])) else {
        return Err(Invalid("a redirect needs a source and a destination".into()));
    };
    let status = match (value(&["statusCode"]), flag(&["permanent"])?) {
        (Some(code), _) => Status::parse(&code)?,
        (None, Some(true)) => PERMANENT,
        (None, Some(false)) => TEMPORARY,
        (None, None) => default_status.unwrap_or(TEMPORARY),
    };
    let (host, path) = match Scheme::split_url(&source) {
        Some((_, host, path)) => {
            (Some(Host::parse(host)?), if path.is_empty() { "/" } else { path })
        }
        None if source.starts_with('/') => (None, source.as_str()),
        None => return Err(Invalid::new(&source, "does not start with /, http:// or https://")),
    };
    let ignores_case = flag(&["caseSensitive", "sensitive"])? != Some(true);
    let matcher = Matcher::Whole { text: as_sent(path), ignores_case };
    Ok(Pattern {
        site: host.map(|host| PatternHost { scheme: None, host, includes_subdomains: false }),
        forward_query: flag(&["preserveQueryParams", "query"])? == Some(true),
        ..Pattern::new(&source, matcher, status, Template::with_names(&target, &[])?)
    })
}
