//! A rule that hopd cannot honour keeps its place in the file, and redirects nobody. If it were left out,
//! its requests would get the redirect of a later rule, which was not meant for them.

use std::ops::ControlFlow;

use super::{
    Sink,
    rules::{REFUSED, SKIPPED},
};
use crate::{
    files::Entry,
    link::{
        Invalid,
        pattern::{Expression, Pattern, RequestPart, Requirement},
        template::Template,
    },
};

/// The first reason why a rule cannot be honoured, if there is one.
#[derive(Default)]
pub(super) struct Refusal(Option<Invalid>);

impl Refusal {
    /// Notes an error, so that the rest of the rule can still be read.
    pub fn check<T>(&mut self, outcome: Result<T, Invalid>) -> Option<T> {
        outcome.map_err(|why| self.note(why)).ok()
    }

    pub fn note(&mut self, why: Invalid) {
        self.0.get_or_insert(why);
    }

    /// Compiles an expression. In place of one that hopd cannot run, it gives one that matches more.
    pub fn expression(&mut self, text: &str, ignores_case: bool) -> Result<Expression, Invalid> {
        let own = self.check(Expression::new(text, ignores_case));
        own.map_or_else(|| Expression::new(literal_start(text), true), Ok)
    }

    /// The pattern as it is, or else without its answer.
    pub fn apply(&self, mut pattern: Pattern) -> Pattern {
        let Some(why) = &self.0 else { return pattern };
        // The patterns that name no host are searched again by themselves, and this one must be among them.
        if let Some(site) = pattern.site.take() {
            let host = Requirement::equal(RequestPart::Host, site.host.as_str());
            let scheme = site.scheme.map(|it| Requirement::equal(RequestPart::Scheme, it.name()));
            let own = pattern.requirements.into_iter();
            pattern.requirements = own.chain([host]).chain(scheme).collect();
        }
        Pattern { status: None, target: Template::default(), refusal: Some(why.clone()), ..pattern }
    }
}

/// The start of a regular expression, as far as it is plain text that every match starts with.
fn literal_start(text: &str) -> &str {
    let text = text.strip_prefix("(?i)").unwrap_or(text);
    let (mut depth, mut is_in_class, mut chars) = (0, false, text.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '[' | ']' => is_in_class = c == '[',
            _ if is_in_class => {}
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return "",
            _ => {}
        }
    }
    let (mut len, mut rest) = (0, text);
    loop {
        let next = match rest.as_bytes() {
            [b'^', ..] if len == 0 => 1,
            [b'\\', b'.' | b'/' | b'-' | b'?', ..] => 2,
            [byte, ..] if !b"\\^$.|?*+()[]{}".contains(byte) => rest.ceil_char_boundary(1),
            _ => return &text[..len],
        };
        rest = &rest[next..];
        if rest.starts_with(['?', '*', '{']) {
            return &text[..len];
        }
        len += next;
    }
}

impl Sink<'_> {
    /// Passes on the patterns of one rule, with a warning if they refuse its requests. An error is for a
    /// rule that matches no request at its own server either.
    pub fn rule(
        &mut self,
        line: usize,
        patterns: Result<impl IntoIterator<Item = Pattern>, Invalid>,
    ) -> ControlFlow<()> {
        let patterns = patterns.map(Vec::from_iter);
        let why = patterns.as_ref().map_or_else(Some, |it| it.first()?.refusal.as_ref());
        // The database keeps no order of rules, so a refusal has no place there.
        let is_skipped = patterns.is_err() || why.is_some() && self.options.is_import;
        if let Some(why) = why {
            self.warn(line, format!("{}: {why}", if is_skipped { SKIPPED } else { REFUSED }));
        }
        for pattern in patterns.into_iter().flatten().filter(|_| !is_skipped) {
            self.refusals += usize::from(pattern.refusal.is_some());
            self.entry(line, Entry::Pattern(pattern))?;
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_literal_start_rules_out_no_match() {
        for (text, start) in [
            (r"^/a\.b/(x|y)", r"^/a\.b/"),
            ("(?i)/thés?/x", "/thé"),
            ("^/ab{0,2}", "^/a"),
            ("^/a[|]b", "^/a"),
            (r"^/a\(|/b", ""),
            (r"\d+", ""),
        ] {
            assert_eq!(literal_start(text), start);
        }
    }
}
