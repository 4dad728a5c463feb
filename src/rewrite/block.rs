//! A list of rules, with an index that finds the few that can hold.
//!
//! Most rules require some literal text in the path, the host or the query. One pass over those
//! finds the rules whose text is there, and only they and the rules that require none are tried.

use super::{Check, Piece, Rule, Template, Test};
use crate::link::pattern::{
    LiteralIndex,
    literals::{AnyOf, shortest_of},
};

/// Trying this many rules in turn costs no more than using an index.
const MAX_UNINDEXED: usize = 8;

#[derive(Debug, Default)]
pub struct Block {
    pub(super) rules: Vec<Rule>,
    pub(super) index: Option<Box<Index>>,
}

#[derive(Debug)]
pub(super) struct Index {
    /// All that the literals are searched in.
    pub haystack: Template,
    pub literals: LiteralIndex,
    /// The positions of the rules that require no literal.
    pub others: Vec<u32>,
}

impl Block {
    pub fn new(rules: Vec<Rule>) -> Self {
        let index = (rules.len() > MAX_UNINDEXED).then(|| Index::of(&rules)).flatten();
        Self { rules, index: index.map(Box::new) }
    }
}

impl Index {
    fn of(rules: &[Rule]) -> Option<Self> {
        let mut haystack = Template::default();
        let required =
            Vec::from_iter(rules.iter().map(|it| required_literals(&it.tests, &mut haystack)));
        let (indexed, others): (Vec<_>, Vec<_>) =
            (0..).zip(required.iter().map(Vec::as_slice)).partition(|(_, it)| !it.is_empty());
        (indexed.len() > MAX_UNINDEXED).then_some(())?;
        let others = others.into_iter().map(|(position, _)| position).collect();
        Some(Self { haystack, literals: LiteralIndex::new(&indexed).ok()?, others })
    }
}

impl Rule {
    /// Whether its tests single out some requests, and do not merely rule a few out.
    pub fn is_selective(&self) -> bool {
        let selects = |test: &Test| match &test.check {
            // One rule must not cost a whole host.
            _ if matches!(test.subject.0[..], [Piece::Host | Piece::Authority]) => false,
            Check::Matches(regex, _) => {
                regex.expression.required_literals().iter().any(|it| shortest_of(it) > 1)
            }
            other => matches!(other, Check::Equals { .. }),
        };
        self.tests
            .split_inclusive(|it| !it.is_or_next)
            .any(|group| group.iter().all(|it| !it.is_negated && selects(it)))
    }
}

/// Adds to `haystack` what the literals must be found in.
fn required_literals(tests: &[Test], haystack: &mut Template) -> Vec<AnyOf> {
    let mut of_test = |test: &Test| {
        // Reading a header or a map would have effects, such as on `Vary`.
        let [
            piece @ (Piece::Subject
            | Piece::Path
            | Piece::Host
            | Piece::Authority
            | Piece::Query
            | Piece::RequestTarget),
        ] = &test.subject.0[..]
        else {
            return Vec::new();
        };
        let required = match &test.check {
            _ if test.is_negated => Vec::new(),
            Check::Matches(regex, _) => regex.expression.required_literals().to_vec(),
            Check::Equals { other, .. } => Vec::from_iter(
                other
                    .fixed()
                    .filter(|it| !it.is_empty())
                    .map(|it| vec![it.to_ascii_lowercase().into()]),
            ),
            _ => Vec::new(),
        };
        if !required.is_empty() && !haystack.0.contains(piece) {
            haystack.0.extend([piece.clone(), Piece::Text("\n".into())]);
        }
        required
    };
    let groups = tests.split_inclusive(|it| !it.is_or_next);
    groups
        .flat_map(|group| match group {
            // A last test that is joined to no other always lets the rule hold.
            [.., last] if last.is_or_next => Vec::new(),
            [one] => of_test(one),
            several => {
                let best = several.iter().map(|it| of_test(it).into_iter().max_by_key(shortest_of));
                Vec::from_iter(best.collect::<Option<Vec<_>>>().map(|it| it.concat()))
            }
        })
        .collect()
}
