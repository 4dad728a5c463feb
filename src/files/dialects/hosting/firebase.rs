//! `firebase.json`. The first redirect that matches wins.

use std::{io, ops::ControlFlow};

use serde::Deserialize;

use super::{
    Lines, Object, Sink, glob,
    route::{self, Route},
};
use crate::{
    files::dialects::refusal::Refusal,
    link::{
        Invalid, Status,
        pattern::{Expression, Matcher, Pattern},
        template::{Encoding, NOT_IN_DECODED_PATH},
    },
};

#[derive(Deserialize)]
#[serde(expecting = "a redirect, with a source or a regex, and a destination")]
struct Rule {
    #[serde(alias = "glob")]
    source: Option<String>,
    regex: Option<String>,
    destination: String,
    #[serde(rename = "type")]
    code: Option<u16>,
}

pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    const EXPECTED: &str = "an object with hosting, which has redirects";
    let text = match without_comments(text) {
        Ok(text) => text,
        Err(error) => return sink.stop(1, format!("invalid JSON: {error}")),
    };
    let text = text.as_str();
    let whole: Object = super::parse(text, text, EXPECTED, sink)?;
    let hosting = whole.get("hosting").map_or(text, |it| it.get());
    let sites: Vec<Object> = if hosting.starts_with('[') {
        super::parse(text, hosting, EXPECTED, sink)?
    } else {
        vec![super::parse(text, hosting, EXPECTED, sink)?]
    };
    let mut redirecting =
        sites.iter().filter_map(|site| Some((site, site.get("redirects")?.get())));
    let Some((site, rules)) = redirecting.next() else { return ControlFlow::Continue(()) };
    if let Some((_, more)) = redirecting.next() {
        return sink.stop(
            Lines::new(text).of(more),
            "a second site has redirects: keep only the site that hopd is to serve",
        );
    }
    super::warn_of_others(text, site, sink);
    for (name, value) in
        site.iter().filter(|(name, _)| ["cleanUrls", "trailingSlash"].contains(&name.as_str()))
    {
        sink.warn(
            Lines::new(text).of(value.get()),
            format!("skipped: {name} applies to the site's files, which hopd does not have"),
        );
    }
    super::read_rules(text, rules, sink, patterns)
}

/// Comments become spaces. Their line ends are put back, so that the lines keep their numbers.
fn without_comments(text: &str) -> io::Result<String> {
    let mut stripped = Vec::from(text);
    json_strip_comments::strip_slice(&mut stripped)?;
    for at in memchr::memchr_iter(b'\n', text.as_bytes()) {
        stripped[at] = b'\n';
    }
    String::from_utf8(stripped).map_err(io::Error::other)
}

/// The expressions that a rule matches by, and its route if it has one.
type Matching = (Vec<Expression>, Option<Route>);

fn patterns(rule: Rule, default_status: Option<Status>) -> Result<Vec<Pattern>, Invalid> {
    let mut refusal = Refusal::default();
    let status = refusal.check(rule.code.map(super::redirect_status).transpose()).flatten();
    let status = status.or(default_status).unwrap_or(Status::MOVED);
    let (source, (expressions, route)) = match (&rule.source, &rule.regex) {
        (Some(source), _) => match refusal.check(read_source(source)) {
            Some(matching) => (source, matching),
            None => (source, (vec![route::widened(source, str::to_owned)?], None)),
        },
        (None, Some(regex)) => (regex, (vec![refusal.expression(regex, false)?], None)),
        (None, None) => return Err(Invalid("it has neither a source nor a regex".into())),
    };
    let pattern = |expression: Expression| {
        let group = |name: &str| match rule.source {
            Some(_) => route.as_ref()?.group_named(name),
            None => name.parse().ok().filter(|it| *it < 10).or(expression.group_named(name)),
        };
        let target = route::template(&rule.destination, true, Some(&expression), group);
        let target = refusal.check(target).unwrap_or_default();
        refusal.apply(Pattern {
            forward_query: true,
            encoding: Encoding::of(NOT_IN_DECODED_PATH),
            ..Pattern::new(source, Matcher::Expression(expression.into()), status, target)
        })
    };
    Ok(expressions.into_iter().map(pattern).collect())
}

fn read_source(source: &str) -> Result<Matching, Invalid> {
    if let Some(glob) = source.strip_prefix('!').filter(|it| !it.starts_with('(')) {
        let excluded = glob::expressions(glob)?.join("|");
        return Ok((vec![Expression::new(&format!("^(?!{excluded})"), false)?], None));
    }
    if source.starts_with(':') || source.contains("/:") {
        let route = Route::parse(&format!("/{}", source.trim_matches('/')), str::to_owned)?;
        let expression = Expression::new(&format!("^{}/?$", route.expression), true)?;
        return Ok((vec![expression], Some(route)));
    }
    let each = glob::expressions(source)?.into_iter().map(|it| Expression::new(&it, false));
    Ok((each.collect::<Result<_, _>>()?, None))
}
