//! `vercel.json`, or a bare list of its redirects. The first that matches wins.

use std::ops::ControlFlow;

use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Lines, Object, Sink,
    route::{self, Route},
};
use crate::{
    files::{ENCODED_IN_REQUESTS, Entry},
    link::template::{Encoding, Piece, Template},
    link::{
        Host, Invalid, RedirectStatus, Status,
        pattern::{Expression, Matcher, Pattern, PatternHost},
    },
};

const PERMANENT: Status = Status::Redirect(RedirectStatus::Permanent);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a redirect, with a source and a destination")]
struct Rule {
    source: String,
    destination: String,
    permanent: Option<bool>,
    status_code: Option<u16>,
    #[serde(default)]
    has: Vec<Value>,
    #[serde(default)]
    missing: Vec<Value>,
}

pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    if text.trim_start().starts_with('[') {
        return super::read_rules(text, text, sink, patterns);
    }
    let settings: Object =
        super::parse(text, text, "an object with redirects, or a list of them", sink)?;
    super::warn_of_others(text, &settings, sink);
    let setting = |name| settings.get(name).map(|it| it.get());
    let slash = if setting("trailingSlash") == Some("true") { "/" } else { "" };
    // Each of these settings adds redirects, which come before the file's own.
    for (name, value, source, target) in [
        ("cleanUrls", "true", r"^/index(?:\.html)?/?$", "/".to_owned()),
        ("cleanUrls", "true", r"^/(.+)/index(?:\.html)?/?$", format!("/$1{slash}")),
        ("cleanUrls", "true", r"^/(.*)\.html/?$", format!("/$1{slash}")),
        ("trailingSlash", "false", r"^/(.*)/$", "/$1".into()),
        ("trailingSlash", "true", r"^/((?:[^/.][^/]*/)*[^/.]+)$", "/$1/".into()),
        ("trailingSlash", "true", r"^/((?:[^/.][^/]*/)*[^/]+\.\w+)/$", "/$1".into()),
    ] {
        if let Some(written) = setting(name).filter(|it| *it == value)
            && let (Ok(expression), Ok(target)) =
                (Expression::new(source, false), numbered(&target))
        {
            let pattern =
                Pattern::new(name, Matcher::Expression(expression.into()), PERMANENT, target);
            sink.entry(
                Lines::new(text).of(written),
                Entry::Pattern(Pattern { forward_query: true, ..pattern }),
            )?;
        }
    }
    super::read_rules(text, setting("redirects").unwrap_or("[]"), sink, patterns)
}

fn patterns(rule: Rule, default_status: Option<Status>) -> Result<Vec<Pattern>, Invalid> {
    let status = match (rule.permanent, rule.status_code) {
        (Some(true), _) => PERMANENT,
        (Some(false), _) => Status::Redirect(RedirectStatus::Temporary),
        (None, Some(code)) => super::redirect_status(code)?,
        (None, None) => default_status.unwrap_or(PERMANENT),
    };
    let host = match (&rule.has[..], &rule.missing[..]) {
        ([], []) => None,
        ([has], [])
            if has["type"] == "host"
                && let Some(name) =
                    has["value"].as_str().filter(|it| !it.contains(['(', '*', '['])) =>
        {
            Some(Host::parse(&name.replace(r"\.", "."))?)
        }
        _ => {
            return Err(Invalid::new(
                &rule.source,
                "has a condition that hopd cannot test; only a plain host works",
            ));
        }
    };
    let route = Route::parse(&rule.source, |text| {
        utf8_percent_encode(text, ENCODED_IN_REQUESTS).to_string()
    })?;
    let mut target = rule.destination.clone();
    for group in 1..=route.names.len().min(9) {
        target = target.replace(&format!("${group}"), &format!(":${group}"));
    }
    // Vercel refuses a bare `*`, but other services that use its format fill it in.
    if let Some(group) = route.group_named("*") {
        target = target.replace('*', &format!(":${group}"));
    }
    let matcher = route.matcher()?;
    let target =
        route::template(&target, false, matcher.expression(), |name| route.group_named(name))?;
    let site = host.map(|host| PatternHost { scheme: None, host, includes_subdomains: false });
    Ok(vec![Pattern {
        site,
        forward_query: true,
        ..Pattern::new(&rule.source, matcher, status, target)
    }])
}

fn numbered(target: &str) -> Result<Template, Invalid> {
    Template::target(target, ('$', Encoding::HEADER), None, |text| Ok(Piece::numbered(text)))
}
