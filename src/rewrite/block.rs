//! A list of rules, made ready to run.

use std::{mem, sync::Arc};

use super::{
    Action, Check, Place, Rule, Stop, Test,
    index::{Index, MAX_UNINDEXED},
};
use crate::link::template::Template;

/// A rule with more conditions than this in a row, such as a list of bots, has them indexed.
const MAX_LISTED_TESTS: usize = 32;

#[derive(Debug, Default)]
pub struct Block {
    pub(super) rules: Vec<Rule>,
    pub(super) index: Option<Box<Index>>,
    pub(super) has_refusal: bool,
    /// The positions of the rules that empty `$1` and the other groups when they do not hold.
    pub(super) group_resets: Vec<u32>,
    /// The positions of the rules for which [`Rule::is_idle`] holds.
    idle: Box<[u32]>,
}

impl Block {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.iter_mut().for_each(fold_long_lists);
        let index = (rules.len() > MAX_UNINDEXED).then(|| Index::of(&rules)).flatten();
        let has_refusal = rules.iter().flat_map(|it| &it.actions).any(|action| match action {
            Action::Run(block) => block.has_refusal,
            Action::Chain(rules) => rules.iter().any(|it| it.has_action(Action::is_refusal)),
            other => other.is_refusal(),
        });
        let idle = (0..).zip(&rules).filter(|it| it.1.is_idle());
        let idle = idle.map(|it| it.0).collect();
        Self { rules, index: index.map(Box::new), has_refusal, group_resets: Vec::new(), idle }
    }

    pub(super) fn is_idle(&self, position: usize) -> bool {
        self.idle.binary_search(&(position as u32)).is_ok()
    }

    /// For nginx's statements, in which an expression that fails leaves no groups.
    pub fn of_statements(mut rules: Vec<Rule>) -> Self {
        drop_moot_rewrites(&mut rules);
        let has_expression =
            |rule: &Rule| rule.tests.iter().any(|it| matches!(it.check, Check::Matches(..)));
        let resets = (0..).zip(&rules).filter(|it| has_expression(it.1)).map(|it| it.0);
        Self { group_resets: resets.collect(), ..Self::new(rules) }
    }

    pub fn can_refuse(&self) -> bool {
        self.has_refusal
    }
}

impl Test {
    /// Holds if one of `tests` does. They are tried in order.
    pub fn any(tests: impl IntoIterator<Item = Self>, place: &Place) -> Self {
        let rule = |test| Rule {
            place: place.clone(),
            tests: vec![Self { is_or_next: false, ..test }],
            actions: vec![Action::Stop(Stop::Last)],
        };
        let block = Block::new(tests.into_iter().map(rule).collect());
        Self::new(Template::default(), Check::Any(Arc::new(block)))
    }

    /// Holds if `tests` would let a rule hold.
    pub fn all(tests: Vec<Self>, place: &Place) -> Self {
        let rule = Rule { place: place.clone(), tests, actions: vec![Action::Stop(Stop::Last)] };
        Self::new(Template::default(), Check::Any(Arc::new(Block::new(vec![rule]))))
    }

    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

/// Each skipped rewrite costs a run of the request, which is not needed just before a `return` that ignores the path.
fn drop_moot_rewrites(rules: &mut [Rule]) {
    let is_fixed_answer = |rule: &Rule| {
        rule.tests.is_empty()
            && matches!(&rule.actions[..], [Action::Answer(_, text)] if text.fixed().is_some())
    };
    let end = rules.iter().position(is_fixed_answer).unwrap_or(0);
    let is_moot =
        |it: &&mut Rule| it.is_skipped() && !it.has_action(|it| !it.is_internal_rewrite());
    rules[..end].iter_mut().rev().take_while(is_moot).for_each(|it| it.actions.clear());
}

/// Makes one test of a long list of which any must hold, and of one of which none may.
fn fold_long_lists(rule: &mut Rule) {
    for action in &mut rule.actions {
        if let Action::Chain(rules) = action {
            rules.iter_mut().for_each(fold_long_lists);
        }
    }
    if rule.tests.len() <= MAX_LISTED_TESTS {
        return;
    }
    let tests = mem::take(&mut rule.tests);
    let groups = Vec::from_iter(tests.split_inclusive(|it| !it.is_or_next));
    let is_exclusion = |group: &[Test]| matches!(group, [it] if it.is_negated && !it.is_or_next);
    for run in groups.chunk_by(|a, b| is_exclusion(a) && is_exclusion(b)) {
        let listed = run.concat();
        let folded = match &listed[..] {
            [.., last] if listed.len() <= MAX_LISTED_TESTS || last.is_or_next => listed,
            _ if run.len() == 1 => vec![Test::any(listed, &rule.place)],
            _ => vec![Test::any(listed.into_iter().map(Test::negated), &rule.place).negated()],
        };
        rule.tests.extend(folded);
    }
}
