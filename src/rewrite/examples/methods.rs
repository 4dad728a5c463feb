//! Which methods meet a rule's tests.

use crate::{
    link::{Method, pattern::ExpressionCache, template::Piece},
    rewrite::{Check, Test},
};

/// `None` if the test is not about the method alone.
pub(super) fn holds(test: &Test, method: Method) -> Option<bool> {
    let name = method.name();
    let passes = match (&test.subject.0[..], &test.check) {
        ([Piece::Method], Check::Equals { other, ignores_case }) => {
            let other = other.fixed()?;
            name == other || *ignores_case && name.eq_ignore_ascii_case(other)
        }
        ([Piece::Method], Check::Matches(regex, _)) => {
            regex.search(name.as_bytes(), &mut ExpressionCache::default()).is_some()
        }
        (_, Check::Any(block)) if !block.rules.is_empty() => block
            .rules
            .iter()
            .try_fold(false, |any, it| Some(any | all_hold(&it.tests, method)?))?,
        _ => return None,
    };
    Some(passes != test.is_negated)
}

fn all_hold(tests: &[Test], method: Method) -> Option<bool> {
    tests.split_inclusive(|it| !it.is_or_next).try_fold(true, |all, group| {
        Some(all & group.iter().try_fold(false, |any, it| Some(any | holds(it, method)?))?)
    })
}

pub(super) fn is_tested_by(test: &Test) -> bool {
    holds(test, Method::Get).is_some()
}
