//! Text that every match of an expression contains. All of it is in lower case.

use regex_syntax::hir::{Hir, HirKind, Look};

use super::expression::{flatten, letter_in_either_case};

/// An alternation with more literals than this is not worth indexing.
const MAX_CHOICES: usize = 256;

/// Every match contains at least one of these.
pub type AnyOf = Vec<Vec<u8>>;

/// The sets of literals that an expression requires. Every match contains a literal from each set.
pub(super) fn required(hir: &Hir) -> Vec<AnyOf> {
    let (mut parts, mut all, mut run) = (Vec::new(), Vec::new(), Vec::new());
    flatten(hir, &mut parts);
    for part in parts {
        if let Some(text) = text_of(part) {
            run.extend(text);
            continue;
        }
        all.extend((!run.is_empty()).then(|| vec![std::mem::take(&mut run)]));
        match part {
            HirKind::Repetition(repeated) if repeated.min > 0 => {
                all.extend(required(&repeated.sub))
            }
            HirKind::Alternation(branches) => all.extend(one_from_each(branches)),
            _ => {}
        }
    }
    all.extend((!run.is_empty()).then(|| vec![run]));
    all
}

fn one_from_each(branches: &[Hir]) -> Option<AnyOf> {
    let longest = |branch| required(branch).into_iter().max_by_key(shortest_of);
    let choices = branches.iter().map(longest).collect::<Option<Vec<_>>>()?.concat();
    (choices.len() <= MAX_CHOICES).then_some(choices)
}

pub fn shortest_of(choices: &AnyOf) -> usize {
    choices.iter().map(Vec::len).min().unwrap_or(0)
}

/// What every matching subject ends with.
pub(super) fn ending(hir: &Hir) -> Vec<u8> {
    let mut parts = Vec::new();
    flatten(hir, &mut parts);
    let [parts @ .., HirKind::Look(Look::End)] = parts.as_slice() else { return Vec::new() };
    let mut pieces: Vec<_> = parts.iter().rev().map_while(|part| text_of(part)).collect();
    pieces.reverse();
    pieces.concat()
}

fn text_of(part: &HirKind) -> Option<Vec<u8>> {
    match part {
        HirKind::Literal(literal) => Some(literal.0.to_ascii_lowercase()),
        HirKind::Class(class) => {
            letter_in_either_case(class).map(|it| vec![it.to_ascii_lowercase()])
        }
        _ => None,
    }
}
