//! `vercel.json`, or a bare list of its redirects. The first that matches wins.

mod bulk;
mod conditions;

use std::ops::ControlFlow;

use percent_encoding::utf8_percent_encode;
use serde::Deserialize;

pub use self::bulk::bulk_path_in;
use self::conditions::Condition;
use super::{
    Lines, Object, Sink,
    route::{self, Route},
};
use crate::{
    files::{
        ENCODED_IN_REQUESTS, Entry,
        dialects::{Bundle, names::leading_name, refusal::Refusal},
    },
    link::{
        Invalid, RedirectStatus, Status,
        pattern::{Expression, MAX_CAPTURES, Matcher, Pattern, PatternHost, Requirement},
        template::{Encoding, Piece, Template},
    },
};

const PERMANENT: Status = Status::Redirect(RedirectStatus::Permanent);
const TEMPORARY: Status = Status::Redirect(RedirectStatus::Temporary);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a redirect, with a source and a destination")]
struct Rule {
    source: String,
    destination: String,
    permanent: Option<bool>,
    status_code: Option<u16>,
    #[serde(default)]
    has: Vec<Condition>,
    #[serde(default)]
    missing: Vec<Condition>,
}

/// Reads a `vercel.json` with the files of its bulk redirects, which come before all its others.
pub(in crate::files::dialects) fn read_bundle(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<()> {
    bulk::read(bundle, sink)?;
    read(bundle.parts.first().and_then(|it| it.text.as_deref().ok()).unwrap_or_default(), sink)
}

pub(in crate::files::dialects) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    if text.trim_start().starts_with('[') {
        return super::read_rules(text, text, sink, patterns);
    }
    let settings: Object =
        super::parse(text, text, "an object with redirects, or a list of them", sink)?;
    super::warn_of_others(text, &settings, sink);
    let setting = |name| settings.get(name).map(|it| it.get());
    if let Some(path) = setting(bulk::SETTING) {
        super::parse::<Option<String>>(text, path, "the path of a file or a directory", sink)?;
    }
    if sink.options.is_import {
        warn_of_unstored(text, &settings, sink);
    } else {
        read_url_style(text, &settings, sink)?;
    }
    super::read_rules(text, setting("redirects").unwrap_or("[]"), sink, patterns)
}

/// These settings are about the site's own pages, so an import does without them.
fn warn_of_unstored(text: &str, settings: &Object, sink: &mut Sink) {
    for (name, value) in settings {
        if name == "trailingSlash" || name == "cleanUrls" && value.get() == "true" {
            let why = format!(
                "skipped: {name} applies to every path, so only a file in --links can serve it"
            );
            sink.warn(Lines::new(text).of(value.get()), why);
        }
    }
}

/// `cleanUrls` and `trailingSlash` add redirects, which come before the file's own.
fn read_url_style(text: &str, settings: &Object, sink: &mut Sink) -> ControlFlow<()> {
    let setting = |name| settings.get(name).map(|it| it.get());
    let slash = if setting("trailingSlash") == Some("true") { "/" } else { "" };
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
    ControlFlow::Continue(())
}

fn patterns(rule: Rule, default_status: Option<Status>) -> Result<Vec<Pattern>, Invalid> {
    let mut refusal = Refusal::default();
    let status = match (rule.permanent, rule.status_code) {
        (Some(true), _) => PERMANENT,
        (Some(false), _) => TEMPORARY,
        (None, Some(code)) => refusal.check(super::redirect_status(code)).unwrap_or(PERMANENT),
        (None, None) => default_status.unwrap_or(PERMANENT),
    };
    let route = Route::parse(&rule.source, as_sent).and_then(|it| Ok((it.matcher()?, it.names)));
    let (matcher, mut names) = match refusal.check(route) {
        Some(route) => route,
        None => (Matcher::Expression(route::widened(&rule.source, as_sent)?.into()), Vec::new()),
    };
    let mut target = rule.destination.clone();
    for group in 1..=names.len().min(9) {
        target = target.replace(&format!("${group}"), &format!(":${group}"));
    }
    // Vercel refuses a bare `*`, but other services that use its format fill it in.
    if let Some(at) = names.iter().position(|it| it == "*") {
        target = target.replace('*', &format!(":${}", at + 1));
    }
    // From here on there is a name for each capture. An expression's first is its whole match.
    if let Some(expression) = matcher.expression() {
        names.insert(0, String::new());
        names.resize(expression.groups() + 1, String::new());
    }
    let (site, requirements) = requirements(&rule, &mut names, &mut refusal);
    let group = |name: &str| names.iter().rposition(|it| !it.is_empty() && it == name);
    let target = route::template(&target, false, matcher.expression(), group);
    let target = refusal.check(target).unwrap_or_default();
    Ok(vec![refusal.apply(Pattern {
        site,
        requirements,
        forward_query: true,
        ..Pattern::new(&rule.source, matcher, status, target)
    })])
}

/// Adds to `names` what the conditions capture for the destination. A plain host becomes the pattern's
/// own, so that it is indexed and gets a certificate.
fn requirements(
    rule: &Rule,
    names: &mut Vec<String>,
    refusal: &mut Refusal,
) -> (Option<PatternHost>, Box<[Requirement]>) {
    let used = Vec::from_iter(rule.destination.split(':').skip(1).map(leading_name));
    let (mut site, mut requirements) = (None, Vec::new());
    for condition in &rule.has {
        let Some(mut requirement) = refusal.check(condition.requirement()) else { continue };
        for (name, group) in condition.names(&requirement) {
            if !used.contains(&name.as_str()) {
                continue;
            }
            if names.len() == MAX_CAPTURES {
                refusal.note(Invalid::new(&rule.source, "captures too many values"));
            } else {
                names.push(name);
                requirement.kept_groups.push(group);
            }
        }
        match condition.plain_host() {
            Some(host) if site.is_none() && requirement.kept_groups.is_empty() => {
                site = Some(PatternHost { scheme: None, host, includes_subdomains: false })
            }
            _ => requirements.push(requirement),
        }
    }
    let missing = rule.missing.iter().filter_map(|it| refusal.check(it.requirement()));
    requirements.extend(missing.map(|it| Requirement { is_negated: true, ..it }));
    (site, requirements.into())
}

fn as_sent(path: &str) -> String {
    utf8_percent_encode(path, ENCODED_IN_REQUESTS).to_string()
}

fn numbered(target: &str) -> Result<Template, Invalid> {
    Template::target(target, ('$', Encoding::HEADER), None, |text| Ok(Piece::numbered(text)))
}
