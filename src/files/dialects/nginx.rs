//! The body of an nginx `map`: `key value;` entries. Plain keys take precedence, and then regular
//! expressions are tried in order.

use std::{collections::HashMap, ops::ControlFlow};

use super::{
    Lines, MapKey, Sink,
    names::{split_nginx_variable, unknown_variable},
    refusal::Refusal,
    words::Words,
};
use crate::link::{
    Invalid, Status,
    pattern::{Expression, Matcher, Pattern},
    template::{Encoding, Piece, Template},
};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let (mut lines, mut words) = (Lines::new(text), Words::new(text, ";{"));
    let mut has_header = false;
    let (mut expressions, mut default, mut plain_lines) = (Vec::new(), None, HashMap::new());
    while let Some((start, entry)) = words.statement() {
        let line = lines.of(start);
        let entry = match entry {
            Ok(entry) => entry,
            Err(why) => return sink.stop(line, why),
        };
        let (key, value) = match entry.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["map", ..] if has_header => {
                return sink.stop(line, "a second map needs a file of its own");
            }
            ["map", variable, _, "{"] => {
                has_header = true;
                if contradicts(variable, sink.options.map_key) {
                    return sink.stop(line, Invalid::new(variable, "is not what --map-key says"));
                }
                continue;
            }
            ["}"] | ["volatile", ";"] => continue,
            ["include", ..] => {
                return sink.stop(line, "include is not followed: give each file its own --links");
            }
            ["hostnames", ";"] => return sink.stop(line, "a map of hostnames is not supported"),
            [key, value, ";"] => (key, value),
            _ => {
                sink.reject(line, "an entry is a key, a value and a semicolon")?;
                continue;
            }
        };
        if let Some(why) = never_matches(key, sink.options.map_key) {
            sink.warn(line, Invalid::new(key, format_args!("{why}; is --map-key right?")));
        }
        match pattern(key, value, sink) {
            Err(why) => sink.reject(line, why)?,
            Ok(pattern) if key == "default" => {
                default = Some((line, pattern)).filter(|_| !value.is_empty())
            }
            Ok(pattern) if key.starts_with('~') => expressions.push((line, pattern)),
            Ok(pattern) => match plain_lines.insert(key.to_ascii_lowercase(), line) {
                Some(earlier) => sink.error(
                    line,
                    Invalid::new(
                        key,
                        format_args!("is also on line {earlier}; nginx ignores case"),
                    ),
                ),
                None => sink.rule(line, Ok([pattern]))?,
            },
        }
    }
    expressions
        .into_iter()
        .chain(default)
        .try_for_each(|(line, pattern)| sink.rule(line, Ok([pattern])))
}

fn contradicts(variable: &str, map_key: MapKey) -> bool {
    let known = [
        ("$uri", MapKey::Uri),
        ("$request_uri", MapKey::RequestUri),
        ("$host$uri", MapKey::HostUri),
    ];
    known.iter().any(|&(name, key)| name == variable && key != map_key)
}

fn never_matches(key: &str, map_key: MapKey) -> Option<&'static str> {
    match (map_key, key.starts_with('/')) {
        (MapKey::Uri | MapKey::HostUri, _)
            if key.starts_with('~') && key.contains(r"\?") && !key.contains(r"\?|") =>
        {
            Some("has \\?, but is compared with a path that has no query")
        }
        _ if key == "default" || key.starts_with('~') => None,
        (MapKey::HostUri, true) => Some("has no host"),
        (MapKey::Uri | MapKey::RequestUri, false) => Some("does not start with /"),
        (MapKey::RequestUri, true) => None,
        _ => key.contains(['?', '%']).then_some("has ? or %, but is compared with a decoded path"),
    }
}

fn pattern(key: &str, value: &str, sink: &Sink) -> Result<Pattern, Invalid> {
    let mut refusal = Refusal::default();
    let expression = match (key.strip_prefix("~*"), key.strip_prefix('~')) {
        (Some(text), _) => Some(refusal.expression(text, true)?),
        (_, Some(text)) => Some(refusal.expression(text, false)?),
        _ => (key == "default").then(|| Expression::new("", false)).transpose()?,
    };
    let target = (!value.is_empty()).then(|| template(value, expression.as_ref()));
    let target = target.and_then(|it| refusal.check(it)).unwrap_or_default();
    let matcher = match expression {
        Some(expression) => Matcher::Expression(expression.into()),
        None => Matcher::Whole {
            text: key.strip_prefix('\\').unwrap_or(key).to_owned(),
            ignores_case: true,
        },
    };
    let pattern =
        Pattern::new(key, matcher, sink.options.default_status.unwrap_or(Status::FOUND), target);
    Ok(refusal.apply(Pattern {
        status: pattern.status.filter(|_| !value.is_empty()),
        forward_query: sink.options.map_forwards_query,
        ..pattern
    }))
}

fn template(value: &str, expression: Option<&Expression>) -> Result<Template, Invalid> {
    Template::target(value, ('$', Encoding::HEADER), expression, |text| {
        let (name, rest) = split_nginx_variable(text);
        let len = text.len() - rest.len();
        if len == 0 {
            return Ok(None);
        }
        let placeholders = match (name.parse().ok().or_else(|| expression?.group_named(name)), name)
        {
            (Some(group), _) => Piece::capture(group),
            (_, "uri" | "document_uri") => vec![Piece::Path],
            (_, "request_uri") => vec![Piece::Path, Piece::QueryMark, Piece::Query],
            (_, "is_args") => vec![Piece::QueryMark],
            (_, "args" | "query_string") => vec![Piece::Query],
            _ => return Err(unknown_variable(&format!("${name}"))),
        };
        Ok(Some((placeholders, len)))
    })
}
