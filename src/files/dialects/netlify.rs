//! Netlify's `_redirects`: `from [key=value ...] to [status[!]] [Condition=a,b ...]`.
//!
//! A rule that hopd cannot honour is skipped with a warning. A line that is not a rule at all is an
//! error.

use std::ops::ControlFlow;

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{Lines, Sink, names::leading_name};
use crate::{
    files::Entry,
    link::template::Template,
    link::{
        Host, Invalid, Scheme, Source, Status,
        pattern::{MAX_CAPTURES, Matcher, Parameter, Pattern, PatternHost, Step, Steps},
        routing::Conditions,
        text::trim,
    },
    metrics::health::HealthCheck,
};

const TRY_CLOUDFLARE: &str = "if this file is for Cloudflare Pages, give --format cloudflare-pages";

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let default_status = sink.options.default_status.unwrap_or(Status::MOVED);
    for (line, rule) in Lines::non_blank(text) {
        let words = words(rule);
        let Some((from, rest)) = words.split_first() else { continue };
        let rule = NetlifyRule::parse(from, rest);
        let is_format_inferred = sink.options.is_format_inferred;
        let placeholder = rule.as_ref().ok().and_then(NetlifyRule::cloudflare_placeholder);
        match (placeholder, rule.map(|rule| pattern(&rule, default_status))) {
            (Some(why), _) if is_format_inferred => sink.reject(line, why)?,
            (Some(why), _) | (None, Ok(Err(why))) => {
                sink.warn(line, format!("rule skipped: {why}"))
            }
            (None, Ok(Ok(_))) if !sink.options.frees_health_paths && is_health_check(from) => {
                sink.warn(line, format!("rule skipped: {}", Source::reserved(from)))
            }
            (None, Ok(Ok(pattern))) => sink.entry(line, Entry::Pattern(pattern))?,
            (None, Err(why)) if is_format_inferred => {
                sink.reject(line, format!("{why}; {TRY_CLOUDFLARE}"))?
            }
            (None, Err(why)) => sink.reject(line, why)?,
        }
    }
    ControlFlow::Continue(())
}

fn is_health_check(from: &str) -> bool {
    HealthCheck::at(Scheme::split_url(from).map_or(from, |(.., path)| path).as_bytes()).is_some()
}

/// Splits a rule into words. A `#` begins a comment only at the start of a word.
pub(super) fn words(rule: &str) -> Vec<&str> {
    rule.split_whitespace()
        .map(trim)
        .filter(|it| !it.is_empty())
        .take_while(|it| !it.starts_with('#'))
        .collect()
}

struct NetlifyRule<'a> {
    from: &'a str,
    /// The `key=value` words that the query must match.
    matches: &'a [&'a str],
    /// Empty for a rule with no target, such as `/x/* 200`.
    to: &'a str,
    code: Option<u16>,
    conditions: &'a [&'a str],
}

impl<'a> NetlifyRule<'a> {
    /// Detects a rule that was written for Cloudflare Pages, which substitutes a `:name` that is
    /// only part of a segment. Netlify would redirect visitors to the literal `:name`.
    fn cloudflare_placeholder(&self) -> Option<Invalid> {
        let mut names = Vec::new();
        let path = Scheme::split_url(self.from).map_or(self.from, |(.., path)| path);
        let is_matchable = steps(path, &mut names).is_ok();
        names.extend(self.matches.iter().filter_map(|it| Some(it.split_once("=:")?.1)));
        let in_source = path.split(':').skip(1).map(leading_name);
        // A colon that is inside a word in both source and target, as in `/wiki/Help:Contents`, is
        // plain text.
        let is_unfilled = |name: &&str| {
            self.to.match_indices(&format!(":{name}")).any(|(at, _)| {
                let after = &self.to[at + 1..];
                !names.iter().any(|known| after.starts_with(known))
                    && (self.to[..at].ends_with(['/', '=', '#', '-'])
                        || path.contains(&format!("/:{name}")))
            })
        };
        let name = in_source.filter(|it| it.starts_with(char::is_alphabetic)).find(is_unfilled)?;
        is_matchable.then(|| {
            Invalid(format!(
                "Netlify fills in :{name} only where it is a whole segment; {TRY_CLOUDFLARE}"
            ))
        })
    }

