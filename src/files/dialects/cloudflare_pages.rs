//! Cloudflare Pages' `_redirects`: `from to [status]`. The first that matches wins.

use std::ops::ControlFlow;

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{
    Lines, Sink, hosting::redirect_status, names::leading_name, netlify, refusal::Refusal,
};
use crate::link::{
    Invalid, Status,
    pattern::{Matcher, Pattern},
    template::Template,
};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    for (line, rule) in Lines::non_blank(text) {
        let words = netlify::words(rule);
        let default = sink.options.default_status.unwrap_or(Status::FOUND).code();
        // Cloudflare skips a line that it cannot read, and serves the rest.
        let pattern = match words[..] {
            [] => continue,
            [from, to] => pattern(from, to, default),
            [from, to, code] if let Ok(code) = code.parse() => pattern(from, to, code),
            _ => Err(Invalid(
                "a rule is a source, a target and perhaps a status; for more, use --format netlify"
                    .into(),
            )),
        };
        if pattern.is_ok() && words[0].contains(['?', '#']) {
            sink.warn(line, Invalid::new(words[0], "matches by its path alone, as at Cloudflare"));
        }
        sink.rule(line, pattern.map(Some))?;
    }
    ControlFlow::Continue(())
}

/// An error if Cloudflare skips the rule too.
fn pattern(from: &str, to: &str, code: u16) -> Result<Pattern, Invalid> {
    let mut refusal = Refusal::default();
    let status = match redirect_status(code) {
        // Cloudflare answers with another of the site's own files.
        rewrite if code == 200 && !to.contains("://") => refusal.check(rewrite),
        other => Some(other?),
    };
    if from.contains("://") || from.matches('*').count() > 1 {
        return Err(Invalid::new(from, "is not a path with at most one *"));
    }
    let path = from.split(['?', '#']).next().unwrap_or_default();
    let path =
        format!("/{}", utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), CONTROLS));
    // The whole match is the first capture, and has no name.
    let (mut names, mut expression, mut rest) = (vec![""], String::from("^"), path.as_str());
    while let Some(c) = rest.chars().next() {
        rest = &rest[1..];
        if c == '*' {
            names.push("splat");
            expression.push_str("(.*)");
        } else if c == ':' && rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let name;
            (name, rest) = rest.split_at(leading_name(rest).len());
            names.push(name);
            expression.push_str("([^/]+)");
        } else {
            regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut expression);
        }
    }
    let target = refusal.check(Template::with_names(to, &names)).unwrap_or_default();
    let matcher = match names.len() {
        1 => Matcher::Whole { text: path, ignores_case: false },
        _ => Matcher::Expression(refusal.expression(&(expression + "$"), false)?.into()),
    };
    Ok(refusal.apply(Pattern {
        forward_query: !target.has_query(),
        ..Pattern::new(from, matcher, status.unwrap_or(Status::FOUND), target)
    }))
}
