//! The exports of WordPress's Redirection plugin. Its plain redirects become links, and its regular
//! expressions become patterns.

pub mod csv;
pub mod json;
mod source;
mod target;

use std::{collections::HashSet, ops::ControlFlow};

use self::target::Replacement;
use super::{Sink, refusal::Refusal, rules::SKIPPED};
use crate::{
    files::Entry,
    link::{
        Invalid, Status,
        fields::{Draft, Field},
        pattern::{Expression, ExpressionCache, Matcher, Pattern},
        template::Template,
    },
};

/// An enabled redirect of either export.
struct Redirect<'a> {
    source: &'a str,
    target: &'a str,
    title: &'a str,
    action: &'a str,
    code: &'a str,
    has_condition: bool,
    is_regex: bool,
    ignores_case: bool,
    forwards_query: bool,
}

/// Takes the redirects in the plugin's order.
#[derive(Default)]
struct Reader {
    /// Links come before patterns, so a plain redirect is left out if an earlier one that hopd cannot
    /// honour takes its requests. These are the sources of those.
    refused_paths: HashSet<String>,
    refused_expressions: Vec<Expression>,
    cache: ExpressionCache,
}

impl Reader {
    fn read(&mut self, line: usize, redirect: &Redirect, sink: &mut Sink) -> ControlFlow<()> {
        if redirect.is_regex {
            let patterns = redirect.patterns();
            let refused = patterns.iter().flatten().filter(|it| it.refusal.is_some());
            let refused = refused.filter_map(|it| it.matcher.expression().cloned());
            self.refused_expressions.extend(refused.filter(|_| !sink.options.is_import));
            return sink.rule(line, patterns);
        }
        let readable = source::readable(redirect.source);
        match redirect.link(sink.options.frees_health_paths) {
            Ok(_) if self.is_refused(&readable) => sink.warn(
                line,
                format!("{SKIPPED}: an earlier rule that hopd cannot honour takes its requests"),
            ),
            Ok(link) => {
                sink.count(line)?;
                // The plugin lets a source be given twice, and then uses the first.
                if let Err(why) = (sink.accept)(line, link) {
                    sink.warn(line, format!("{SKIPPED}: {why}"));
                }
            }
            Err(why) => {
                self.refused_paths.insert(folded(&readable));
                let mut refusal = Refusal::default();
                refusal.note(why);
                let expression = Expression::new(&source::plain_expression(&readable), true);
                sink.rule(line, expression.map(|it| [refusal.apply(redirect.unanswered(it))]))?
            }
        }
        ControlFlow::Continue(())
    }

    fn is_refused(&mut self, source: &str) -> bool {
        let mut matches = |expression: &Expression| {
            self.cache.work.start_request();
            expression.search(source.as_bytes(), &mut self.cache).is_some()
        };
        self.refused_paths.contains(&folded(source))
            || self.refused_expressions.iter().any(&mut matches)
    }
}

fn folded(source: &str) -> String {
    source.trim_end_matches('/').to_lowercase()
}

impl Redirect<'_> {
    fn status(&self) -> Result<Status, Invalid> {
        if !matches!(self.action.to_ascii_lowercase().as_str(), "" | "url" | "error") {
            return Err(Invalid::new(self.action, "is an action that is not a redirect"));
        }
        if self.has_condition {
            return Err(Invalid::new(self.source, "has a condition that hopd cannot test"));
        }
        Status::parse(self.code)
    }

    fn link(&self, frees_health_paths: bool) -> Result<Entry, Invalid> {
        let mut draft = Draft::default();
        draft.default_status(Some(self.status()?));
        draft.set(Field::Source, &self.source.replace("/*", "/%2A").replace("/:", "/%3A"));
        draft.set(Field::Target, &Replacement::read(self.target, None)?.text);
        draft.set(Field::Title, self.title);
        if !self.forwards_query {
            draft.set(Field::ForwardQuery, "false");
        }
        draft.reserved_source.take_if(|_| frees_health_paths);
        let supplied = draft.supplied;
        let record = draft.finish().map_err(|mut all| Invalid(all.swap_remove(0).to_string()))?;
        Ok(Entry::Link(record, supplied))
    }

    /// The plugin replaces only the part of the URL that matches, and keeps what is before and after it.
    fn patterns(&self) -> Result<Vec<Pattern>, Invalid> {
        if self.source.starts_with(['*', '+', '?']) {
            return Err(Invalid::new(
                self.source,
                "never matches, since it is no valid expression",
            ));
        }
        let (text, mut refusal) = (source::expression(self.source), Refusal::default());
        let status = refusal.check(self.status());
        let own = refusal.expression(&text, self.ignores_case)?;
        // Text before the match could not go before a target's host.
        let may_start_later = !self.source.starts_with('^') && !self.target.contains("://");
        let fronts = [""].into_iter().chain(may_start_later.then_some("/.*?"));
        let patterns = status.and_then(|status| {
            refusal.check(fronts.map(|it| self.pattern(it, &text, &own, status)).collect())
        });
        let patterns: Vec<_> = patterns.unwrap_or_else(|| vec![self.unanswered(own)]);
        Ok(patterns.into_iter().map(|it| refusal.apply(it)).collect())
    }

    /// `front` is an expression for what is before the match, and `own` is `text` compiled.
    fn pattern(
        &self,
        front: &str,
        text: &str,
        own: &Expression,
        status: Status,
    ) -> Result<Pattern, Invalid> {
        let whole = Expression::new(&source::with_surroundings(front, text), self.ignores_case)?;
        let pattern = Pattern { status: Some(status), ..self.unanswered(whole) };
        if status == Status::Gone {
            return Ok(pattern);
        }
        Replacement::read(self.target, Some(own.groups()))?.put_in(pattern, own, !front.is_empty())
    }

    fn unanswered(&self, expression: Expression) -> Pattern {
        let matcher = Matcher::Expression(expression.into());
        Pattern::new(self.source, matcher, Status::Gone, Template::default())
    }
}