    fn parse(from: &'a str, words: &'a [&'a str]) -> Result<Self, Invalid> {
        let is_path_or_url =
            |word: &&str| word.starts_with('/') || Scheme::strip(word.as_bytes()).is_some();
        if !is_path_or_url(&from) {
            return Err(Invalid::new(from, "does not start with /, http:// or https://"));
        }
        let (matches, to, after) = match words.iter().position(is_path_or_url) {
            Some(at) => (&words[..at], words[at], &words[at + 1..]),
            None if matches!(words, ["200" | "200!", ..]) => (&[][..], "", words),
            None => {
                return Err(Invalid::new(
                    from,
                    "has no target that starts with /, http:// or https://",
                ));
            }
        };
        // `!` makes a rule take precedence over a static file at the same path. In hopd a
        // static file always wins, so it is ignored.
        let code = after.first().and_then(|word| word.trim_end_matches('!').parse().ok());
        let conditions = &after[usize::from(code.is_some())..];
        match matches.iter().chain(conditions).find(|word| !word.contains('=')) {
            Some(word) => Err(Invalid::new(word, "is not a target, a status or a name=value")),
            None => Ok(Self { from, matches, to, code, conditions }),
        }
    }
}

fn pattern(rule: &NetlifyRule, default_status: Status) -> Result<Pattern, Invalid> {
    let NetlifyRule { from, matches, to, code, conditions } = *rule;
    let status = code.map_or(Ok(default_status), status)?;
    let conditions = self::conditions(conditions)?;
    let (site, path) = match Scheme::split_url(from) {
        Some((scheme, authority, path)) => (
            Some(PatternHost {
                scheme: Some(scheme),
                host: Host::parse(authority)?,
                includes_subdomains: false,
            }),
            path,
        ),
        None => (None, from),
    };
    let mut names = Vec::new();
    let steps = steps(path, &mut names).map_err(|why| Invalid::new(from, why))?;
    let parameters: Vec<_> =
        matches.iter().filter_map(|word| parameter(word, &mut names)).collect();
    if names.len() > MAX_CAPTURES {
        return Err(Invalid::new(from, format_args!("has more than {MAX_CAPTURES} placeholders")));
    }
    let target = Template::with_names(to, &names)?;
    let forward_query = parameters.is_empty() && !target.has_query();
    let matcher = Matcher::Steps(Steps { path: steps, parameters });
    Ok(Pattern {
        site,
        conditions,
        forward_query,
        ..Pattern::new(&[&[from], matches].concat().join(" "), matcher, status, target)
    })
}

fn conditions(words: &[&str]) -> Result<Conditions, Invalid> {
    let mut when = serde_json::Map::new();
    for word in words {
        let (name, values) = word.split_once('=').unwrap_or_default();
        let name = name.to_ascii_lowercase();
        if !matches!(name.as_str(), "country" | "language")
            || when.insert(name, values.split(',').collect()).is_some()
        {
            return Err(Invalid::new(word, "is a condition that hopd cannot test"));
        }
    }
    when.try_into()
}

fn status(code: u16) -> Result<Status, Invalid> {
    Status::from_code(code).ok_or_else(|| {
        Invalid(match code {
            200 => "status 200 is a rewrite or a proxy, not a redirect".into(),
            _ => format!("status {code} is a custom page, not a redirect"),
        })
    })
}

fn steps<'a>(path: &'a str, names: &mut Vec<&'a str>) -> Result<Vec<Step>, &'static str> {
    if path.contains(['?', '#']) {
        return Err("never matches, since a path holds no ? or #");
    }
    if path.matches('*').count() > 1 {
        return Err("has more than one *");
    }
    // Browsers percent-encode non-ASCII characters, so literals are stored that way.
    let literal = |text| utf8_percent_encode(text, CONTROLS).to_string().into_bytes();
    let mut segments = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).peekable();
    let mut steps = Vec::new();
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        let (step, name) = match (segment.strip_prefix(':'), segment.split_once('*')) {
            (Some(name), None) if !name.is_empty() => (Step::Segment, Some(name)),
            (_, None) => (Step::Literal(literal(segment)), None),
            (None, Some((start, ""))) if is_last => (Step::Tail(literal(start)), Some("splat")),
            (None, Some(("", ""))) => (Step::Segments, Some("splat")),
            _ => {
                return Err(
                    "never matches, since * must be a whole segment or end the path, except with --format cloudflare-pages",
                );
            }
        };
        steps.push(step);
        names.extend(name);
    }
    if steps.len() > Steps::MAX { Err("has more than 128 segments") } else { Ok(steps) }
}

fn parameter<'a>(word: &'a str, names: &mut Vec<&'a str>) -> Option<Parameter> {
    let (name, value) = word.split_once('=')?;
    let placeholder = value.strip_prefix(':').filter(|name| !name.is_empty());
    names.extend(placeholder);
    Some(Parameter {
        name: name.to_owned(),
        value: placeholder.is_none().then(|| value.to_owned()),
    })
}
