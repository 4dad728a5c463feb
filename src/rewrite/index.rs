//! Finds the few rules of a long list that can hold.
//!
//! Most rules require that something of the request, such as the path, a header or a variable, equals or
//! contains a literal text. Each such subject is read once, and looked up among all the literals. Only
//! the rules that this finds, and those that require no literal, are tried.

use std::{cmp::Reverse, slice};

use hashbrown::HashMap;

use super::{Check, Rule, Test};
use crate::{
    link::pattern::{
        LiteralIndex, WorkBudget,
        literals::{AnyOf, shortest_of},
    },
    link::template::{Piece, Template},
};

/// Trying this many tests in turn costs no more than using an index.
pub(super) const MAX_UNINDEXED: usize = 8;
/// The same for a subject whose reading shows in the answer, as a header does in `Vary`. The index may
/// read it for a rule that would have failed before coming to it.
const MAX_UNINDEXED_WITH_EFFECTS: usize = 32;

#[derive(Debug)]
pub(super) struct Index {
    /// In the order of their first rules.
    pub subjects: Vec<SubjectIndex>,
    /// The positions of the rules that require no literal.
    pub others: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct SubjectIndex {
    pub subject: Template,
    /// No rule can change its text.
    pub is_constant: bool,
    /// Those of all its rules, in ascending order. There is at least one.
    pub positions: Vec<u32>,
    equal: HashMap<Vec<u8>, Vec<u32>>,
    contained: Option<LiteralIndex>,
}

/// A subject must equal or contain one of these literals, which are in lower case.
#[derive(Clone)]
struct Need<'a> {
    subject: &'a Template,
    is_equal: bool,
    literals: AnyOf,
}

/// A rule holds only if one of these needs is met.
type Requirement<'a> = Vec<Need<'a>>;

impl Index {
    pub fn of(rules: &[Rule]) -> Option<Self> {
        let mut tests_of = HashMap::<&Template, usize>::new();
        for test in rules.iter().flat_map(|it| &it.tests) {
            *tests_of.entry(&test.subject).or_default() += 1;
        }
        tests_of.retain(|subject, &mut count| {
            let most =
                if has_effects(subject) { MAX_UNINDEXED_WITH_EFFECTS } else { MAX_UNINDEXED };
            // Each rule's groups are its own, and a call may read them.
            count > most
                && !subject.0.iter().any(|it| matches!(it, Piece::Group(..) | Piece::Call(_)))
        });
        let is_indexed = |subject: &Template| tests_of.contains_key(subject);
        let all = Vec::from_iter(rules.iter().map(|it| requirements(&it.tests, &is_indexed)));

        let (mut others, mut by_subject) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (position, requirement) in (0..).zip(rarest(&all)) {
            others.extend(requirement.is_none().then_some(position));
            for need in requirement.into_iter().flatten() {
                by_subject.entry(need.subject).or_default().push((position, need));
            }
        }
        (rules.len() - others.len() > MAX_UNINDEXED).then_some(())?;
        let subjects = by_subject.into_iter().map(|(it, needs)| SubjectIndex::new(it, &needs));
        let mut subjects = subjects.collect::<Option<Vec<_>>>()?;
        subjects.sort_by_key(|it| it.positions[0]);
        Some(Self { subjects, others })
    }
}

impl SubjectIndex {
    fn new(subject: &Template, needs: &[(u32, &Need)]) -> Option<Self> {
        let (mut equal, mut contained) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for &(position, need) in needs {
            if need.is_equal {
                for literal in &need.literals {
                    equal.entry(literal.clone()).or_default().push(position);
                }
            } else {
                contained.push((position, slice::from_ref(&need.literals)));
            }
        }
        let contained = (!contained.is_empty()).then(|| LiteralIndex::new(&contained));
        Some(Self {
            subject: subject.clone(),
            is_constant: subject.0.iter().all(Piece::is_constant),
            positions: needs.iter().map(|it| it.0).collect(),
            equal,
            contained: contained.transpose().ok()?,
        })
    }

    /// Fills `found` with the positions of the rules that can hold if the subject is `text`, in lower
    /// case. Returns `None` at the work limit.
    pub fn find(&self, text: &[u8], found: &mut Vec<u32>, work: &mut WorkBudget) -> Option<()> {
        found.clear();
        if let Some(literals) = &self.contained {
            literals.find(text, found, work)?;
        }
        found.extend(self.equal.get(text).into_iter().flatten());
        Some(())
    }
}

fn has_effects(subject: &Template) -> bool {
    subject.0.iter().any(|it| {
        matches!(
            it,
            Piece::Header(_)
                | Piece::Cookie(_)
                | Piece::Address
                | Piece::Time(_)
                | Piece::Variable(_)
                | Piece::Presence(_)
        )
    })
}

/// For each rule, the requirement whose literals the fewest others share.
fn rarest<'a, 'r>(all: &'a [Vec<Requirement<'r>>]) -> Vec<Option<&'a Requirement<'r>>> {
    let mut uses = HashMap::<(&Template, &[u8]), usize>::new();
    for need in all.iter().flatten().flatten() {
        for literal in &need.literals {
            *uses.entry((need.subject, literal)).or_default() += 1;
        }
    }
    let cost = |need: &Need| {
        let most = need.literals.iter().map(|it| uses[&(need.subject, &it[..])]).max();
        let penalty = if has_effects(need.subject) { MAX_UNINDEXED_WITH_EFFECTS } else { 0 };
        (most.unwrap_or(0) + penalty, Reverse(shortest_of(&need.literals)))
    };
    all.iter().map(|rule| rule.iter().min_by_key(|it| it.iter().map(cost).max())).collect()
}

fn requirements<'a>(
    tests: &'a [Test],
    is_indexed: &dyn Fn(&Template) -> bool,
) -> Vec<Requirement<'a>> {
    let needs = |test: &'a Test| {
        let need = |is_equal, literals| Need { subject: &test.subject, is_equal, literals };
        match &test.check {
            _ if test.is_negated || !is_indexed(&test.subject) => Vec::new(),
            Check::Matches(regex, _) => {
                let required = regex.required_literals();
                required.iter().map(|it| need(false, it.clone())).collect()
            }
            Check::Equals { other, .. } => Vec::from_iter(
                other.fixed().map(|it| need(true, vec![it.to_ascii_lowercase().into()])),
            ),
            _ => Vec::new(),
        }
    };
    let longest = |test| needs(test).into_iter().max_by_key(|it| shortest_of(&it.literals));
    let groups = tests.split_inclusive(|it| !it.is_or_next);
    groups
        .flat_map(|group| match group {
            // A last test that is joined to no other always lets the rule hold.
            [.., last] if last.is_or_next => Vec::new(),
            [one] => needs(one).into_iter().map(|it| vec![it]).collect(),
            several => Vec::from_iter(several.iter().map(longest).collect::<Option<Vec<_>>>()),
        })
        .collect()
}
