//! Runs a link's compiled routing.
//!
//! A program is a sequence of steps, each with a kind, an index, a body and a target. The body of a
//! rule is its conditions, each a tag byte followed by a body of its own. The body of a split's arm
//! is its weight. Malformed bytes match no visitor.

use super::{
    Choice, Mark, Route,
    conditions::{ConditionKind, Facts, Missing, Tester, conditions, geo_levels_in},
    sticky,
};
use crate::link::{
    GeoLevel, Note, Visit,
    packing::{take, take_array},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    Rule,
    Weighted,
    Sequential,
    Fallback,
    /// An arm of a weighted split that is sticky.
    Sticky,
}

/// A link's compiled rules, split and fallback. Empty for a link that has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Program<'a>(pub &'a [u8]);

#[derive(Clone, Copy)]
struct ProgramStep<'a> {
    kind: u8,
    index: u8,
    body: &'a [u8],
    target: &'a [u8],
}

impl ProgramStep<'_> {
    fn weight(&self) -> u64 {
        self.body.try_into().map_or(0, u32::from_le_bytes).into()
    }
}

impl<'a> Program<'a> {
    fn steps(self, kind: StepKind) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        self.all_steps().filter(move |step| step.kind == kind as u8)
    }

    fn all_steps(self) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let [kind, index] = take_array(&mut rest)?;
            Some(ProgramStep { kind, index, body: take(&mut rest)?, target: take(&mut rest)? })
        })
    }

    fn weighted_arms(self) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        self.steps(StepKind::Weighted).chain(self.steps(StepKind::Sticky))
    }

    fn arms(self) -> impl Iterator<Item = ProgramStep<'a>> {
        self.weighted_arms().chain(self.steps(StepKind::Sequential))
    }

    /// Rules with the same conditions are told apart by their order. A rule's target does not identify it.
    fn as_rule(self, rule: ProgramStep) -> Choice {
        let earlier = self.steps(StepKind::Rule).take_while(|it| it.index != rule.index);
        let twins = earlier.filter(|it| it.body == rule.body).count();
        Choice::Rule(Route { index: rule.index, mark: Mark::of(twins as u8, rule.body) })
    }

    /// Arms with the same target are told apart by their order. An arm's weight does not identify it.
    fn as_arm(self, arm: ProgramStep) -> Choice {
        let earlier = self.arms().take_while(|it| it.index != arm.index);
        let twins = earlier.filter(|it| it.target == arm.target).count();
        Choice::Arm(Route { index: arm.index, mark: Mark::of(twins as u8, arm.target) })
    }

    /// Every rule and arm.
    pub(super) fn routes(self) -> impl Iterator<Item = Choice> {
        let rules = self.steps(StepKind::Rule).map(move |rule| self.as_rule(rule));
        rules.chain(self.arms().map(move |arm| self.as_arm(arm)))
    }

    pub fn is_sticky(self) -> bool {
        self.steps(StepKind::Sticky).next().is_some()
    }

    /// The arm that the visitor's cookie names, unless it has been removed or set to weight 0.
    fn remembered_arm(self, visit: &Visit, key: &[u8]) -> Option<ProgramStep<'a>> {
        let index = self.is_sticky().then(|| sticky::arm_of(visit, key))??;
        self.steps(StepKind::Sticky).find(|arm| arm.index == index && arm.weight() > 0)
    }

    pub fn targets(self) -> impl Iterator<Item = &'a [u8]> {
        self.all_steps().map(|step| step.target)
    }

    /// Whether a split or a fallback serves every visitor, so that the link's own target is never
    /// used.
    pub fn serves_everyone(self) -> bool {
        self.split_serves_everyone() || self.steps(StepKind::Fallback).next().is_some()
    }

    /// Whether the split serves every visitor who matches no rule.
    pub fn split_serves_everyone(self) -> bool {
        self.rotates() || self.weighted_arms().any(|arm| arm.weight() > 0)
    }

    /// Whether the program has a sequential split.
    pub fn rotates(self) -> bool {
        self.steps(StepKind::Sequential).next().is_some()
    }

    pub fn asks_if_returning(self) -> bool {
        self.conditions_of(ConditionKind::Returning).next().is_some()
    }

    /// The body of each condition of this kind, in all the rules.
    pub(super) fn conditions_of(self, kind: ConditionKind) -> impl Iterator<Item = &'a [u8]> {
        let all = self.steps(StepKind::Rule).flat_map(|rule| conditions(rule.body));
        all.filter(move |it| it.0 == Some(kind)).map(|(_, body)| body)
    }

    /// The geo levels (country, region or city) that the program's rules test.
    pub fn geo_levels(self) -> impl Iterator<Item = GeoLevel> {
        self.steps(StepKind::Rule).flat_map(|rule| geo_levels_in(rule.body))
    }

    /// Chooses the first rule that matches, or else an arm of the split, or else the fallback.
    /// `Ok(None)` means that the link's own target is to be used. `key` is the link's.
    pub fn choose(
        self,
        visit: &Visit,
        key: &[u8],
        facts: Facts,
    ) -> Result<Option<(Choice, &'a [u8])>, Missing> {
        let mut tester = Tester::new(self, visit, facts);
        for rule in self.steps(StepKind::Rule) {
            if tester.all_hold(rule.body)? {
                return Ok(Some((self.as_rule(rule), rule.target)));
            }
            visit.visitor.note(Note::RuleFailed(rule.index));
        }
        self.choose_arm(visit, key, facts.rotation)
    }

    /// The rest of [`choose`](Self::choose), for a visitor whom no rule takes.
    pub fn choose_arm(
        self,
        visit: &Visit,
        key: &[u8],
        rotation: Option<u64>,
    ) -> Result<Option<(Choice, &'a [u8])>, Missing> {
        let (mut weighted, mut sequential) =
            (self.weighted_arms(), self.steps(StepKind::Sequential));
        let arm = match (
            weighted.clone().map(|arm| arm.weight()).sum(),
            sequential.clone().count() as u64,
        ) {
            (0, 0) => None,
            (0, arms) => sequential.nth((rotation.ok_or(Missing::Rotation)? % arms) as usize),
            _ if let Some(arm) = self.remembered_arm(visit, key) => Some(arm),
            (total, _) => {
                let (draw, mut reached) = (visit.visitor.random_below(total), 0);
                weighted.find(|arm| {
                    reached += arm.weight();
                    draw < reached
                })
            }
        };
        let fallback =
            || self.steps(StepKind::Fallback).next().map(|step| (Choice::Fallback, step.target));
        Ok(arm.map(|arm| (self.as_arm(arm), arm.target)).or_else(fallback))
    }
}
