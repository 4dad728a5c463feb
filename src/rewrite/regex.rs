//! A rule's regular expression, and what can be made of one that needs backtracking.

use std::{ops::Range, sync::Arc};

use super::Name;
use crate::link::{
    Invalid,
    pattern::{Expression, ExpressionCache, Spans},
};

#[derive(Debug)]
pub struct Regex {
    pub expression: Expression,
    /// A negative lookahead that follows only fixed text is the same as a second expression, which
    /// must not match at the same place.
    unless: Option<Expression>,
    is_anchored: bool,
    /// The groups that also set a variable.
    pub variables: Vec<(usize, Name)>,
}

/// An expression that hopd cannot run.
#[derive(Debug, Clone)]
pub struct Inexact {
    pub why: Invalid,
    /// One that matches all that it does, and more.
    pub wider: Option<Arc<Regex>>,
}

impl Regex {
    /// Whether every group holds text that the visitor chose.
    pub fn is_open(&self) -> bool {
        self.expression.listed_groups().next().is_none()
    }
    pub fn new(text: &str, ignores_case: bool) -> Result<Self, Inexact> {
        let compile = |text: &str| Expression::new(text, ignores_case);
        let plain = |expression| Self {
            expression,
            unless: None,
            is_anchored: text.starts_with('^'),
            variables: Vec::new(),
        };
        let why = match compile(text) {
            Ok(expression) => return Ok(plain(expression)),
            Err(why) => why,
        };
        let (unsupported, has_alternatives) = scan(text);
        if let [span] = &unsupported[..]
            && let (front, look, rest) = (&text[..span.start], &text[span.clone()], &text[span.end..])
            && let Some(excluded) = look.strip_prefix("(?!")
            && is_fixed(front)
            && !has_alternatives && !text.trim_start_matches('^').replace("[^", "").contains('^')
            && let Ok(unless) = compile(&format!("^{front}(?:{excluded}"))
            // The lookahead's own groups stay empty, but keep their numbers.
            && let Ok(expression) = compile(&[front, &"()".repeat(unless.groups()), rest].concat())
        {
            return Ok(Self { unless: Some(unless), ..plain(expression) });
        }
        let mut wider = text.to_owned();
        for span in unsupported.into_iter().rev() {
            let is_reference = text[span.start..].starts_with('\\');
            wider.replace_range(span, if is_reference { "(?s:.*)" } else { "(?:)" });
        }
        Err(Inexact { why, wider: compile(&wider).ok().map(plain).map(Arc::new) })
    }

    pub(super) fn find(&self, subject: &[u8], cache: &mut ExpressionCache) -> Option<Spans> {
        self.expression.find_literals(subject, cache)?;
        let Some(unless) = &self.unless else { return self.expression.find(subject, cache) };
        let mut from = 0;
        loop {
            let mut spans = self.expression.find(subject.get(from..)?, cache)?;
            spans.iter_mut().for_each(|it| *it = from + it.start..from + it.end);
            if unless.find(&subject[spans[0].start..], cache).is_none() {
                return Some(spans);
            }
            from = (!self.is_anchored).then_some(spans[0].start + 1)?;
        }
    }
}

fn is_fixed(text: &str) -> bool {
    text.replace(r"\.", "").replace(r"\/", "").chars().all(|c| !"\\*+?|()[]{}".contains(c))
}

/// Finds the outermost lookarounds and the backreferences, and whether there is a `|` outside all groups.
fn scan(text: &str) -> (Vec<Range<usize>>, bool) {
    let (mut found, mut has_alternatives) = (Vec::new(), false);
    let (mut depth, mut is_in_class, mut open_look) = (0_usize, false, None);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => {
                let is_reference = matches!(bytes.next(), Some((_, b'1'..=b'9'))) && !is_in_class;
                found.extend((is_reference && open_look.is_none()).then_some(at..at + 2));
            }
            b'[' | b']' => is_in_class = byte == b'[',
            _ if is_in_class => {}
            b'(' => {
                if ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|it| text[at..].starts_with(it)) {
                    open_look = open_look.or(Some((at, depth)));
                }
                depth += 1;
            }
            b')' => {
                depth = depth.saturating_sub(1);
                found.extend(open_look.take_if(|it| it.1 == depth).map(|(start, _)| start..at + 1));
            }
            b'|' => has_alternatives |= depth == 0,
            _ => {}
        }
    }
    (found, has_alternatives)
}
