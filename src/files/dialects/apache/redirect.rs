//! `Redirect` and `RedirectMatch`. They become patterns, of which the first that matches wins.

use super::variables;
use crate::{
    files::dialects::{
        Sink,
        rules::{self, Compiler},
    },
    link::template::{Bank, Encoding, Piece, Template},
    link::{
        Invalid, Scheme, Status,
        pattern::{Expression, Matcher, Pattern},
    },
    rewrite::{Action, Place},
};

/// A `Redirect` that waits for its list.
pub(super) struct Listed {
    pub place: Place,
    pub pattern: Pattern,
    /// What it answers with in place of the pattern's 404.
    pub error_status: Option<u16>,
}

/// The status, if the first argument is one, and the other arguments.
fn split_status<'a>(name: &'a str, words: &'a [String]) -> (Option<u16>, Vec<&'a str>) {
    let implied = name.strip_prefix("redirect").filter(|it| matches!(*it, "permanent" | "temp"));
    let mut arguments = Vec::from_iter(implied.into_iter().chain(words.iter().map(String::as_str)));
    let code = arguments.first().and_then(|it| code(it));
    arguments.drain(..usize::from(code.is_some()));
    (code, arguments)
}

/// In a section, a `Redirect` may leave out its path. Its target is then an expression. `None` if this one has a path.
pub(super) fn without_path(
    name: &str,
    words: &[String],
    compiler: &mut Compiler,
) -> Option<Result<Action, Invalid>> {
    let (code, rest) = split_status(name, words);
    let code = code.unwrap_or(302);
    Some(match (Status::from_code(code), &rest[..]) {
        (_, []) if code >= 400 => Ok(Action::Answer(code, Template::default())),
        (Some(Status::Redirect(_)), [text]) => {
            target(text, compiler).map(|it| Action::Answer(code, it))
        }
        _ => return None,
    })
}

/// Apache escapes all before the query, and adds the visitor's query if there is none.
fn target(text: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    let (path, rest) = text.split_at(text.find(['?', '#']).unwrap_or(text.len()));
    let mut target =
        variables::function("escape", variables::expression_text(path, compiler)?, compiler)?;
    target
        .0
        .extend([Piece::QueryMark, Piece::Query].into_iter().filter(|_| !rest.starts_with('?')));
    target.0.extend(variables::expression_text(rest, compiler)?.0);
    Ok(target)
}

/// Also returns the [`Listed::error_status`].
pub(super) fn read(
    line: usize,
    name: &str,
    words: &[String],
    sink: &mut Sink,
) -> Result<Option<(Pattern, Option<u16>)>, Invalid> {
    let (code, rest) = split_status(name, words);
    let code = code.unwrap_or(sink.options.default_status.unwrap_or(Status::FOUND).code());
    let error_status = Some(code).filter(|it| (400..600).contains(it) && *it != 404);
    let is_expression = name == "redirectmatch";
    let (source, why) = match (Status::from_code(code), &rest[..]) {
        (None, [source, ..]) => {
            let is_error = code == 404 || error_status.is_some();
            (source, (!is_error).then(|| Invalid(format!("status {code} is not a redirect"))))
        }
        (Some(status @ Status::Gone), [source])
        | (Some(status @ Status::Redirect(_)), [source, _]) => {
            match pattern(is_expression, source, rest.get(1).copied(), status) {
                Ok(pattern) => {
                    if let Some(why) = source_warning(is_expression, source) {
                        sink.warn(line, Invalid::new(source, why));
                    }
                    if matches!(pattern.target.0[..], [_, Piece::Below(_)]) {
                        let why = "has no final slash, so Apache would join the path to the host; hopd adds one";
                        sink.warn(line, Invalid::new(rest[1], why));
                    }
                    return Ok(Some((pattern, None)));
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
    // If its expression cannot be run, any request may be the one that it would have taken.
    let everything =
        || Pattern::new(source, Matcher::Prefix("/".into()), Status::Gone, Template::default());
    let (refusal, why) = match pattern(is_expression, source, None, Status::Gone) {
        Ok(pattern) => (Some(pattern), why),
        Err(other) => (is_expression.then(everything), why.or(Some(other))),
    };
    let error_status = error_status.filter(|_| why.is_none());
    let outcome = if refusal.is_some() { rules::REFUSED } else { rules::SKIPPED };
    if let Some(why) = why {
        sink.warn(line, format!("{outcome}: {why}"));
    }
    Ok(refusal.map(|it| (Pattern { status: None, ..it }, error_status)))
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
    let matcher = if is_expression {
        Matcher::Expression(Expression::new(source, false)?.into())
    } else if source.starts_with('/') {
        let mut merged = Vec::from_iter(source.chars());
        merged.dedup_by(|a, b| [*a, *b] == ['/'; 2]);
        Matcher::Prefix(merged.into_iter().collect())
    } else {
        return Err(Invalid::new(source, "never matches, since a path starts with /"));
    };
    let target = match target {
        None => Template::default(),
        Some(target) if is_expression && target.contains(r"\$") => {
            return Err(Invalid::new(target, "has an escaped $; write it as %24"));
        }
        // Apache escapes the whole path of the result, including any `%` in the target itself.
        Some(target) if is_expression => Template::target(
            &target.replace(r"\&", "&"),
            ('$', Encoding::APACHE_PATH),
            matcher.expression(),
            |text| Ok(Piece::numbered(text)),
        )?,
        Some(target)
            if source.ends_with('/')
                && Scheme::split_url(target).is_some_and(|it| it.2.is_empty()) =>
        {
            Template::ending_in(target, Piece::Below(0))?
        }
        Some(target) => Template::ending_in(target, Piece::Group(Bank::Rule, 0))?,
    };
    Ok(Pattern {
        encoding: Encoding::APACHE_PATH,
        forward_query: !target.has_query(),
        ..Pattern::new(source, matcher, status, target)
    })
}
