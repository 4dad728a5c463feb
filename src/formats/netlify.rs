//! Netlify's `_redirects`: `from [key=value ...] to [status[!]] [Condition=a,b ...]`.
//!
//! Like Netlify, we skip a line that we cannot use and serve the others.

use std::ops::ControlFlow;

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{Entry, Lines, Sink};
use crate::link::{
    Host, Invalid, RedirectStatus, Scheme, Status, Target,
    pattern::{MAX_CAPTURES, Parameter, Pattern, Step, Template},
};

const DEFAULT_STATUS: Status = Status::Redirect(RedirectStatus::MovedPermanently);
/// The index walks a source by recursion.
const MAX_SEGMENTS: usize = 128;

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let default_status = sink.options.default_status.unwrap_or(DEFAULT_STATUS);
    for (line, rule) in Lines::filled(text) {
        let words: Vec<_> = rule.split_whitespace().take_while(|it| !it.starts_with('#')).collect();
        if let Some((from, rest)) = words.split_first() {
            match pattern(from, rest, default_status) {
                Ok(pattern) => sink.entry(line, Entry::Pattern(pattern))?,
                Err(why) => sink.warn(line, format!("rule skipped: {why}")),
            }
        }
    }
    ControlFlow::Continue(())
}

fn pattern(from: &str, words: &[&str], default_status: Status) -> Result<Pattern, Invalid> {
    let is_target = |word: &&str| word.starts_with('/') || Scheme::strip(word.as_bytes()).is_some();
    let Some(to_at) = words.iter().position(is_target) else {
        return Err(Invalid::new(from, "has no target that starts with /, http:// or https://"));
    };
    let (matches, to, after) = (&words[..to_at], words[to_at], &words[to_at + 1..]);
    let (status, conditions) = match after.split_first() {
        Some((code, conditions)) if !code.contains('=') => (status(code)?, conditions),
        _ => (default_status, after),
    };
    if let Some(condition) = conditions.first() {
        return Err(Invalid::new(condition, "is a condition that hopd cannot test"));
    }

    let (origin, path) = match Scheme::split_url(from) {
        Some((scheme, authority, path)) => (Some((scheme, Host::parse(authority)?)), path),
        None if from.starts_with('/') => (None, from),
        None => return Err(Invalid::new(from, "does not start with /, http:// or https://")),
    };
    let mut names = Vec::new();
    let steps = steps(path, &mut names).map_err(|why| Invalid::new(from, why))?;
    let parameters: Vec<_> =
        matches.iter().map(|word| parameter(word, &mut names)).collect::<Result<_, _>>()?;
    if names.len() > MAX_CAPTURES {
        return Err(Invalid::new(from, format_args!("has more than {MAX_CAPTURES} placeholders")));
    }
    let has_query = to.split('#').next().is_some_and(|front| front.contains('?'));
    Ok(Pattern {
        origin,
        steps,
        status,
        target: Template::new(&Target::parse(to)?, &names)?,
        forward_query: parameters.is_empty() && !has_query,
        parameters,
    })
}

/// `!` makes a rule beat a file of the same name, and hopd has no files to beat.
fn status(word: &str) -> Result<Status, Invalid> {
    match word.strip_suffix('!').unwrap_or(word) {
        "200" => Err(Invalid("status 200 is a rewrite or a proxy, not a redirect".into())),
        "404" => Err(Invalid("status 404 is a custom page, not a redirect".into())),
        code => Status::parse(code),
    }
}

fn steps<'a>(path: &'a str, names: &mut Vec<&'a str>) -> Result<Vec<Step>, &'static str> {
    if path.contains(['?', '#']) {
        return Err("never matches, since a path holds no ? or #");
    }
    if path.matches('*').count() > 1 {
        return Err("has more than one *");
    }
    if matches!(path, "/healthz" | "/readyz") {
        return Err("is reserved for health checks");
    }
    // Browsers send non-ASCII percent-encoded.
    let literal = |text| utf8_percent_encode(text, CONTROLS).to_string();
    let mut segments = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).peekable();
    let mut steps = Vec::new();
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        let (step, name) = match (segment.strip_prefix(':'), segment.split_once('*')) {
            (Some(name), None) if !name.is_empty() => (Step::Segment, Some(name)),
            (_, None) => (Step::Literal(literal(segment)), None),
            (None, Some((start, ""))) if is_last => (Step::Tail(literal(start)), Some("splat")),
            (None, Some(("", ""))) => (Step::Segments, Some("splat")),
            _ => return Err("never matches, since * must be a whole segment or end the path"),
        };
        steps.push(step);
        names.extend(name);
    }
    if steps.len() > MAX_SEGMENTS { Err("has more than 128 segments") } else { Ok(steps) }
}

fn parameter<'a>(word: &'a str, names: &mut Vec<&'a str>) -> Result<Parameter, Invalid> {
    let (name, value) = word.split_once('=').ok_or_else(|| {
        Invalid::new(word, "is neither a target nor a query match such as id=:id")
    })?;
    let placeholder = value.strip_prefix(':').filter(|name| !name.is_empty());
    names.extend(placeholder);
    Ok(Parameter { name: name.to_owned(), value: placeholder.is_none().then(|| value.to_owned()) })
}
