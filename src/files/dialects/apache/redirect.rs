//! `Redirect` and `RedirectMatch`. They become patterns, of which the first that matches wins.

use crate::{
    files::dialects::{
        Sink,
        rules::{self, Compiler},
    },
    link::{
        Invalid, Status,
        pattern::{Escaping, Expression, Matcher, Pattern, Placeholder, Template},
    },
    rewrite::{Bank, Piece, Place, Rule},
};

pub(super) fn read(
    line: usize,
    name: &str,
    words: &[String],
    compiler: &mut Compiler,
    sink: &mut Sink,
) -> Result<Option<Pattern>, Invalid> {
    let implied = name.strip_prefix("redirect").filter(|it| matches!(*it, "permanent" | "temp"));
    let arguments = Vec::from_iter(implied.into_iter().chain(words.iter().map(String::as_str)));
    let supplied = arguments.split_first().and_then(|(first, rest)| Some((code(first)?, rest)));
    let (code, rest) = supplied
        .unwrap_or((sink.options.default_status.unwrap_or(Status::FOUND).code(), &arguments));
    let is_expression = name == "redirectmatch";
    let (source, why) = match (Status::from_code(code), rest) {
        (None, [source, ..]) => {
            (source, (code != 404).then(|| Invalid(format!("status {code} is not a redirect"))))
        }
        (Some(status @ Status::Gone), [source])
        | (Some(status @ Status::Redirect(_)), [source, _]) => {
            match pattern(is_expression, source, rest.get(1).copied(), status) {
                Ok(pattern) => {
                    source_warning(is_expression, source)
                        .into_iter()
                        .for_each(|why| sink.warn(line, Invalid::new(source, why)));
                    return Ok(Some(pattern));
                }
                Err(why) => (source, Some(why)),
            }
        }
        _ => {
            return Err(Invalid(
                "write it as Redirect [status] path URL, with no URL if the status is gone".into(),
            ));
        }
    };
    let refusal = pattern(is_expression, source, None, Status::Gone)
        .ok()
        .or_else(|| wider(source, code >= 400, compiler).filter(|_| is_expression));
    let outcome = if refusal.is_some() { rules::REFUSED } else { rules::SKIPPED };
    why.into_iter().for_each(|why| sink.warn(line, format!("{outcome}: {why}")));
    Ok(refusal.map(|it| Pattern { status: None, ..it }))
}

/// A pattern for at least the requests of an expression that hopd cannot run, if those can be told.
/// A restriction has one even if they cannot.
fn wider(source: &str, is_restriction: bool, compiler: &mut Compiler) -> Option<Pattern> {
    let (test, _) = compiler.matches(Piece::Path, source, false, false, Bank::Rule);
    let matcher = match test.regex() {
        Some(regex) => Matcher::Expression(regex.expression.clone().into()),
        None => Matcher::Prefix("/".into()),
    };
    let rule = Rule { place: Place::default(), tests: vec![test], actions: Vec::new() };
    (is_restriction || rule.is_selective())
        .then(|| Pattern::new(source, matcher, Status::Gone, Template::default()))
}

/// A warning for a source that Apache accepts but that is unlikely ever to match, in Apache or in
/// hopd.
fn source_warning(is_expression: bool, source: &str) -> Option<&'static str> {
    let has_query = if is_expression { source.contains(r"\?") } else { source.contains('?') };
    if has_query {
        Some("never sees a request's query: its ? matches only %3F in a path")
    } else if percent_encoding::percent_decode_str(source).ne(source.bytes()) {
        Some("is compared with the decoded path: write the characters themselves, in quotes")
    } else {
        (!is_expression && source.contains(['*', '^', '$'])).then_some(
            "is not a pattern: Redirect covers all below a path, and RedirectMatch takes patterns",
        )
    }
}

pub(super) fn code(word: &str) -> Option<u16> {
    let named = [("permanent", 301), ("temp", 302), ("seeother", 303), ("gone", 410)];
    word.parse().ok().or_else(|| {
        named.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, code)| *code)
    })
}

fn pattern(
    is_expression: bool,
    source: &str,
    target: Option<&str>,
    status: Status,
) -> Result<Pattern, Invalid> {
    let group = |text: &str| Ok(Placeholder::numbered(text));
    let target = match target {
        None => Template::default(),
        Some(target) if is_expression && target.contains(r"\$") => {
            return Err(Invalid::new(target, "has an escaped $; write it as %24"));
        }
        Some(target) if is_expression => {
            Template::new(&target.replace(r"\&", "&"), '$', Escaping::Path, group)?
        }
        Some(target) => Template::ending_in(target, Placeholder::Capture(0), Escaping::Path)?,
    };
    let matcher = match is_expression {
        true => Matcher::Expression(Expression::new(source, false)?.into()),
        false if source.starts_with('/') => {
            let mut merged = Vec::from_iter(source.chars());
            merged.dedup_by(|a, b| [*a, *b] == ['/'; 2]);
            Matcher::Prefix(merged.into_iter().collect())
        }
        false => return Err(Invalid::new(source, "never matches, since a path starts with /")),
    };
    Ok(Pattern {
        forward_query: !target.has_query(),
        ..Pattern::new(source, matcher, status, target)
    })
}
