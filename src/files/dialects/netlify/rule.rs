//! Turns one of Netlify's rules into a pattern, whichever of its two files the rule is from.

use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::{
    files::dialects::{ReadOptions, names::leading_name, refusal::Refusal},
    link::{
        Host, Invalid, Scheme, Source, Status,
        pattern::{
            Expression, MAX_CAPTURES, Matcher, Parameter, Pattern, PatternHost, RequestPart,
            Requirement, Step, Steps,
        },
        routing::Conditions,
        template::Template,
    },
    metrics::health::HealthCheck,
};

pub(super) const TRY_CLOUDFLARE: &str =
    "if this file is for Cloudflare Pages, give --format cloudflare-pages";

pub(super) struct Rule<'a> {
    pub from: &'a str,
    /// The `key=value` words that the query must match.
    pub matches: &'a [&'a str],
    /// Empty for a rule with no target, such as `/x/* 200`.
    pub to: &'a str,
    pub code: Option<u16>,
    /// Words such as `Country=fr,be`.
    pub conditions: &'a [&'a str],
}

impl Rule<'_> {
    /// Detects a rule that was written for Cloudflare Pages, which substitutes a `:name` that is
    /// only part of a segment. Netlify would redirect visitors to the literal `:name`.
    pub fn cloudflare_placeholder(&self) -> Option<Invalid> {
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

    /// An error if no request could match the rule.
    pub fn pattern(&self, options: ReadOptions) -> Result<[Pattern; 1], Invalid> {
        let Self { from, matches, to, code, conditions } = *self;
        let mut refusal = Refusal::default();
        self.cloudflare_placeholder().into_iter().for_each(|why| refusal.note(why));
        let status = refusal.check(code.map(status).transpose()).flatten();
        let (conditions, requirements) = self::conditions(conditions, &mut refusal);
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
        if !options.frees_health_paths && HealthCheck::at(path.as_bytes()).is_some() {
            return Err(Source::reserved(from));
        }
        let mut names = Vec::new();
        let mut steps = steps(path, &mut names).map_err(|why| Invalid::new(from, why))?;
        let mut parameters: Vec<_> =
            matches.iter().filter_map(|word| parameter(word, &mut names)).collect();
        if let Some(excess) = excess(path, &steps, &names) {
            refusal.note(Invalid::new(from, format_args!("has more than {excess}")));
            let fixed = steps.into_iter().take_while(|it| matches!(it, Step::Literal(_)));
            steps = fixed.take(Steps::MAX - 1).chain([Step::Tail(Vec::new())]).collect();
            parameters.clear();
        }
        let target = refusal.check(Template::with_names(to, &names)).unwrap_or_default();
        let forward_query = parameters.is_empty() && !target.has_query();
        let matcher = Matcher::Steps(Steps { path: steps, parameters });
        let status = status.or(options.default_status).unwrap_or(Status::MOVED);
        Ok([refusal.apply(Pattern {
            site,
            conditions,
            requirements,
            forward_query,
            ..Pattern::new(&[&[from], matches].concat().join(" "), matcher, status, target)
        })])
    }
}

/// The limit that a source is over, if any.
fn excess(path: &str, steps: &[Step], names: &[&str]) -> Option<String> {
    let limits = [
        (path.matches('*').count(), 1, "*"),
        (names.len(), MAX_CAPTURES, "placeholders"),
        (steps.len(), Steps::MAX, "segments"),
    ];
    limits.iter().find(|(count, max, _)| count > max).map(|(_, max, what)| format!("{max} {what}"))
}

fn conditions(words: &[&str], refusal: &mut Refusal) -> (Conditions, Box<[Requirement]>) {
    let (mut when, mut requirements) = (serde_json::Map::new(), Vec::new());
    for word in words {
        let (name, values) = word.split_once('=').unwrap_or_default();
        let (name, values) = (name.to_ascii_lowercase(), values.split(',').map(str::trim));
        match name.as_str() {
            "country" | "language" if !when.contains_key(&name) => {
                when.insert(name, values.collect());
            }
            "cookie" => requirements.extend(refusal.check(any_cookie(values))),
            _ => refusal.note(Invalid::new(word, "is a condition that hopd cannot test")),
        }
    }
    (refusal.check(when.try_into()).unwrap_or_default(), requirements.into())
}

/// Netlify asks only whether the visitor has one of the cookies, in any case.
fn any_cookie<'a>(names: impl Iterator<Item = &'a str>) -> Result<Requirement, Invalid> {
    let names = Vec::from_iter(names.map(regex_syntax::escape)).join("|");
    let expression = Some(Expression::new(&format!("(?:^|;) *(?:{names})="), true)?);
    Ok(Requirement { expression, ..Requirement::of(RequestPart::Header("cookie".into())) })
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
    Ok(steps)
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
