//! Runs the expressions that need lookaround or backreferences, within the work limit.

use std::{
    cell::Cell,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use fancy_regex::{Assertion, BytesMode, Expr, Input, Regex, RegexBuilder};

use super::{Spans, WorkBudget, expression::MAX_COMPILED_BYTES};

/// A read costs this many steps, and one more for each [`BYTES_A_STEP`] of the subject, since the engine
/// may then scan the rest of it.
const STEPS_A_READ: usize = 4;
const BYTES_A_STEP: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct Backtracker(Arc<Regex>);

impl Backtracker {
    /// `None` unless `text` is an expression that needs backtracking. Otherwise one that does not, which
    /// has the same groups, and matches all that it does and more.
    pub fn wider_form(text: &str) -> Option<String> {
        let written = Expr::parse_tree(text).ok()?.expr;
        let (mut wider, mut wider_text) = (written.clone(), String::new());
        widen(&mut wider);
        (wider != written).then_some(())?;
        wider.to_str(&mut wider_text, 0);
        Some(wider_text)
    }

    pub fn new(text: &str, ignores_case: bool) -> Result<Self, String> {
        // The engine would take these for characters, and the subject is bytes.
        let is_high = |digits: &str| digits.starts_with(|c: char| c.to_digit(16) >= Some(8));
        if text.split(r"\x").skip(1).any(|it| is_high(it.trim_start_matches('{'))) {
            return Err(
                r"lookaround and backreferences cannot be combined with \x80 or above".into()
            );
        }
        if !text.is_ascii() && (text.contains("(?<=") || text.contains("(?<!")) {
            return Err("a lookbehind cannot be combined with non-ASCII characters".into());
        }
        let mut builder = RegexBuilder::new(text);
        builder.bytes_mode(BytesMode::Ascii).case_insensitive(ignores_case);
        builder.delegate_size_limit(MAX_COMPILED_BYTES).delegate_dfa_size_limit(MAX_COMPILED_BYTES);
        Ok(Self(builder.build().map_err(|error| error.to_string())?.into()))
    }

    /// The name of each group, from the whole match on.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.capture_names()
    }

    /// `None` if it does not match, or if the work limit is reached.
    pub fn find(&self, bytes: &[u8], work: &mut WorkBudget) -> Option<Spans> {
        let cost = STEPS_A_READ + bytes.len() / BYTES_A_STEP;
        let subject = Metered { bytes, reads: Cell::new(0), max_reads: work.remaining() / cost };
        let found = panic::catch_unwind(AssertUnwindSafe(|| self.0.captures(&subject)));
        // The engine has limits of its own, and reaching one of those decides nothing either.
        work.spend(if matches!(found, Ok(Ok(_))) {
            subject.reads.get() * cost
        } else {
            usize::MAX
        })?;
        Some(found.ok()?.ok()??.iter().map(Option::unwrap_or_default).collect())
    }
}

fn widen(expression: &mut Expr) {
    let repeated = |child, hi| Expr::Repeat { child, lo: 0, hi, greedy: true };
    expression.children_iter_mut().for_each(widen);
    // It matches nothing, and lets the groups after it keep their numbers.
    let groups =
        |it: &Expr| repeated(Expr::Concat(it.children_iter().cloned().collect()).into(), 0);
    *expression = match expression.clone() {
        Expr::LookAround(..) => groups(expression),
        Expr::AtomicGroup(inner) => Expr::Concat(vec![*inner]),
        Expr::Assertion(Assertion::EndTextIgnoreTrailingNewlines { .. }) => {
            Expr::Concat(Vec::new())
        }
        Expr::Empty
        | Expr::Any { .. }
        | Expr::Assertion(_)
        | Expr::Literal { .. }
        | Expr::Delegate { .. }
        | Expr::Concat(_)
        | Expr::Alt(_)
        | Expr::Group(_)
        | Expr::Repeat { .. } => return,
        _ => {
            let anything = repeated(Expr::Any { newline: true, crlf: false }.into(), usize::MAX);
            let has_children = expression.children_iter().next().is_some();
            Expr::Concat(
                has_children.then(|| groups(expression)).into_iter().chain([anything]).collect(),
            )
        }
    };
}

/// A subject that counts how often it is read.
///
/// The engine's own limit counts only the steps back, and is fixed when an expression is compiled. It has
/// no other way to be stopped, so the read that passes the limit unwinds out of it.
struct Metered<'a> {
    bytes: &'a [u8],
    reads: Cell<usize>,
    max_reads: usize,
}

impl Input for Metered<'_> {
    type Match<'t>
        = Range<usize>
    where
        Self: 't;

    fn as_bytes(&self) -> &[u8] {
        self.reads.update(|it| it + 1);
        if self.reads.get() > self.max_reads {
            panic::resume_unwind(Box::new(()));
        }
        self.bytes
    }

    fn len(&self) -> usize {
        self.as_bytes().len()
    }

    fn is_char_boundary(&self, _: usize) -> bool {
        true
    }

    fn is_ascii(&self) -> bool {
        self.as_bytes().is_ascii()
    }

    fn prev_codepoint_ix(&self, at: usize) -> usize {
        at - 1
    }

    fn advance_position(&self, at: usize) -> usize {
        at + 1
    }

    fn make_match(&self, start: usize, end: usize) -> Range<usize> {
        start..end
    }
}
