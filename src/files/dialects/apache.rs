//! Apache's `Redirect` and `RedirectMatch`. The first that matches wins.

use std::ops::ControlFlow;

use super::{Lines, Sink, words::Words};
use crate::{
    files::Entry,
    link::{
        Invalid, Status,
        pattern::{Escaping, Expression, Matcher, Pattern, Placeholder, Template},
    },
};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let mut lines = Lines::non_blank(text);
    // For each open section, such as `<If>`: whether its rules apply only under a condition.
    let mut sections = Vec::new();
    while let Some((line, first)) = lines.next() {
        let mut directive = first.to_owned();
        while directive.ends_with('\\')
            && let Some((_, next)) = lines.next()
        {
            directive.pop();
            directive.extend([" ", next]);
        }
        let words = match Words::new(&directive, "").statement() {
            None => continue,
            Some((_, Ok(words))) => words,
            Some((_, Err(why))) => return sink.stop(line, why),
        };
        let (name, arguments) =
            (words[0].to_ascii_lowercase(), Vec::from_iter(words[1..].iter().map(String::as_str)));
        let implied = match name.as_str() {
            "redirect" | "redirectmatch" => None,
            "redirectpermanent" => Some("permanent"),
            "redirecttemp" => Some("temp"),
            _ => {
                if name.starts_with("</") {
                    sections.pop();
                } else if name.starts_with('<') {
                    sections.push(
                        name != "<ifmodule"
                            || arguments.first().is_some_and(|it| it.starts_with('!')),
                    );
                } else {
                    sink.warn(
                        line,
                        format!(
                            "skipped: {}",
                            Invalid::new(&words[0], "is not Redirect or RedirectMatch")
                        ),
                    );
                }
                continue;
            }
        };
        if sections.contains(&true) {
            sink.warn(line, "rule skipped: it is in a section whose condition hopd cannot test");
            continue;
        }
        let arguments: Vec<_> = implied.into_iter().chain(arguments).collect();
        let (code, rest) =
            match arguments.split_first().and_then(|(first, rest)| Some((code(first)?, rest))) {
                Some(supplied) => supplied,
                None => (
                    sink.options.default_status.unwrap_or(Status::FOUND).code(),
                    arguments.as_slice(),
                ),
            };
        match (Status::from_code(code), rest) {
            (None, _) => sink.warn(line, format!("rule skipped: status {code} is not a redirect")),
            (Some(status @ Status::Gone), [source])
            | (Some(status @ Status::Redirect(_)), [source, _]) => {
                match pattern(name == "redirectmatch", source, rest.get(1).copied(), status) {
                    Ok(pattern) => {
                        if let Some(why) = source_warning(name == "redirectmatch", source) {
                            sink.warn(line, Invalid::new(source, why));
                        }
                        sink.entry(line, Entry::Pattern(pattern))?
                    }
                    Err(why) => sink.warn(line, format!("rule skipped: {why}")),
                }
            }
            _ => sink.error(
                line,
                "write it as Redirect [status] path URL, with no URL if the status is gone",
            ),
        }
    }
    ControlFlow::Continue(())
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

fn code(word: &str) -> Option<u16> {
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
