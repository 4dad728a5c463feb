//! `firebase.json`. The first redirect that matches wins.

use std::ops::ControlFlow;

use serde::Deserialize;

use super::{
    Lines, Object, Sink, glob,
    route::{self, Route},
};
use crate::{
    link::template::Encoding,
    link::template::NOT_IN_DECODED_PATH,
    link::{
        Invalid, Status,
        pattern::{Expression, Matcher, Pattern},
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

fn patterns(rule: Rule, default_status: Option<Status>) -> Result<Vec<Pattern>, Invalid> {
    let default_status = default_status.unwrap_or(Status::MOVED);
    let status = rule.code.map_or(Ok(default_status), super::redirect_status)?;
    let pattern = |source: &str,
                   expression: Expression,
                   group: &dyn Fn(&Expression, &str) -> Option<usize>| {
        let target = route::template(&rule.destination, true, Some(&expression), |name| {
            group(&expression, name)
        })?;
        Ok(Pattern {
            forward_query: true,
            encoding: Encoding::of(NOT_IN_DECODED_PATH),
            ..Pattern::new(source, Matcher::Expression(expression.into()), status, target)
        })
    };
    match (&rule.source, &rule.regex) {
        (Some(source), _) if source.starts_with('!') => {
            Err(Invalid::new(source, "is negated, which hopd cannot match"))
        }
        (Some(source), _) if source.starts_with(':') || source.contains("/:") => {
            let route = Route::parse(&format!("/{}", source.trim_matches('/')), str::to_owned)?;
            let expression = Expression::new(&format!("^{}/?$", route.expression), true)?;
            Ok(vec![pattern(source, expression, &|_, name| route.group_named(name))?])
        }
        (Some(source), _) => {
            let each = |text: &String| pattern(source, Expression::new(text, false)?, &|_, _| None);
            glob::expressions(source)?.iter().map(each).collect()
        }
        (None, Some(regex)) => {
            let group = |expression: &Expression, name: &str| {
                name.parse().ok().filter(|it| *it < 10).or_else(|| expression.group_named(name))
            };
            Ok(vec![pattern(regex, Expression::new(regex, false)?, &group)?])
        }
        (None, None) => Err(Invalid("it has neither a source nor a regex".into())),
    }
}
